"""Draw a stored figure with matplotlib, as SVG for the page or PDF for a paper."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from wfverify.report.ranges import Track
from wfverify.results import Curve, Figure, Heatmap, Plot

FileType = Literal["svg", "pdf", "png"]

# Okabe and Ito's colours, which stay apart under colour blindness. Markers keep them apart in black and white.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#8C6D31"]
_MARKERS = "osD^v<>"
_MARKS = {
    "underpowered": ("#BBBBBB", "."),
    "holds": ("#009E73", "o"),
    "inconclusive": ("#777777", "s"),
    "not safe": ("#E69F00", "^"),
    "fails": ("#B3261E", "X"),
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a label is a dollar sign.
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "legend.fontsize": 7.5,
    "legend.framealpha": 0.75,
    "legend.edgecolor": "none",
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "svg.hashsalt": "wfverify",
}
_PANELS_A_ROW = 3
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_HEIGHT_OF_TRIANGLE = math.sqrt(3) / 2


def draw(figure: Figure, file_type: FileType) -> bytes:
    """The same figure always gives the same bytes."""
    count = max(len(figure.panels), 1)
    columns = 2 if count == 4 else min(count, _PANELS_A_ROW)
    rows = math.ceil(count / columns)
    with _canvas((5.8, 8.8, 10.5)[columns - 1], 3.3 * rows) as canvas:
        for index, panel in enumerate(figure.panels, 1):
            axes = canvas.add_subplot(rows, columns, index)
            axes.set(
                title=textwrap.fill(panel.title, 42), xlabel=panel.x_label, ylabel=textwrap.fill(panel.y_label, 42)
            )
            if panel.log_x:
                axes.set_xscale("log", nonpositive="mask")
            if panel.log_y:
                axes.set_yscale("log", nonpositive="mask")
            if isinstance(panel, Plot):
                _plot(axes, panel)
            else:
                _heatmap(axes, panel)
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() == "log":
                    _label_log_axis(axis)
        return _saved(canvas, file_type)


def draw_tracks(tracks: list[Track], file_type: FileType) -> bytes:
    """The page's opening picture, for a paper."""
    with _canvas(7.5, 1.1 + 0.24 * len(tracks)) as canvas:
        axes = canvas.add_subplot(xscale="log", xlabel=tracks[0].time_name, ylim=(len(tracks) - 0.4, -0.6))
        axes.set_yticks(range(len(tracks)), [track.label for track in tracks])
        legend = {}
        for row, track in enumerate(tracks):
            for span in track.spans:
                colour, marker = _MARKS[span.state]
                (legend[span.state],) = axes.plot(span.times, [row] * len(span.times), marker=marker, color=colour)
        _label_log_axis(axes.xaxis)
        canvas.legend(legend.values(), legend, loc="outside upper right", ncols=len(legend))
        return _saved(canvas, file_type)


@contextmanager
def _canvas(width: float, height: float) -> Iterator[Any]:
    import matplotlib.figure  # Half a second, which a page without figures need not pay.
    import matplotlib.style

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # An error of exactly 0 has no place on a logarithmic axis, and the tables give it anyway.
        warnings.filterwarnings("ignore", "Data has no positive values|Glyph .* missing")
        yield matplotlib.figure.Figure(figsize=(width, height), layout="constrained")


def _saved(canvas: Any, file_type: FileType) -> bytes:
    buffer = io.BytesIO()
    undated = {"Date": None} if file_type == "svg" else {"CreationDate": None}
    canvas.savefig(buffer, format=file_type, dpi=200, metadata=undated)
    return buffer.getvalue()


