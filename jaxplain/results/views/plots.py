"""Plots of a report, of one explanation, and of a model's heads. Each returns a matplotlib figure."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.results.explanation import Explanation
from jaxplain.results.files.report_wording import describe_report
from jaxplain.results.report import Report
from jaxplain.results.views import captions, drawing, heat
from jaxplain.results.views.chart import line_style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "os^DvPX"
_INCHES_PER_TOKEN = 0.26


def plot_curves(report: Report, metric: str | None = None) -> "Figure":
    """Each method's perturbation curve and its 95% interval, for `metric` or for every metric that has curves."""
    if not isinstance(report, Report):
        raise JaxplainError(f"plot_curves needs a report, not a {type(report).__name__}. Call evaluate().")
    wording = describe_report(report)
    panels = {curves.metric: curves for curves in wording.curves}
    if not panels:
        raise JaxplainError(
            "This report has no curves to plot. Evaluate a metric that has one, such as aopc."
        )
    if metric is not None:
        check_choice("metric with a curve", metric, panels)
        panels = {metric: panels[metric]}
    methods = list(report.results)
    legend_size = 0.9 + drawing.label_inches(methods), 0.23 * len(methods) + 0.4
    figure, all_axes = drawing.new_panels(list(panels), 4.3, 3.4, legend_size)
    handles = {}
    for axes, curves in zip(all_axes, panels.values(), strict=True):
        for method, (x, y) in curves.lines.items():
            colour, dashes = line_style(method, methods)
            marker = _MARKERS[methods.index(method) % len(_MARKERS)]
            (handles[method],) = axes.plot(x, y, color=colour, dashes=dashes, marker=marker, markersize=4)
            if method in curves.intervals:
                axes.fill_between(x, *curves.intervals[method], color=colour, alpha=0.15, linewidth=0)
        axes.set_xlabel(drawing.label(curves.x_label, 70), **drawing.plain_style())
        axes.set_ylabel(drawing.label(curves.y_label, 70), **drawing.plain_style())
        drawing.lighten_frame(axes, "y")
    drawing.add_legend(figure, list(handles.values()), list(handles), loc="outside right center")
    if target := wording.sections.get("Target"):
        figure.supxlabel(
            drawing.label(" ".join(target[:-1] or target), 150), fontsize=9, **drawing.plain_style()
        )
    return figure


def write_curves(report: Report, path: str | Path) -> None:
    drawing.save_figure(plot_curves(report), path)


def _check_scored(explanation: Explanation) -> None:
    if not isinstance(explanation, Explanation):
        kind = type(explanation).__name__
        raise JaxplainError(f"This plot needs one explanation, not {kind}. Pass one, such as results[0].")
    if not (explanation.scores and explanation.words):
        reason = f" ({explanation.skipped})" if explanation.skipped else ""
        raise JaxplainError(f"Row {explanation.row} has no scores to plot{reason}. Choose another text.")


def _row_name(explanation: Explanation, method: str, name: str | None = None) -> str:
    return (name or method) + " (unsigned)" * (not captions.is_signed(explanation, method))


def _add_key(image: Any, explanation: Explanation, method: str, **place: Any) -> None:
    percent = drawing.import_matplotlib("ticker").PercentFormatter(1)
    bar = image.figure.colorbar(image, format=percent, **place)
    bar.set_label(
        drawing.label(captions.legend(explanation, method).text), fontsize=8, **drawing.plain_style()
    )


def _width(names: list[str], row_names: list[str]) -> float:
    return max(7.5, _INCHES_PER_TOKEN * len(names) + drawing.label_inches(row_names) + 1.6)


def plot_interactions(explanation: Explanation, method: str | None = None) -> "Figure":
    """A similarity split over pairs of words: the text's down the side, and its pair's along the foot."""
    _check_scored(explanation)
    if not explanation.interactions:
        raise JaxplainError("This explanation has no interactions. Explain a similarity with 'bilrp'.")
    method = next(iter(explanation.interactions)) if method is None else method
    check_choice("method with interactions", method, explanation.interactions)
    matrix = heat.shares(explanation.interactions[method])
    rows, columns = explanation.words[: len(matrix)], explanation.words[len(matrix) :]
    return _plot_grid(explanation, method, matrix, rows, columns)


