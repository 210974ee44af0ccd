"""What `observe` returns: an `Observation`, with gradients, in code that may be traced."""

from collections.abc import Callable
from typing import Any, Protocol

from wfverify.backends.libraries import library_of, tracer_of
from wfverify.backends.libraries.plain import ResultType
from wfverify.backends.placement import gpu_of
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.processes.observation import Observation
from wfverify.processes.shared import deferred
from wfverify.processes.shared.algebra import Array


class Observable(Protocol):
    """The part of a `Process` that is used here."""

    letters: int
    state_axes: tuple[int, ...]
    continuous: bool
    learned: Array

    def _observe_now(self, state: Array, tau: Array, dtype: Any, mask: Array, logits: Array = None) -> Observation: ...

    def _evidence_gradient(self, evidence: Array, state: Array, tau: Array) -> Array: ...

    def _loss_gradient(self, loss: Array, seen: "Observed", logits: Array, tokens: Array) -> Array: ...


def _observe_and_call(
    process: Observable, call: Callable[..., Any], state: Array, tau: Array, dtype: Any, mask: Array, **arguments: Any
) -> Any:
    """What traced code runs, since it cannot keep an `Observation` between two operators."""
    return call(process._observe_now(state, tau, dtype, mask, arguments.get("logits")), **arguments)


