"""Make the stored figures and tables from arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfverify.results import Curve, Figure, Heatmap, Plot, Table


def curve(label: str, x: ArrayLike, y: ArrayLike, style: Any = "line", **more: Any) -> Curve:
    """A single `y` gives a level line. `more` are further fields of the curve, such as `low` and `high`."""
    xs, ys = np.broadcast_arrays(x, y)
    return Curve(label=label, x=xs.tolist(), y=ys.tolist(), style=style, **more)


def panel(x_label: str, y_label: str, curves: list[Curve], *, log: str = "", title: str = "") -> Plot:
    """`log` names the logarithmic axes: "x", "y" or "xy"."""
    return Plot(title=title, x_label=x_label, y_label=y_label, log_x="x" in log, log_y="y" in log, curves=curves)


def figure(title: str, caption: str, *panels: Plot | Heatmap) -> Figure:
    return Figure(title=title, caption=caption, panels=list(panels))


def table(title: str, caption: str, columns: Mapping[str, ArrayLike]) -> Table:
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return Table(title=title, caption=caption, columns=list(columns), rows=list(map(list, rows)))