def _plot_grid(
    explanation: Explanation, method: str, matrix: np.ndarray, rows: list[str], columns: list[str]
) -> "Figure":
    height = _INCHES_PER_TOKEN * len(rows) + drawing.label_inches(columns) + 1
    figure = drawing.new_figure(_width(columns, rows), height)
    axes = figure.subplots()
    is_signed = captions.is_signed(explanation, method)
    _add_key(drawing.draw_grid(axes, matrix, heat.largest(matrix), is_signed), explanation, method)
    drawing.name_rows(axes, rows)
    drawing.name_columns(axes, columns)
    drawing.set_title(axes, captions.caption(explanation, method))
    return figure


def plot_alignment(explanation: Explanation, method: str | None = None) -> "Figure":
    """The sources down the side and the outputs along the foot, with each source's share in each output."""
    _check_scored(explanation)
    if not explanation.outputs:
        raise JaxplainError("This explanation has no outputs. Explain a response with statements='word'.")
    method = next(iter(explanation.scores)) if method is None else method
    check_choice("method", method, explanation.scores)
    (rows, matrix), columns = heat.alignment(explanation, method), [own.text for own in explanation.outputs]
    return _plot_grid(explanation, method, matrix, rows, columns)


def plot_layers(explanation: Explanation, method: str | None = None) -> "Figure":
    """A layer-by-token map of per-layer scores, above their sum and the explanation's other methods.

    The layers share one colour scale, and each row below has its own. Special tokens are left out.
    """
    _check_scored(explanation)
    layered = [name for name, scores in explanation.scores.items() if np.ndim(scores) == 2]
    if not layered:
        raise JaxplainError("This explanation has no per-layer scores. Explain with 'attcat:per_layer=true'.")
    method = layered[0] if method is None else method
    check_choice("method with per-layer scores", method, layered)
    pieces = [piece for passage in heat.cut_into_pieces(explanation, "token") for piece in passage]
    pieces = [piece for piece in pieces if piece.members and not piece.special]

    def by_piece(scores: np.ndarray) -> np.ndarray:
        return np.stack([np.asarray(scores, float)[..., piece.members].sum(-1) for piece in pieces], axis=-1)

    layers = heat.shares(by_piece(explanation.scores[method]))
    others = [name for name in explanation.scores if name != method]
    totals = [heat.over_layers(by_piece(explanation.scores[name])) for name in (method, *others)]
    names = [piece.text for piece in pieces]
    row_names = [_row_name(explanation, method, "sum"), *(_row_name(explanation, name) for name in others)]
    signed = [captions.is_signed(explanation, name) for name in (method, *others)]
    height = 0.25 * (len(layers) + len(totals)) + drawing.label_inches(names) + 1.3
    figure = drawing.new_figure(_width(names, row_names), height)
    upper, lower = figure.subplots(2, height_ratios=[len(layers), len(totals)])
    image = drawing.draw_grid(upper, layers, heat.largest(layers), signed[0])
    upper.set_xticks([])
    drawing.name_rows(upper, [f"layer {layer}" for layer in range(len(layers))])
    drawing.set_title(upper, captions.caption(explanation, method))
    _add_key(image, explanation, method, cax=upper.inset_axes((1.015, 0, 0.15 / figure.get_figwidth(), 1)))
    drawing.draw_grid(lower, np.stack([row / heat.largest(row) for row in totals]), 1, signed)
    drawing.name_rows(lower, row_names)
    drawing.name_columns(lower, names)
    return figure


def plot_difference(explanation: Explanation, first: str, second: str) -> "Figure":
    """Two methods' word scores, each divided by its largest size, under bars of first minus second."""
    _check_scored(explanation)
    for method in (first, second):
        check_choice("method", method, explanation.word_scores)
    scores = [heat.over_layers(explanation.word_scores[method]) for method in (first, second)]
    scaled = np.stack([row / heat.largest(row) for row in scores])
    difference, words = scaled[0] - scaled[1], explanation.words
    figure = drawing.new_figure(_width(words, [first, second]), 3.4 + drawing.label_inches(words))
    upper, lower = figure.subplots(2, height_ratios=[4, 1])
    upper.bar(range(len(words)), difference, color=heat.NEUTRAL)
    upper.axhline(0, color="#444444", linewidth=0.8)
    upper.set(xticks=[], xlim=(-0.5, len(words) - 0.5), ylabel="difference of scaled scores")
    drawing.lighten_frame(upper, "y")
    upper.spines["bottom"].set_visible(False)
    drawing.set_title(upper, captions.caption(explanation, f"{first} minus {second}"))
    drawing.draw_grid(lower, scaled, 1, [captions.is_signed(explanation, own) for own in (first, second)])
    drawing.name_rows(lower, [_row_name(explanation, own) for own in (first, second)])
    drawing.name_columns(lower, words)
    return figure


