"""The samplers of the Wright–Fisher diffusion on the simplex."""

from typing import Any

import numpy as np

from wfverify.backends.place import locate
from wfverify.hints import Numbers, Rng, SameKind
from wfverify.processes.observation import generator
from wfverify.processes.shared import bridge, inputs
from wfverify.processes.shared.history import History
from wfverify.processes.shared.simplex_draws import Method, SimplexDraws


class SimplexDiffusion(SimplexDraws):
    def sample(
        self,
        x0: Numbers,
        tau: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        selection: Numbers | None = None,
        epochs: Numbers | None = None,
        method: Method = "exact",
        steps: int | None = None,
        rng: Rng = None,
        dtype: Any = np.float64,
        log: bool = False,
    ) -> SameKind:
        """Draw the state a time `tau` after points of the simplex.

        Parameters
        ----------
        x0 : array of shape (..., C)
            The starting frequencies.
        tau : number or array
            0, or from 1e-6 to infinity. It broadcasts against the leading axes of `x0`.
        size : int or tuple, optional
            The result's leading shape.
        selection : array of shape (C,) or (C, C), optional
            A vector σ adds the drift `x_i (σ_i − σ·x)`. For diploids, a symmetric matrix S puts `S x` in place of σ.
        epochs : pairs (start, relative size), optional
            The population's size from each start on. Before the first it is 1.
        method : {"exact", "griffiths", "sde"}
            "griffiths" puts a normal in place of the lineage count, and has no selection. "sde" is Euler–Maruyama.
        steps : int, optional
            For "sde": the number of equal steps, in each epoch.
        rng : Generator or seed, optional
        dtype : {float64, float32}
        log : bool
            Return logarithms, which stay finite where a coordinate underflows.

        Returns
        -------
        array of shape (..., C)
            Of the inputs' kind, and on their device.

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> wf = WrightFisher(0.0, [0.5, 0.5])
        >>> x = wf.sample([0.1, 0.9], 20.0, size=4000, selection=[5, 0], rng=0)
        >>> print(f"{x[:, 0].mean():.1f}")  # how often the fitter letter takes over
        0.6
        """
        with locate(x0, tau) as place:
            x0, tokens = inputs.classified_points(place, x0, self.letters, "x0")
            tau = inputs.times(place, tau)
            shape = inputs.common_shape(size, x0=x0.shape[:-1], tau=tau.shape)
            if selection is None and epochs is None:
                starts = place.take(x0, np.float64) if tokens is None else tokens
                return place.give(self._draw(place, starts, tau, shape, method, steps, rng, dtype, log))
            taus, dtype = place.host(tau)[..., None], inputs.float_type(dtype)
            history = History(self, selection, epochs, taus, method, steps)
            return place.give(history.follow(place, x0, shape, generator(rng), dtype, log)[..., 0, :])

    def path(
        self,
        x0: Numbers,
        taus: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        selection: Numbers | None = None,
        epochs: Numbers | None = None,
        method: Method = "exact",
        steps: int | None = None,
        rng: Rng = None,
        dtype: Any = np.float64,
        log: bool = False,
    ) -> SameKind:
        """Draw one trajectory from each start, seen at the times `taus`.

        Parameters
        ----------
        x0 : array of shape (..., C)
            The frequencies at time 0.
        taus : array of shape (T,) or (..., T)
            Times that never fall along the last axis. Other axes broadcast against the leading axes of `x0`.
        size, selection, epochs, method, steps, rng, dtype, log
            As for `sample`. "sde" takes `steps` steps from each time, or start of an epoch, to the next.

        Returns
        -------
        array of shape (..., T, C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> wf = WrightFisher(1.0, [0.5, 0.5])
        >>> wf.path([0.3, 0.7], [0.1, 0.2, 0.4], size=5, epochs=[(0.15, 0.1), (0.25, 1.0)], rng=0).shape
        (5, 3, 2)
        """
        with locate(x0, taus) as place:
            x0 = inputs.points(place, x0, self.letters, "x0")
            taus, dtype = place.host(inputs.times(place, taus, "taus")), inputs.float_type(dtype)
            if taus.ndim == 0:
                raise ValueError(f"taus must list times along its last axis, got the one number {taus}")
            rising = np.ones(taus.shape, bool)
            rising[..., 1:] = (taus[..., 1:] >= taus[..., :-1]) & (taus[..., :-1] < np.inf)
            if not rising.all():
                raise inputs.refuse("taus", "rise along the last axis, with nothing after infinity", taus, rising)
            shape = inputs.common_shape(size, x0=x0.shape[:-1], taus=taus.shape[:-1])
            history = History(self, selection, epochs, taus, method, steps)
            return place.give(history.follow(place, x0, shape, generator(rng), dtype, log))

    def bridge(
        self,
        x0: Numbers,
        x1: Numbers,
        before: Numbers,
        after: Numbers,
        size: int | tuple[int, ...] | None = None,
        *,
        rng: Rng = None,
        dtype: Any = np.float64,
        log: bool = False,
    ) -> SameKind:
        """Draw, exactly, the state a time `before` after `x0`, given that it is at `x1` a time `after` later.

        Parameters
        ----------
        x0, x1 : arrays of shape (..., C)
            The ends. If no path joins them, a ValueError says why.
        before, after : numbers or arrays
            Each is 0, or from 1e-6 to infinity. They broadcast against the ends' leading axes.
        size, rng, dtype, log
            As for `sample`.

        Returns
        -------
        array of shape (..., C)

        Examples
        --------
        >>> from wfverify import WrightFisher
        >>> wf = WrightFisher(1.0, [0.5, 0.5])
        >>> wf.bridge([0.1, 0.9], [0.9, 0.1], 1e-6, 1e-6, rng=0).round(2)
        array([0.5, 0.5])
        """
        with locate(x0, x1, before, after) as place:
            x0, tokens = inputs.classified_points(place, x0, self.letters, "x0")
            x1 = inputs.points(place, x1, self.letters, "x1")
            before, after = inputs.times(place, before, "before"), inputs.times(place, after, "after")
            shape = inputs.common_shape(
                size, x0=x0.shape[:-1], x1=x1.shape[:-1], before=before.shape, after=after.shape
            )
            dtype = inputs.float_type(dtype)
            bridge.check_joined(self, place, x0, x1, before, after)
            starts = place.take(x0, np.float64) if tokens is None else tokens
            state = bridge.between(self, place, starts, x1, before, after, shape, generator(rng), dtype, bool(log))
            return place.give(state)