def _label_log_axis(axis: Any) -> None:
    """Plain text in place of matplotlib's formulas. Minor ticks, slow to draw, stay only where they carry labels."""
    from matplotlib import ticker

    low, high = sorted(axis.get_view_interval())
    axis.set_minor_locator(ticker.NullLocator())
    if high > 200 * low:
        axis.set_major_formatter(lambda value, _: "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS))
    else:
        steps = (1, 2, 5) if high < 30 * low else (1, 3)
        axis.set_major_locator(ticker.MaxNLocator(4) if high < 5 * low else ticker.LogLocator(subs=steps))
        axis.set_major_formatter("{x:.4g}")


def _plot(axes: Any, plot: Plot) -> None:
    named = []
    for index, curve in enumerate(plot.curves):
        colour = _COLOURS[index % len(_COLOURS)]
        marked = curve.style == "points" or (curve.style == "line" and len(curve.x) <= 16)
        (line,) = axes.plot(
            curve.x,
            curve.y,
            color=colour,
            linestyle={"line": "-", "dashed": "--", "points": "none"}[curve.style],
            linewidth=1.4,
            marker=_MARKERS[index % len(_MARKERS)] if marked else None,
            markersize=3.5,
        )
        if curve.low is not None and curve.high is not None:
            _interval(axes, curve, colour, plot.log_y)
        # The lowest point's label goes below it: that is where two samplers with no error meet.
        labelled = sorted(zip(curve.y, curve.x, curve.point_labels or [], strict=False))
        for rank, (y, x, text) in enumerate(labelled):
            axes.annotate(text, (x, y), xytext=(4, 3 if rank else -7), textcoords="offset points", fontsize=7.5)
        if curve.label:
            named.append((line, curve.label))
    if not plot.log_x and all(
        float(x).is_integer() for curve in plot.curves if curve.style != "dashed" for x in curve.x
    ):
        axes.locator_params(axis="x", integer=True)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    if named:
        axes.legend(*zip(*named, strict=True), ncols=1 + len(named) // 8)


def _interval(axes: Any, curve: Curve, colour: str, log_y: bool) -> None:
    """An interval that reaches 0 runs off the bottom of a logarithmic axis, and does not stretch it."""
    shown = axes.dataLim.frozen()
    lows = np.maximum(curve.low or [], 1e-300) if log_y else curve.low
    if curve.style == "points":
        axes.vlines(curve.x, lows, curve.high, color=colour, linewidth=1)
    else:
        axes.fill_between(curve.x, lows, curve.high, color=colour, alpha=0.18, linewidth=0)
    if log_y:
        axes.dataLim = shown
        ends = zip(curve.x * 2, (curve.low or []) + (curve.high or []), strict=True)
        axes.update_datalim([(x, y) for x, y in ends if y > 0])


def _heatmap(axes: Any, heatmap: Heatmap) -> None:
    values = np.ma.masked_invalid(heatmap.values)
    low, high = heatmap.value_range or (None, None)
    if heatmap.diverging and heatmap.value_range is None:
        high = float(np.abs(values.filled(0)).max()) or 1.0
        low = -high
    x, y = np.meshgrid(_cell_edges(heatmap.x, heatmap.log_x), _cell_edges(heatmap.y, heatmap.log_y))
    if heatmap.triangle:
        x, y = 1 - x - y / 2, y * _HEIGHT_OF_TRIANGLE
    colours = "RdBu_r" if heatmap.diverging else "viridis"
    mesh = axes.pcolormesh(x, y, values, cmap=colours, vmin=low, vmax=high, rasterized=True)
    if heatmap.triangle:
        (outline,) = axes.fill([0, 1, 0.5], [0, 0, _HEIGHT_OF_TRIANGLE], fill=False, linewidth=0.8)
        mesh.set_clip_path(outline)
        for text, place in {"x₀ = 1": (0.02, -0.06), "x₁ = 1": (0.5, 0.91), "x₂ = 1": (0.98, -0.06)}.items():
            axes.text(*place, text, ha="center", va="center", fontsize=8)
        axes.set(aspect="equal", xlim=(-0.08, 1.08), ylim=(-0.1, 0.96))
        axes.set_axis_off()
    axes.figure.colorbar(mesh, ax=axes, label=heatmap.value_label, shrink=0.7 if heatmap.triangle else 1.0)


def _cell_edges(centres: list[float], logarithmic: bool) -> np.ndarray:
    places = np.log(centres) if logarithmic else np.array(centres)
    padded = np.pad(places, 1, "reflect", reflect_type="odd") if len(places) > 1 else places + np.array([-1, 0, 1])
    edges = (padded[:-1] + padded[1:]) / 2
    return np.exp(edges) if logarithmic else edges
