"""Figures of what goes on inside a model: the effects of its parts, and one head's attention."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.results.circuits import Effects
from jaxplain.results.views import drawing, heat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMES = 48  # along a side
_AXES = {
    "heads": ("block", "head"),
    "neurons": ("block", "neuron"),
    "residual": ("block", "token"),
    "edges": ("sender", "receiver"),
}


def _table(values: np.ndarray, rows: Sequence[str], columns: Sequence[str], key: str, signed: bool) -> Any:
    width = max(0.3 * len(columns), 3) + drawing.label_inches(rows) + 1.8
    axes = drawing.new_figure(width, max(0.3 * len(rows), 2) + drawing.label_inches(columns) + 1).subplots()
    axes.figure.colorbar(drawing.draw_grid(axes, values, heat.largest(values), signed), label=key)
    drawing.name_rows(axes, rows)
    drawing.name_columns(axes, columns)
    return axes


def plot_effects(effects: Effects) -> "Figure":
    """The mean effects, as blocks by heads or by tokens. Of neurons and edges, only the strongest are shown."""
    if not isinstance(effects, Effects):
        raise JaxplainError("plot_effects needs the result of Explainer.effects. Pass that.")
    mean, most = effects.mean, _MOST_NAMES if effects.of in ("neurons", "edges") else None
    rows, columns = (np.sort(np.argsort(-abs(mean).max(axis))[:most]) for axis in (1, 0))
    names = [effects.rows[own] for own in rows], [effects.columns[own] for own in columns]
    axes = _table(mean[np.ix_(rows, columns)], *names, "patched less intact", signed=True)
    axes.set(ylabel=_AXES[effects.of][0], xlabel=_AXES[effects.of][1])
    shown = "\nOnly the strongest rows and columns" * (len(rows) * len(columns) < mean.size)
    drawing.set_title(axes, f"Mean effect over {len(effects.values)} texts, {effects.method}{shown}")
    return axes.figure


def plot_attention(attention: Any, tokens: Sequence[str]) -> "Figure":
    """One head's [T, T] matrix from `intermediates`, with a row for each query and a column for each key."""
    if np.shape(attention) != (len(tokens), len(tokens)):
        raise JaxplainError(
            f"The attention has shape {np.shape(attention)}, for {len(tokens)} tokens. "
            "Give attentions[text, block, head], and a name for each token of that row."
        )
    axes = _table(np.asarray(attention, float), tokens, tokens, "attention", signed=False)
    axes.set(ylabel="query", xlabel="key")
    return axes.figure
