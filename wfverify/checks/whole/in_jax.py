"""The stand-in as a function of JAX arrays. It works through callbacks, so under `jit` and `scan` too."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from wfverify.checks.whole.stand_in import NO_GRADIENT, StandIn, numbers
from wfverify.subjects.functions import FunctionError


class Runner:
    def __init__(self, stand_in: StandIn) -> None:
        self.stand_in = stand_in
        self._eager = jax.value_and_grad(self._total)
        # Only a loss that takes a key is compiled: other random numbers would be frozen into it.
        self._step: Any = jax.jit(self._eager) if stand_in.setup.parameters & {"key", "rng"} else self._eager

        @jax.custom_vjp
        def tapped(answer: Any, number: Any, anchor: Any) -> Any:
            return answer

        def backward(number: Any, gradient: Any) -> tuple[None, None, Any]:
            jax.debug.callback(self._keep, number, gradient)
            return None, None, jnp.zeros(())

        tapped.defvjp(lambda answer, number, anchor: (answer, number), backward)
        self._tapped = tapped
        self._plain = self._model(None)  # Always the same object, so that a sampler's own `jit` compiles once.

    def _keep(self, number: Any, gradient: Any) -> None:
        self.stand_in.calls[int(number)].gradient = np.asarray(gradient)

    def _predict(self, *shown: Any) -> tuple[np.ndarray, np.int32]:
        return self.stand_in.predict(shown), np.int32(len(self.stand_in.calls) - 1)

    def _model(self, anchor: Any) -> Any:
        def model(*arguments: Any, **keywords: Any) -> Any:
            state, t, _ = shown = jax.lax.stop_gradient(self.stand_in.read(arguments, keywords))
            if any(isinstance(each, jax.core.Tracer) for each in shown):
                shape = (*state.shape[:2], self.stand_in.width(state, t))
                types = jax.ShapeDtypeStruct(shape, np.float32), jax.ShapeDtypeStruct((), np.int32)
                answer, number = io_callback(self._predict, types, *shown, ordered=True)
            else:
                answer, number = map(jnp.asarray, self._predict(*shown))
            return answer if anchor is None else self._tapped(answer, number, anchor)

        return model

    def _total(self, anchor: Any, arguments: Any, keywords: Any) -> Any:
        return jnp.sum(self.stand_in.setup.function(self._model(anchor), *arguments, **keywords))

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], differentiate: bool) -> np.ndarray:
        arguments, keywords = jax.tree.map(_array, (arguments, keywords))
        if not differentiate:
            result = self.stand_in.setup.function(self._plain, *arguments, **keywords)
        else:
            try:
                result, _ = self._step(0.0, arguments, keywords)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It needs its arrays' values.
                self._step = self._eager
                result, _ = self._step(0.0, arguments, keywords)
        jax.effects_barrier()
        if differentiate and self.stand_in.calls and all(call.gradient is None for call in self.stand_in.calls):
            raise FunctionError(NO_GRADIENT)
        return numbers(result)


def _array(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, np.ndarray) else value
