"""Draws the figures that lib/results describes: `plot.py FOLDER/figures.json svg|pdf|png`.

Figure N is written to FOLDER/N.FORMAT. The fields are those of lib/results/render/figures.h.
"""

import json
import math
import re
import sys
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

Fields = dict[str, Any]

WIDTH = 6.5  # inches: the text of a one-column paper
TOO_SMALL = 4  # the exit status if the panels do not fit the size that was asked for
MARKERS = "os^vDP<>Xh*"
COLOURS = [f"C{index}" for index in range(10)]
SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 7.5,
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "legend.frameon": False,
    "text.parse_math": False,  # a label is the user's text, dollars included
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "kvbench",
}
# Without a date, the same results give the same file.
METADATA: dict[str, dict[str, str | None]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None, "Creator": "kvbench"},
    "png": {"Software": "kvbench"},
}


def wrapped(title: str, width: int) -> str:
    """Breaks a title between the names that it lists, and within one only if it must."""
    lines = [""]
    for name in re.split(r"(?<=, )", title):
        if lines[-1] and len(lines[-1] + name.rstrip()) > width:
            lines.append("")
        lines[-1] += name
    return "\n".join(textwrap.fill(line, width) for line in lines)


def characters(figure: Figure, at_full_width: int) -> int:
    """Scales a number of characters in a line to the figure's width."""
    return round(at_full_width * figure.get_figwidth() / WIDTH)