class Observed:
    """A noisy state at its time. Its evidence is computed once, and serves any number of predictors.

    Attributes
    ----------
    state, tau, mask
        As they were given to `observe`.

    Examples
    --------
    >>> from wfverify import Discrete, rates
    >>> seen, logits = Discrete(rates.absorbing(2)).observe([0, 2], 0.5), [0.0, 0.0]
    >>> seen.posterior(logits)
    array([[1. , 0. ],
           [0.5, 0.5]])
    >>> seen.loss_rate(logits, [0, 1]).round(2), seen.reconstruction(logits, [0, 1]).round(2)
    (array([0.  , 1.07]), array([0.  , 0.69]))
    >>> seen.reverse_step(logits, 0.5)
    array([0, 2])
    """

    def __init__(self, process: Observable, state: Array, tau: Array, dtype: Any, mask: Array | None) -> None:
        self.process, self.state, self.tau, self.mask, self._dtype = process, state, tau, mask, dtype
        self._now = None
        if tracer_of(state, tau, mask, process.learned) is None:
            self._now = process._observe_now(state, tau, dtype, mask)

    @property
    def evidence(self) -> SameKind:
        """`log p(state | letter)` up to a constant, of shape (..., C). It is -inf for a letter that is ruled out."""
        [evidence] = self._call(Observation.evidence, self._evidence_type(), {})
        if not self._varies():
            return evidence
        library = library_of(self.process.learned, self.state)
        evidence, state = library.asarray(evidence), library.asarray(self.state)
        if self.mask is None:
            return self.process._evidence_gradient(evidence, state, self.tau)
        shown = library.asarray(self.mask, state)[..., None] != 0
        state = library.xp.where(shown, state, 1 / state.shape[-1])  # Valid on the simplex too.
        return library.xp.where(shown, self.process._evidence_gradient(evidence, state, self.tau), 0)

    def features(self, mask: Numbers | None = None) -> SameKind:
        """`softmax(evidence)`, which is what a predictor sees.

        Parameters
        ----------
        mask : array of shape (...), optional
            The features are uniform where this, or the mask given to `observe`, is False.

        Returns
        -------
        array of shape (..., C)
        """
        [features] = self._call(Observation.features, self._evidence_type(), {"shown": mask})
        if not self._varies():
            return features
        evidence = self.evidence
        library = library_of(evidence)
        if mask is not None:
            evidence = evidence * library.asarray(mask, evidence)[..., None]
        features = library.asarray(features, evidence)
        centred = evidence - (features * evidence).sum(-1)[..., None]
        return library.with_slope(features, centred, features)

    def loss_rate(self, logits: Numbers, tokens: Numbers) -> SameKind:
        """The loss at each position, per unit of τ.

        Parameters
        ----------
        logits : array of shape (..., C)
        tokens : integer array of shape (...)

        Returns
        -------
        array of shape (...)
            As from `Process.loss_rate`.
        """
        loss = self._score(Observation.loss_rate, logits, tokens)
        return self.process._loss_gradient(loss, self, logits, tokens) if self._varies() else loss

    def reconstruction(self, logits: Numbers, tokens: Numbers) -> SameKind:
        """`-log posterior` of the true letter at each position: the ELBO's term at τ_min.

        Parameters
        ----------
        logits : array of shape (..., C)
        tokens : integer array of shape (...)

        Returns
        -------
        array of shape (...)
        """
        return self._score(Observation.reconstruction, logits, tokens)

    def posterior(self, logits: Numbers, guidance: Numbers | None = None) -> SameKind:
        """`softmax(logits + evidence)`, with no gradient.

        Parameters
        ----------
        logits : array of shape (..., C)
        guidance : array of shape (..., C), optional
            With it, the result is the law from which `reverse_step` draws its letter.

        Returns
        -------
        float64 array of shape (..., C)
        """
        arrays, letters = {"logits": logits, "guidance": guidance}, self.process.letters
        return self._call(Observation.posterior, [((letters,), "float64")], arrays)[0]

    def reverse_step(
        self, logits: Numbers, earlier: Numbers, *, rng: Rng = None, guidance: Numbers | None = None
    ) -> SameKind:
        """A draw of the state at the time `earlier`.

        Parameters
        ----------
        logits : array of shape (..., C)
        earlier, rng, guidance
            As for `Process.reverse_step`.

        Returns
        -------
        array of the state's shape
        """
        arrays = {"logits": logits, "earlier": earlier, "guidance": guidance, "rng": rng}
        dtype = deferred.float_name(None, self.state) if self.process.continuous else "int64"
        return self._call(Observation.reverse_step, [(self.process.state_axes, dtype)], arrays)[0]

    def _varies(self) -> bool:
        """Whether the evidence needs a gradient."""
        learned = self.process.learned
        return library_of(self.state).needs_gradient(self.state) or library_of(learned).needs_gradient(learned)

    def _score(self, term: Callable[..., Any], logits: Array, tokens: Array) -> Array:
        """A loss of the `Observation`, with its slope attached as the gradient in the logits and the evidence."""
        sloped = self._varies() or library_of(logits).needs_gradient(logits)
        dtype = "float32" if str(getattr(logits, "dtype", "")).endswith(("float32", "float16")) else "float64"
        types: list[ResultType] = [((), dtype), ((self.process.letters,), dtype)] if sloped else [((), dtype)]
        results = self._call(term, types, {"logits": logits, "tokens": tokens}, sloped=sloped)
        if not sloped:
            return results[0]
        loss, slope = results
        if self._varies():
            evidence = self.evidence
            library = library_of(evidence)
            loss, slope = library.asarray(loss), library.asarray(slope)
            logits = evidence + library.asarray(logits)
        return library_of(logits).with_slope(loss, logits, slope)

    def _call(
        self,
        call: Callable[..., Any],
        types: list[ResultType],
        arrays: dict[str, Any],
        **options: Any,
    ) -> Any:
        """Call a method of the `Observation`, now or when the traced code runs. `types` are those at one position."""
        process, state, tau, mask, logits = self.process, self.state, self.tau, self.mask, arrays.get("logits")
        if (library := tracer_of(state, tau, mask, process.learned, *arrays.values())) is not None:
            positions = deferred.shape_of(state)[: len(deferred.shape_of(state)) - len(process.state_axes)]
            others = [deferred.shape_of(value) for value in (tau, arrays.get("tokens"), arrays.get("earlier"))]
            shape = deferred.together(library, positions, deferred.shape_of(logits)[:-1], *others)
            results = [((*shape, *axes), dtype) for axes, dtype in types]
            arrays = {"state": state, "tau": tau, "mask": mask, **arrays}
            options = {"call": call, "dtype": deferred.float_name(self._dtype, state), **options}
            return deferred.defer(library, _observe_and_call, process, process.learned, arrays, results, **options)
        if self._now is None or (not self._now.device.is_gpu and gpu_of(logits) is not None):
            self._now = process._observe_now(state, tau, self._dtype, mask, logits)
        result = call(self._now, **arrays, **options)
        return result if isinstance(result, tuple) else (result,)

    def _evidence_type(self) -> list[ResultType]:
        return [((self.process.letters,), deferred.float_name(self._dtype, self.state))]
