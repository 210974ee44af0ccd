"""The checks that a suite can name. Each module loads when a suite first asks for it."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wfverify.results import Outcome

# Name in a suite -> the module of this package that holds the function of that name.
CHECKS = {
    "process_method": "subject",
    "whole_training": "whole.verdicts",
    "whole_generation": "whole.verdicts",
    "draw_law": "draws",
    "griffiths_law": "draws",
    "two_steps": "draws",
    "stationarity": "draws",
    "independence": "draws",
    "loss_and_fixation": "draws",
    "log_tails": "draws",
    "lineage_values": "lineages",
    "lineage_identities": "lineages",
    "griffiths_distance": "approximations",
    "safe_times": "approximations",
    "routes_agree": "routes",
    "sde_order": "approximations",
    "sde_distance": "approximations",
    "triangle": "triangle",
    "vertex_values": "values",
    "interior_values": "values",
    "density_integrals": "density",
    "evidence_identities": "density",
    "reversibility": "density",
    "score_is_derivative": "density",
    "forward_equation": "density",
    "draws_follow_density": "density",
    "bridge_law": "bridges",
    "bridge_fits_path": "bridges",
    "count_bridge_law": "bridges",
    "generated_letters": "bridges",
    "selected_law": "selection",
    "wright_stationary": "selection",
    "kimura_fixation": "selection",
    "same_for_all_arrays": "arrays",
    "same_draws": "devices",
    "same_values": "devices",
    "elbo_by_quadrature": "limits.agreement",
    "elbo_of_sequences": "limits.agreement",
    "elbo_at_text_size": "limits.agreement",
    "long_reverse_step": "limits.reverse",
    "stderr_covers": "limits.coverage",
    "gaussian_limit": "limits.convergence",
    "simplex_limit": "limits.convergence",
    "one_copy_is_discrete": "limits.convergence",
    "blosum_embedding": "limits.embeddings",
    "embedding_round_trip": "limits.embeddings",
    "evidence_is_needed": "limits.small_times",
    "stopping_early": "limits.small_times",
    "reverse_steps": "limits.reverse",
    "argmax_differs": "limits.lookalikes",
    "stick_breaking_differs": "limits.lookalikes",
    "learns_likelihood": "training.learning",
    "limits_transfer": "training.learning",
    "generated_words": "training.generated",
    "guided_words": "training.generated",
}


def load(name: str) -> Callable[..., "Outcome"]:
    return pkgutil.resolve_name(f"{__name__}.{CHECKS[name]}:{name}")
