"""The true law of each of the five processes."""

from typing import Any

from wfverify.reference.parameters import Parameters
from wfverify.truth.gaussian import GaussianLaw
from wfverify.truth.mutation import CopiesLaw, GeneralRates, LetterLaw, ParentIndependent
from wfverify.truth.processes import ProcessLaw
from wfverify.truth.reproduction import MoranLaw, SimplexLaw


def true_law(process: Any) -> ProcessLaw:
    """From the arguments that the process was given, and nothing that it derived from them."""
    given = Parameters.of(process)
    match given.kind:
        case "WrightFisher":
            return SimplexLaw(given.psi, given.pi)
        case "Moran":
            return MoranLaw(given.psi, given.pi, given.copies)
        case "Gaussian":
            return GaussianLaw(given.embedding)
    chain = GeneralRates(given.rate_matrix) if given.arrivals is None else ParentIndependent(given.arrivals)
    return (LetterLaw if given.kind == "Discrete" else CopiesLaw)(chain, given.letters, given.copies)