def make_axes(figure: Figure, panels: list[Fields], columns: int) -> list[Axes]:
    """Leaves out a label that the panel to the left, or the one below, has too."""
    rows = math.ceil(len(panels) / columns)
    all_axes = []
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(wrapped(panel["title"], max(8, characters(figure, 84) // columns)))
        if index + columns >= len(panels) or panel["x_label"] != panels[index + columns]["x_label"]:
            axes.set_xlabel(panel["x_label"])
        if index % columns == 0 or panel["y_label"] != panels[index - 1]["y_label"]:
            axes.set_ylabel(panel["y_label"])
        all_axes.append(axes)
    return all_axes


def draw_level(axes: Axes, level: Fields, place: int, intervals: str, **look: Any) -> Artist:
    """Only the first level of a panel gets a band. Bars stand side by side at the right edge."""
    _, y, low, high = np.array(level["points"][0], dtype=float)
    if intervals == "bands" and place == 0:
        axes.axhspan(low, high, color="0.5", alpha=0.12, linewidth=0)
    elif intervals == "bars":
        axes.plot(
            [0.99 - 0.015 * place] * 2,
            [low, high],
            transform=axes.get_yaxis_transform(),
            color=look["color"],
            linewidth=0.8,
            marker="_",
            markersize=2.5,
        )
    return axes.axhline(y, linewidth=0.9, **look)


def draw_curve(axes: Axes, curve: Fields, index: int, panel: Fields, intervals: str) -> Artist:
    x, y, low, high = np.array(curve["points"], dtype=float).T
    colour = "0.15" if curve["is_reference"] else COLOURS[index % len(COLOURS)]
    is_joined = not panel["x_is_index"]  # nothing lies between two values that are words
    swept = [other for other in panel["curves"] if not other["is_level"]]
    if not is_joined:
        x += 0.3 * ((swept.index(curve) + 0.5) / len(swept) - 0.5)
    if intervals == "bands" and is_joined and len(x) > 1:
        # Many bands would hide each other's lines.
        alpha = max(0.04, min(0.18, 0.4 / len(swept)))
        axes.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0)
    elif intervals != "none":
        axes.vlines(x, low, high, color=colour, alpha=0.6, linewidth=0.9)
        axes.plot([*x, *x], [*low, *high], "_", color=colour, alpha=0.6, markersize=3.5)
    (line,) = axes.plot(x, y, color=colour, marker=MARKERS[index % len(MARKERS)], markersize=3.5)
    style = "--" if curve["is_control"] else "-"
    if curve["is_reference"]:
        line.set(marker="none", zorder=3)
        style = ":" if panel["curves"].index(curve) else "-"
    line.set(linewidth=1.1, linestyle=style if is_joined else "none")
    return line


def draw_frontier(axes: Axes, points: list[list[float]]) -> Artist:
    """The steps give the best score that fits each size, and a ring marks each cell on them."""
    x, y = np.array(points, dtype=float).T
    rings = {"marker": "o", "markersize": 8, "markerfacecolor": "none", "markeredgecolor": "0.15"}
    (line,) = axes.step(x, y, where="post", color="0.75", linewidth=2.5, zorder=1.5)
    line.set(markeredgewidth=0.7, **rings)
    return line


def set_parameter_axis(axes: Axes, panel: Fields) -> None:
    """Puts a tick at each value. The scale is logarithmic if that spaces the values more evenly."""
    names = panel["x_names"]
    if panel["x_is_index"]:
        axes.set_xticks(range(len(names)), [textwrap.fill(name, 16) for name in names])
        axes.set_xlim(-0.5, len(names) - 0.5)
        return
    values = np.array(names, dtype=float)
    if len(values) > 2 and values[0] > 0:
        smallest_gaps = [np.diff(x).min() / np.ptp(x) for x in (values, np.log(values))]
        if smallest_gaps[1] > smallest_gaps[0]:
            axes.set_xscale("log")
            axes.minorticks_off()
    step = math.ceil(len(values) / 12)
    axes.set_xticks(values[::step], names[::step])


def draw_curves(figure: Figure, panels: list[Fields], intervals: str) -> None:
    """A press has the same look in every panel, so one legend serves them all."""
    names = list(dict.fromkeys(curve["name"] for panel in panels for curve in panel["curves"]))
    references = {c["name"] for panel in panels for c in panel["curves"] if c["is_reference"]}
    names.sort(key=lambda name: name in references)  # so that they use up no colour
    scale = figure.get_figwidth() / WIDTH
    most_columns = 3 if len(panels) == 3 and panels[0]["x_names"] else 2
    columns = min(len(panels), most_columns if scale > 0.7 else 1)
    longest = max(map(len, names), default=0)
    legend_columns = max(1, min(5, characters(figure, 105) // (longest + 8)))
    row_height = 3.2 if columns == 1 and scale > 0.7 else 2.5 if scale > 0.7 else 2.0
    legend_height = 0.17 * math.ceil((len(names) + 2) / legend_columns)
    figure.set_figheight(math.ceil(len(panels) / columns) * row_height + legend_height)
    legend: dict[str, Artist] = {}
    scales: dict[str, Axes] = {}
    for axes, panel in zip(make_axes(figure, panels, columns), panels, strict=True):
        # Panels of one measure share their scale, so that they can be compared.
        if scales.setdefault(panel["measure"], axes) is not axes:
            axes.sharey(scales[panel["measure"]])
        for place, level in enumerate(panel["levels"]):
            style = ":" if place else "-"
            legend[level["name"]] = draw_level(
                axes, level, place, intervals, color="0.15", ls=style
            )
        place = max(1, len(panel["levels"]))
        for curve in panel["curves"]:
            index = names.index(curve["name"])
            if curve["is_level"]:
                colour = COLOURS[index % len(COLOURS)]
                style = "--" if curve["is_control"] else "-."
                drawn = draw_level(axes, curve, place, intervals, color=colour, ls=style)
                place += 1
            else:
                drawn = draw_curve(axes, curve, index, panel, intervals)
            legend[curve["name"]] = drawn
        if panel["frontier"]:
            legend["frontier"] = draw_frontier(axes, panel["frontier"])
        if panel["x_names"]:
            set_parameter_axis(axes, panel)
        axes.grid(color="0.9", linewidth=0.5)
        axes.set_axisbelow(True)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=legend_columns)


def draw_heat_map(axes: Axes, panel: Fields, with_numbers: bool) -> AxesImage:
    heat = np.array(panel["heat"], dtype=float)
    image = axes.imshow(heat, vmin=0, vmax=100, aspect="auto", interpolation="none")
    axes.spines[:].set_visible(False)
    for axis, names in ((axes.xaxis, panel["column_names"]), (axes.yaxis, panel["row_names"])):
        if names:
            axis.set_ticks(range(len(names)), names)
        else:
            axis.set_major_locator(MaxNLocator(nbins=5, integer=True, min_n_ticks=1))
    axes.tick_params(labelsize=7 if with_numbers else 5.5, length=2)
    if with_numbers:
        for row, column in np.argwhere(~np.isnan(heat)):
            value = heat[row, column]
            colour = "black" if value > 55 else "white"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour, size=6.5)
    return image


def draw_heat_maps(figure: Figure, panels: list[Fields], label: str) -> None:
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    panel_height = 0.7 + 0.13 * min(max(len(panels[0]["heat"]), 3), 60)
    figure.set_figheight(0.55 + math.ceil(len(panels) / columns) * panel_height)
    all_axes = make_axes(figure, panels, columns)
    with_numbers = len(panels) == 1 and bool(panels[0]["column_names"])
    for axes, panel in zip(all_axes, panels, strict=True):
        image = draw_heat_map(axes, panel, with_numbers)
    shrink = min(1.0, 2.5 / figure.get_figheight())
    figure.colorbar(image, ax=all_axes, label=label, fraction=0.03, shrink=shrink)


def draw(description: Fields) -> Figure:
    figure = Figure(layout="constrained")
    figure.set_figwidth(description["width"] or WIDTH)
    if description["title"]:
        figure.suptitle(wrapped(description["title"], characters(figure, 90)))
    panels = description["panels"]
    if panels[0]["heat"]:
        draw_heat_maps(figure, panels, description["heat_label"])
    else:
        draw_curves(figure, panels, description["intervals"])
    figure.set_figheight(description["height"] or figure.get_figheight())
    return figure


def main(source: Path, file_format: str) -> None:
    matplotlib.rcdefaults()
    matplotlib.rcParams.update(SETTINGS)
    if file_format == "svg":
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts may have it
    for index, description in enumerate(json.loads(source.read_text(encoding="utf-8"))):
        target = source.with_name(f"{index}.{file_format}")
        if description["width"] or description["height"]:
            warnings.filterwarnings("error", "constrained_layout not applied")
        try:
            draw(description).savefig(target, dpi=200, metadata=METADATA[file_format])
        except UserWarning:
            sys.exit(TOO_SMALL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
