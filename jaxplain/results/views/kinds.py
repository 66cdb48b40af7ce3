"""What a page calls things, by the task. A record does not name its task, so that is read from its fields."""

import re
from typing import NamedTuple

from jaxplain.results.explanation import SIMILARITY_LABEL, Explanation

_MASK = re.compile(r"[\[<]mask[\]>]", re.IGNORECASE)


class Kind(NamedTuple):
    title: str
    number: str  # what a record's `probability` is
    words: str  # the heading of the word table


CLASSES = Kind("Predicted classes", "probability", "Words that drive each class")
SCORES = Kind("Predicted scores", "score", "Words that drive the scores")
SIMILARITIES = Kind("Similarities", "similarity", "Words that drive the similarities")
ANSWERS = Kind("Answers", "probability", "Words that drive the answers")
RESPONSES = Kind("Responses", "probability", "Words that drive the responses")
ENTITIES = Kind("Entities", "probability", "Words that drive the entities")
BLANKS = Kind("Filled blanks", "probability", "Words that drive the blanks")
OTHER = Kind("Explanations", "probability", "Words that drive the output")


def kind_of(record: Explanation) -> Kind:
    if record.response is not None:
        return RESPONSES
    if record.answer is not None:
        return ANSWERS
    if record.label == SIMILARITY_LABEL and record.pair is not None and record.target_kind in ("only", None):
        return SIMILARITIES
    if record.label is not None:
        is_score = record.target_kind == "only" and (
            record.pair is not None or record.label not in ("0", "1")
        )
        return SCORES if is_score else CLASSES
    if record.skipped is not None or record.probability is not None or record.target_kind == "function":
        return OTHER
    return BLANKS if any(_MASK.fullmatch(own.text) for own in record.outputs) else ENTITIES
