"""The checks that a suite can name. Each module loads when a suite first asks for it."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wfverify.results import Outcome

# Each module of this package, and its checks. A suite names a check by its function.
_MODULES = {
    "subject": ["process_method"],
    "whole.verdicts": ["whole_training", "whole_generation"],
    "draws": [
        "draw_law",
        "griffiths_law",
        "two_steps",
        "stationarity",
        "independence",
        "loss_and_fixation",
        "log_tails",
    ],
    "lineages": ["lineage_values", "lineage_identities"],
    "approximations": ["griffiths_distance", "safe_times", "sde_order", "sde_distance"],
    "routes": ["routes_agree"],
    "triangle": ["triangle"],
    "values": ["vertex_values", "interior_values"],
    "density": [
        "density_integrals",
        "evidence_identities",
        "reversibility",
        "score_is_derivative",
        "forward_equation",
        "draws_follow_density",
    ],
    "bridges": ["bridge_law", "bridge_fits_path", "count_bridge_law", "generated_letters"],
    "selection": ["selected_law", "wright_stationary", "kimura_fixation"],
    "arrays": ["same_for_all_arrays"],
    "devices": ["same_draws", "same_values"],
    "limits.agreement": ["elbo_by_quadrature", "elbo_of_sequences", "elbo_at_text_size"],
    "limits.reverse": ["long_reverse_step", "reverse_steps"],
    "limits.coverage": ["stderr_covers"],
    "limits.convergence": ["gaussian_limit", "simplex_limit", "one_copy_is_discrete"],
    "limits.embeddings": ["blosum_embedding", "embedding_round_trip"],
    "limits.small_times": ["evidence_is_needed", "stopping_early"],
    "limits.lookalikes": ["argmax_differs", "stick_breaking_differs"],
    "training.learning": ["learns_likelihood", "limits_transfer"],
    "training.generated": ["generated_words", "guided_words"],
}
CHECKS = {name: module for module, names in _MODULES.items() for name in names}


def load(name: str) -> Callable[..., "Outcome"]:
    return pkgutil.resolve_name(f"{__name__}.{CHECKS[name]}:{name}")
