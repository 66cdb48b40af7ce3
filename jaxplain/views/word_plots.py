"""The words that speak most for each class, over many explanations."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from heapq import nlargest
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from jaxplain.errors import JaxplainError, check_choice, check_count, import_extra, warn
from jaxplain.records import ExplanationRecord
from jaxplain.text.encoding import check_text
from jaxplain.views import drawing, heat

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CLOUD_WORDS = 80
# Zeros added to each mean. A plain mean would favour words seen once, and a plain sum words like "the".
_SMOOTHING = 2
Idf = bool | Iterable[str]
Weight = Callable[[str, list[float]], float]  # of a word, from its scores


def _scored(explanations: Iterable[ExplanationRecord]) -> list[ExplanationRecord]:
    records = list(explanations) if isinstance(explanations, Iterable) else [explanations]
    if not all(isinstance(record, ExplanationRecord) for record in records):
        raise JaxplainError("This plot needs explanations. Pass the results of explain() or load_results().")
    if not (scored := [record for record in records if record.word_scores]):
        raise JaxplainError("There are no scores to plot. Pass at least one explained text.")
    return scored


def top_words(
    explanations: Iterable[ExplanationRecord], method: str | None, count: int, idf: Idf = False
) -> tuple[str, dict[str, dict[str, float]]]:
    """The method, and by class the words with the highest weight."""
    check_count("count", count)
    records = _scored(explanations)
    methods = list(dict.fromkeys(name for record in records for name in record.word_scores))
    method = methods[0] if method is None else method
    check_choice("method", method, methods)
    if lacking := sum(method not in record.word_scores for record in records):
        warn(f"{lacking} of {len(records)} texts have no {method!r} scores, and are left out of the plot.")
    found: dict[str, dict[str, list[float]]] = {}
    for record in records:
        if method not in record.word_scores:
            continue
        group = "all texts" if record.label is None else record.label
        if record.target_label not in (None, record.label):
            group += f", explaining {record.target_label}"  # these scores speak for another class
        scores = heat.over_layers(record.word_scores[method])
        by_word = found.setdefault(group, defaultdict(list))
        for word, score in zip(record.words, (scores / heat.largest(scores)).tolist(), strict=True):
            if math.isfinite(score) and (bare := _without_punctuation(word)):
                by_word[bare.lower()].append(score)
    weigh = _smoothed_mean if idf is False else _total_times_idf(records, idf)
    top = {group: _highest(found[group], weigh, count) for group in sorted(found)}
    if not any(top.values()):
        raise JaxplainError(f"No word has a positive {method!r} score. Plot another method or more texts.")
    return method, top


def _smoothed_mean(word: str, scores: list[float]) -> float:
    return sum(scores) / (len(scores) + _SMOOTHING)


def _total_times_idf(records: list[ExplanationRecord], corpus: Idf) -> Weight:
    """The weight of Decoded Grad-CAM's clouds, with the idf of `token_overlap`."""
    if corpus is True:
        documents = [record.words for record in records]
    elif isinstance(corpus, Iterable) and not isinstance(corpus, str):
        texts = (check_text(text, "A text of the idf corpus") for text in corpus)
        # Tokenizers divide "don't" and "well-made" in either way.
        documents = [[*text.split(), *re.findall(r"\w+", text)] for text in texts]
    else:
        documents = []
    if not documents:
        raise JaxplainError("idf names no texts to count words in. Give True, or a list of texts.")
    holding = Counter(
        bare for words in documents for bare in {_without_punctuation(own).lower() for own in words}
    )
    return lambda word, scores: sum(scores) * math.log((1 + len(documents)) / (1 + holding[word]))


def _highest(by_word: dict[str, list[float]], weigh: Weight, count: int) -> dict[str, float]:
    weights = {word: weigh(word, scores) for word, scores in by_word.items()}
    return {
        word: weight for word, weight in nlargest(count, weights.items(), key=itemgetter(1)) if weight > 0
    }


def _weight_label(method: str, idf: Idf) -> str:
    return f"{'smoothed mean score' if idf is False else 'total score × idf'}, {drawing.label(method)}"


def _without_punctuation(word: str) -> str:
    return word.strip("`" + "".join(mark for mark in word if unicodedata.category(mark)[0] in "PZ"))


def _panels(groups: list[str], width: float, height: float) -> tuple["Figure", list[tuple["Axes", str]]]:
    rows, columns = drawing.grid_shape(len(groups))
    figure = drawing.new_figure(width * columns, height * rows)
    panels = []
    for place, group in enumerate(groups):
        axes = figure.add_subplot(rows, columns, place + 1)
        drawing.set_title(axes, drawing.label(group))
        panels.append((axes, heat.LINE_COLOURS[place % len(heat.LINE_COLOURS)]))
    return figure, panels


def plot_top_words(
    explanations: Iterable[ExplanationRecord], method: str | None = None, count: int = 15, *, idf: Idf = False
) -> "Figure":
    """Bars of the `count` words with the highest mean score in each predicted class.

    Each text's scores are divided by their largest size, and a word's mean is its sum over its count plus 2.
    Case and the punctuation around a word are ignored. With `idf`, a word weighs its sum times its inverse document
    frequency: in these explanations if `True`, or else in the texts given.
    """
    method, top = top_words(explanations, method, count, idf)
    bars = max(map(len, top.values()))
    width = 3.4 + drawing.label_inches([word for words in top.values() for word in words])
    figure, panels = _panels(list(top), width, 0.24 * bars + 1.1)
    for (axes, colour), words in zip(panels, top.values(), strict=True):
        axes.barh(range(len(words)), list(words.values()), color=colour, height=0.7)
        axes.set_ylim(bars - 0.4, -0.6)
        drawing.name_rows(axes, list(words))
        drawing.lighten_frame(axes, "x")
        axes.tick_params(axis="y", length=0)
    figure.supxlabel(_weight_label(method, idf), fontsize=10, **drawing.plain_style())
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


def plot_word_cloud(
    explanations: Iterable[ExplanationRecord], method: str | None = None, *, idf: Idf = False
) -> "Figure":
    """A cloud for each predicted class, with words sized by the weights of `plot_top_words`."""
    wordcloud = import_extra("wordcloud", "plot", "A word cloud")
    method, top = top_words(explanations, method, _CLOUD_WORDS, idf)
    clouds = [{drawing.label(word): mean for word, mean in words.items()} for words in top.values()]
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
                margin=7,
                max_font_size=56,
                prefer_horizontal=1,
                background_color="white",
                color_func=lambda *_, colour=colour, **__: colour,
                random_state=0,
            )
            axes.imshow(np.asarray(cloud.generate_from_frequencies(words).to_image()))
    figure.supxlabel(f"size: {_weight_label(method, idf)}", fontsize=10, **drawing.plain_style())
    return figure
