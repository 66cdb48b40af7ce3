"""The words that speak most for each class, over many explanations."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from jaxplain.errors import JaxplainError, check_choice, check_count, import_extra, warn
from jaxplain.records import ExplanationRecord
from jaxplain.views import drawing, heat

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CLOUD_WORDS = 80


def _scored(explanations: Iterable[ExplanationRecord]) -> list[ExplanationRecord]:
    records = list(explanations) if isinstance(explanations, Iterable) else [explanations]
    if not all(isinstance(record, ExplanationRecord) for record in records):
        raise JaxplainError("This plot needs explanations. Pass the results of explain() or load_results().")
    if not (scored := [record for record in records if record.word_scores]):
        raise JaxplainError("There are no scores to plot. Pass at least one explained text.")
    return scored


def top_words(
    explanations: Iterable[ExplanationRecord], method: str | None, count: int
) -> tuple[str, dict[str, dict[str, float]]]:
    """The method, and by class the words with the highest total score. Each text is scaled to its largest."""
    check_count("count", count)
    records = _scored(explanations)
    methods = list(dict.fromkeys(name for record in records for name in record.word_scores))
    method = methods[0] if method is None else method
    check_choice("method", method, methods)
    if lacking := sum(method not in record.word_scores for record in records):
        warn(f"{lacking} of {len(records)} texts have no {method!r} scores, and are left out of the plot.")
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for record in records:
        if method not in record.word_scores:
            continue
        group = "all texts" if record.label is None else record.label
        if record.target_label not in (None, record.label):
            group += f", explaining {record.target_label}"  # these scores speak for another class
        scores = heat.over_layers(record.word_scores[method])
        for word, score in zip(record.words, (scores / heat.largest(scores)).tolist(), strict=True):
            if math.isfinite(score) and not _is_punctuation(word):
                totals[group][word.lower()] += score
    top = {
        group: {
            word: total
            for word, total in nlargest(count, totals[group].items(), key=itemgetter(1))
            if total > 0
        }
        for group in sorted(totals)
    }
    if not any(top.values()):
        raise JaxplainError(f"No word has a positive {method!r} score. Plot another method or more texts.")
    return method, top


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(character)[0] in "PZC" or character == "`" for character in word)


def _panels(groups: list[str], width: float, height: float) -> tuple["Figure", list[tuple["Axes", str]]]:
    columns = 2 if len(groups) == 4 else min(len(groups), 3)
    rows = math.ceil(len(groups) / columns)
    figure = drawing.new_figure(width * columns, height * rows)
    panels = []
    for place, group in enumerate(groups):
        axes = figure.add_subplot(rows, columns, place + 1)
        drawing.set_title(axes, drawing.label(group))
        panels.append((axes, heat.LINE_COLOURS[place % len(heat.LINE_COLOURS)]))
    return figure, panels


def plot_top_words(
    explanations: Iterable[ExplanationRecord], method: str | None = None, count: int = 15
) -> "Figure":
    """Bars of the `count` words with the highest total score in each predicted class.

    Each text's scores are divided by their largest size. Case is ignored, and punctuation left out.
    """
    method, top = top_words(explanations, method, count)
    bars = max(map(len, top.values()))
    width = 3.4 + drawing.label_inches([word for words in top.values() for word in words])
    figure, panels = _panels(list(top), width, 0.24 * bars + 1.1)
    for (axes, colour), words in zip(panels, top.values(), strict=True):
        axes.barh(range(len(words)), list(words.values()), color=colour, height=0.7)
        axes.set_ylim(bars - 0.4, -0.6)
        drawing.name_rows(axes, list(words))
        drawing.lighten_frame(axes, "x")
        axes.tick_params(axis="y", length=0)
    figure.supxlabel(f"total scaled score, {drawing.label(method)}", fontsize=10, **drawing.plain_style())
    return figure


def _cloud_font(words: Iterable[str]) -> str:
    """The installed font that lacks the fewest of these characters, for a cloud takes only one."""
    fonts = drawing.import_matplotlib("font_manager")
    needed = {ord(character) for word in words for character in word}
    paths = [
        fonts.findfont(fonts.FontProperties(family=[name])) for name in drawing.plain_style()["fontfamily"]
    ]
    missing = {path: needed - fonts.get_font(path).get_charmap().keys() for path in paths}
    best = min(missing, key=lambda path: len(missing[path]))
    if missing[best]:
        examples = " ".join(map(chr, sorted(missing[best])[:5]))
        warn(
            f"The word cloud's font lacks {examples}, which show as boxes. "
            "Name a font that has them in matplotlib.rcParams['font.family']."
        )
    return str(best)


def plot_word_cloud(explanations: Iterable[ExplanationRecord], method: str | None = None) -> "Figure":
    """A cloud for each predicted class, with words sized by the totals of `plot_top_words`."""
    wordcloud = import_extra("wordcloud", "plot", "A word cloud")
    method, top = top_words(explanations, method, _CLOUD_WORDS)
    clouds = [{drawing.label(word): total for word, total in words.items()} for words in top.values()]
    font = _cloud_font(word for words in clouds for word in words)
    figure, panels = _panels(list(top), 5, 3.8)
    for (axes, colour), words in zip(panels, clouds, strict=True):
        axes.set_axis_off()
        if words:
            cloud = wordcloud.WordCloud(
                font_path=font,
                width=500,
                height=330,
                scale=2,
                margin=4,
                max_font_size=80,
                prefer_horizontal=1,
                background_color="white",
                color_func=lambda *_, colour=colour, **__: colour,
                random_state=0,
            )
            axes.imshow(np.asarray(cloud.generate_from_frequencies(words).to_image()))
    figure.supxlabel(
        f"size: total scaled score, {drawing.label(method)}", fontsize=10, **drawing.plain_style()
    )
    return figure