def _head_grid(mask: Any) -> np.ndarray:
    remedy = "Pass a [layers, heads] array of 0 and 1, or heads with .positional and .syntactic masks."
    try:
        grid = np.asarray(mask, float)
    except (TypeError, ValueError) as error:
        raise JaxplainError(f"The head mask is not an array of numbers. {remedy}") from error
    if grid.ndim != 2 or not grid.size:
        raise JaxplainError(f"The head mask has shape {grid.shape}. {remedy}")
    if not np.isin(grid, (0, 1)).all():
        raise JaxplainError(f"The head mask holds values other than 0 and 1. {remedy}")
    return grid.astype(int)


def plot_heads(head_mask: Any) -> "Figure":
    """The grid of important heads, from a [layers, heads] 0/1 array, or `.positional` and `.syntactic`."""
    if hasattr(head_mask, "positional") and hasattr(head_mask, "syntactic"):
        positional, syntactic = _head_grid(head_mask.positional), _head_grid(head_mask.syntactic)
        if positional.shape != syntactic.shape:
            raise JaxplainError(
                "The positional and syntactic masks differ in shape. Take both from one model."
            )
        kinds, names = positional + 2 * syntactic, ["other", "positional", "syntactic", "both"]
    else:
        kinds, names = _head_grid(head_mask), ["other", "important"]
    layers, heads = kinds.shape
    figure = drawing.new_figure(max(0.34 * heads, 2.4) + 2.5, max(0.34 * layers, 1) + 1)
    axes = figure.add_subplot()
    colours = ["#ebebeb", *heat.LINE_COLOURS[:2], "#222222"]
    palette = drawing.import_matplotlib("colors").ListedColormap(colours)
    axes.imshow(kinds, cmap=palette, vmin=-0.5, vmax=3.5, aspect="auto", interpolation="nearest")
    drawing.rule_cells(axes, layers, heads)
    axes.set(xticks=range(heads), yticks=range(layers), xlabel="head", ylabel="layer")
    drawing.set_title(axes, f"{np.count_nonzero(kinds)} of {kinds.size} heads are important")
    patches = [drawing.import_matplotlib("patches").Patch(color=colour) for colour in colours[: len(names)]]
    counted = [f"{name} ({np.sum(kinds == kind)})" for kind, name in enumerate(names)]
    drawing.add_legend(
        figure, patches[1:] + patches[:1], counted[1:] + counted[:1], loc="outside right center"
    )
    return figure


def plot_correlations(matrix: Mapping[str, Mapping[str, float | None]]) -> "Figure":
    """A correlation matrix from `{name: {name: r}}`. Missing and undefined entries are grey."""
    remedy = "Pass correlations as {name: {name: r}}, with r from -1 to 1."
    try:
        rows = [name for name, _ in matrix.items()]
        found = dict.fromkeys(name for row in rows for name, _ in matrix[row].items())
        columns = [name for name in dict.fromkeys([*rows, *found]) if name in found]
        values = np.array([[matrix[row].get(column) for column in columns] for row in rows], float)
    except (AttributeError, TypeError, ValueError) as error:
        raise JaxplainError(f"The matrix is not a mapping of mappings to numbers. {remedy}") from error
    if values.ndim != 2 or not values.size or (np.abs(values) > 1.001).any():
        raise JaxplainError(f"The matrix is empty, or holds values that are not correlations. {remedy}")
    width = 0.62 * len(columns) + drawing.label_inches(rows) + 1.7
    figure = drawing.new_figure(
        width, max(0.55 * len(rows), 1.5) + 0.85 * drawing.label_inches(columns) + 0.5
    )
    axes = figure.add_subplot()
    image = drawing.draw_grid(axes, values, 1)
    image.set_cmap(drawing.import_matplotlib("cm").PiYG.with_extremes(bad="#bbbbbb"))
    figure.colorbar(image, label="correlation", ticks=[-1, -0.5, 0, 0.5, 1])
    for (row, column), value in np.ndenumerate(values):
        text, colour = "n/a" if np.isnan(value) else f"{value:.2f}", "white" if abs(value) > 0.8 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    drawing.name_rows(axes, rows)
    drawing.name_columns(axes, columns)
    return figure
