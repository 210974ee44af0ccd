"""Bring results of an earlier format version to today's. Nothing else knows that there were earlier ones.

Each version only added fields, so an old file validates as it is, and its new fields are then filled in. Some of those
were stored only as words, whose patterns here are frozen with the releases that wrote them.
"""

import math
import re

from wfverify.results import CDF_GAP, Finding, Results

_SWEEP_CLAIM = re.compile(r"The \w+ is right at every (start and )?time tried\.")
_CDF_ERROR = re.compile(r"CDFs (?:are within|differ by) (\d[\d.e-]*\d|\d)")
_DETECTABLE = re.compile(r"an error of (\S+) in a CDF")
_UNPROVEN_CLAIMS = re.compile(
    r"ELBO|(the|a) population|embedding|Stopping Discrete|reverse step of any length|Generated sequences|argmax"
    r"|Stick-breaking|network|classifier"
)
"""Words that only the claims of the suites `limits` and `training` had."""
_DTYPE = re.compile(r"b?float\d\d")


def migrate(results: Results, version: int) -> None:
    """In place, for results that were stored in this version."""
    for finding in results.findings:
        for step in (_from_version_1, _from_version_2)[version - 1 :]:
            step(finding)


def _from_version_1(finding: Finding) -> None:
    """It had no units. The error of draws was the worst test's share of its limit, which the summary repeats."""
    if (outcome := finding.outcome) is None:
        return
    if _SWEEP_CLAIM.fullmatch(finding.claim):
        finding.sums_up = True
    if outcome.draws and (stated := _CDF_ERROR.search(outcome.summary)):
        outcome.unit, outcome.error, outcome.tolerance = CDF_GAP, float(stated[1]), None
        # The Dvoretzky–Kiefer–Wolfowitz bound at 1e-8, and the rounding of the words to two digits.
        outcome.noise = math.sqrt(math.log(2e8) / (2 * outcome.draws)) + 0.05 * outcome.error
        if detectable := _DETECTABLE.match(outcome.would_catch):
            outcome.smallest_fault = float(detectable[1])


def _from_version_2(finding: Finding) -> None:
    """It did not say which checks have a proven significance level, and gave a probe's dtype only in its variant."""
    if (outcome := finding.outcome) is None:
        return
    outcome.level_proven = outcome.deterministic or not _UNPROVEN_CLAIMS.search(finding.claim)
    for probe in outcome.probes:
        if probe.process and (dtype := _DTYPE.match(probe.variant)):
            probe.dtype = dtype[0]
