"""What `Explainer` returns: records that can show, save and tabulate themselves."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from jaxplain.errors import JaxplainError, check_choice
from jaxplain.files.flat_tables import explanations_frame, report_frame
from jaxplain.metrics.word_lists import mean_by_token
from jaxplain.records import ExplanationRecord, ReportRecord, passages_of
from jaxplain.views.heat import over_layers
from jaxplain.views.page import explanations_fragment, report_fragment
from jaxplain.views.saving import read_saved, save_explanations, save_report
from jaxplain.views.summaries import TopWord, only_wrong, tallied
from jaxplain.views.terminal import report_text

if TYPE_CHECKING:
    import pandas

_brief = reprlib.Repr()
_brief.maxstring = 60


def _values(record: ExplanationRecord | ReportRecord) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


class Explanation(ExplanationRecord):
    """One text's prediction and scores. A notebook shows it as a heat map."""

    def __repr__(self) -> str:
        shown = {
            name: getattr(self, name) for name in ("row", "text", "label", "answer", "response", "skipped")
        }
        parts = [f"{name}={_brief.repr(value)}" for name, value in shown.items() if value is not None]
        return f"Explanation({', '.join(parts)}, methods={list(self.scores)})"

    def _repr_html_(self) -> str:
        return explanations_fragment([self])

    def save(self, path: str | Path) -> None:
        """Write a .jsonl, .parquet, .csv or .html file, or heat maps as .png, .svg, .pdf or .tex."""
        save_explanations([self], path)

    def to_pandas(self, unit: str = "word") -> "pandas.DataFrame":
        """One row for each method and word, or "token" or "source" as the `unit`."""
        return explanations_frame([self], unit)


def _as_explanation(record: ExplanationRecord) -> Explanation:
    if not isinstance(record, ExplanationRecord):
        raise JaxplainError(f"Explanations cannot hold a {type(record).__name__}. Pass results of explain().")
    return record if isinstance(record, Explanation) else Explanation(**_values(record))


class Explanations(Sequence[Explanation]):
    """Explanations in input order. A notebook shows them as heat maps."""

    def __init__(self, explanations: Iterable[ExplanationRecord] = ()) -> None:
        self._items = [_as_explanation(record) for record in explanations]

    @overload
    def __getitem__(self, index: int) -> Explanation: ...
    @overload
    def __getitem__(self, index: slice) -> "Explanations": ...
    def __getitem__(self, index: int | slice) -> "Explanation | Explanations":
        return Explanations(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __iter__(self) -> Iterator[Explanation]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        methods = list(dict.fromkeys(method for item in self for method in item.scores))
        return f"Explanations(texts={len(self)}, methods={methods})"

    def _repr_html_(self) -> str:
        return explanations_fragment(self)

    def save(self, path: str | Path) -> None:
        """Write a .jsonl, .parquet, .csv or .html file, or heat maps as .png, .svg, .pdf or .tex."""
        save_explanations(self, path)

    def to_pandas(self, unit: str = "word") -> "pandas.DataFrame":
        """One row for each text, method and word, or "token" or "source" as the `unit`."""
        return explanations_frame(self, unit)

    def wrong(self) -> "Explanations":
        """Those whose prediction is not the gold label, or whose answer is none of the gold answers."""
        return Explanations(only_wrong(self))

    def top_words(self, method: str | None = None, count: int = 15) -> list[TopWord]:
        """For each predicted class, the words that drive it: rows of `label`, `word`, `texts` and `weight`.

        The weight is the smoothed mean of `plot_top_words`. The default method is the first that is signed.
        """
        tally = tallied(self)
        return tally.top(tally.chosen(method), count)

    def vocabulary_scores(
        self, method: str, *, min_count: int = 5, min_length: int = 10, punctuation: bool = True
    ) -> dict[str, float]:
        """Each token's mean of |s| / max|s|, highest first, over the texts of at least `min_length` tokens."""
        scored = [item for item in self if item.scores]
        for item in scored:
            check_choice("method", method, item.scores)
        texts = ((e.tokens, over_layers(e.scores[method]), np.array(e.sequence_ids) >= 0) for e in scored)
        means = mean_by_token(texts, min_count, min_length)
        if punctuation:
            return means
        # By the text, since byte-level tokenizers spell quotes and line breaks with letters.
        wordlike = {
            token
            for e in scored
            for token, span, sequence in zip(e.tokens, e.offsets, e.sequence_ids, strict=True)
            if any(map(str.isalnum, passages_of(e).get(sequence, "")[slice(*span)]))
        }
        return {token: mean for token, mean in means.items() if token in wordlike}


class Report(ReportRecord):
    """Methods against metrics. A notebook shows it as a table with curves."""

    def __repr__(self) -> str:
        metrics = list(dict.fromkeys(metric for by_metric in self.results.values() for metric in by_metric))
        return f"Report(methods={list(self.results)}, metrics={metrics})"

    def __str__(self) -> str:
        return report_text(self)

    def _repr_html_(self) -> str:
        return report_fragment(self)

    def save(self, path: str | Path, *, booktabs: bool = False) -> None:
        """Write a .json, .csv, .md, .tex or .html file, or the curves as .png, .svg or .pdf.

        With `booktabs`, a LaTeX table has that package's rules.
        """
        save_report(self, path, booktabs)

    def to_pandas(self, *, per_text: bool = False) -> "pandas.DataFrame":
        """One row for each method and metric, or with `per_text` for each text too."""
        return report_frame(self, per_text)


def load_results(path: str | Path) -> Explanations | Report:
    """Reopen explanations (.jsonl, .parquet) or a report (.json). No model is needed."""
    saved = read_saved(path)
    return Report(**_values(saved)) if isinstance(saved, ReportRecord) else Explanations(saved)
