"""What a view says beside a heat map: the prediction, what is explained, and how to read the colours."""

import re
import string
from typing import NamedTuple

import numpy as np

from jaxplain.results.explanation import Explanation, Output
from jaxplain.results.files.report_wording import objective_name
from jaxplain.results.views import heat

UNSIGNED_LEGEND = "matters, for or against"
NO_SOURCE = "[no source]"
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Legend(NamedTuple):
    signed: bool
    parts: list[tuple[str, int]]  # its words, each with the sign of the colour that it names, or 0

    @property
    def text(self) -> str:
        return "".join(words for words, _ in self.parts)


def is_signed(record: Explanation, method: str) -> bool:
    """Where a result does not say, only a negative score shows that the method tells for from against."""
    if method in record.signed:
        return record.signed[method]
    return bool((np.asarray(record.scores[method]) < 0).any())


def target_name(record: Explanation) -> str:
    if record.contrast:
        return " rather than ".join(record.contrast)
    if record.outputs:
        return "the output shown"
    if record.target_kind == "function":
        return "the function"
    if record.answer is not None:
        return "the chosen span" if record.target_kind == "chosen" else "the answer"
    return record.target_label or record.label or "the output"


def legend(record: Explanation, method: str) -> Legend:
    if not is_signed(record, method):
        return Legend(False, [(UNSIGNED_LEGEND, 1)])
    target = target_name(record)
    if record.objectives.get(method) == "loss":
        return Legend(True, [("lowers", -1), (" / ", 0), ("raises", 1), (f" the loss of {target}", 0)])
    return Legend(True, [("against", -1), (" / ", 0), ("for", 1), (f" {target}", 0)])


def number_text(value: float) -> str:
    return f"{value:.3f}" if not value or abs(value) >= 0.001 else f"{value:.1e}"


def output_title(output: Output) -> str:
    return output.text if output.label in (None, output.text) else f"{output.text}: {output.label}"


def output_notes(output: Output) -> list[str]:
    """A statement's probability is left out, since it says little but how long the statement is."""
    if output.label is not None:
        return [] if output.probability is None else [f"probability {number_text(output.probability)}"]
    return [] if output.support is None else [f"support {output.support:.2f}"]


def output_name(output: Output) -> str:
    name = output_title(output)
    if output.support is not None and output.label is None:
        name += " " + ("".join(dict.fromkeys(f"[{own.id}]" for own in output.citations)) or NO_SOURCE)
    return " ".join([name, *(f"({own})" for own in output_notes(output))])


def strongest_pairs(record: Explanation, method: str, count: int) -> list[tuple[int, int, float]]:
    """A word of the text, one of its pair, and their share of the scores."""
    matrix = heat.shares(record.interactions[method])
    rows, columns = np.unravel_index(np.argsort(-abs(matrix), None, stable=True)[:count], matrix.shape)
    return list(zip(rows.tolist(), (columns + len(matrix)).tolist(), matrix[rows, columns], strict=True))


def top_pairs(record: Explanation, method: str, count: int = 5) -> str:
    return "top pairs: " + "  ".join(
        f"{record.words[a]} ~ {record.words[b]} {heat.share_text(own, True)}"
        for a, b, own in strongest_pairs(record, method, count)
    )


def _normalised(answer: str) -> list[str]:
    """As SQuAD's exact match compares answers."""
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def is_judged(record: Explanation) -> bool:
    """Whether it has both a prediction and something to check that against."""
    if record.gold_answers:
        return record.answer is not None
    return record.gold is not None and record.label is not None


def is_wrong(record: Explanation) -> bool:
    if not is_judged(record):
        return False
    if record.gold_answers:
        return _normalised(record.answer or "") not in map(_normalised, record.gold_answers)
    return record.gold != record.label


def _answer_name(answer: str) -> str:
    return f'"{answer}"' if answer else "no answer"


def _name_of_probability(record: Explanation) -> str | None:
    """A lone logit has its own name, and the probability is of that whichever class is predicted."""
    is_lone = record.target_kind == "only" or (
        record.label in ("0", "1") and not (record.target_label or "0").isdecimal()
    )
    return record.target_label if is_lone else record.label


def predicted_name(record: Explanation) -> str:
    """That which has the record's probability."""
    if record.answer is None:
        return _name_of_probability(record) or ""
    return "answer " * bool(record.answer) + _answer_name(record.answer)


def prediction(record: Explanation) -> str:
    """The response; or the label or the answer, with its probability; "" if there is neither."""
    if record.response is not None:
        return record.response.strip()
    name = predicted_name(record)
    if record.probability is None:
        return name
    return f"{name} ({record.probability:.3f})" if name else f"{record.probability:.3f}"


def _target(record: Explanation) -> str | None:
    kind = record.target_kind
    if kind is None:  # saved before results said
        return None if record.target_label in (None, _name_of_probability(record)) else record.target_label
    if not record.scores:
        return None
    if kind == "function":
        return "a function of the logits"
    if record.outputs and kind != "contrast":
        return "each label" if kind == "all" else f"each {kind} output"
    return f"{target_name(record)} ({'the only output' if kind == 'only' else kind})"


def details(record: Explanation) -> list[str]:
    found = [] if record.id is None else [f"id: {record.id}"]
    gold = " or ".join(map(_answer_name, record.gold_answers)) if record.gold_answers else record.gold
    if gold is not None:
        found.append(f"{'wrong, ' if is_wrong(record) else ''}gold: {gold}")
    if target := _target(record):
        found.append(f"explaining: {target}")
    return found


def caption(record: Explanation, subject: str = "") -> str:
    """On one line, for a figure."""
    parts = [subject, prediction(record), *details(record), "truncated" * record.truncated]
    return "  ·  ".join(part for part in parts if part)


def cautions(record: Explanation) -> list[str]:
    found = [f"Skipped: {record.skipped}"] if record.skipped is not None else []
    if record.truncated:
        found.append(
            f"Truncated: the model read only {len(record.tokens)} tokens. The other words are unread, and score 0."
        )
    if record.unexplained and record.scores:
        found.append("Only the window that holds the answer is explained. The text outside it has no scores.")
    return found + [note for note in record.notes if not note.endswith(f" because {record.skipped}.")]


def method_remarks(record: Explanation, method: str) -> str:
    remarks = [objective_name(record.objectives[method])] if method in record.objectives else []
    if np.ndim(record.scores[method]) == 2:
        remarks.append(f"sum of {len(record.scores[method])} layers")
    if method in record.completeness_error:
        remarks.append(f"completeness error {record.completeness_error[method]:.2g}")
    if not np.isfinite(record.scores[method]).all():
        remarks.append("some scores are not finite")
    return ", ".join(remarks)
