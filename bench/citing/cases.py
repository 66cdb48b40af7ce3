"""Questions with the document that answers each, three that do not, and statements that they do or do not support."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxplain.inputs.text.sources import divided

LONGEST_DOCUMENT = 44  # tokens, so that a request fits a row of 256
# What an assistant says around its answer. None of it rests on a source.
FILLERS = (
    "Hope that helps!",
    "Let me know if you need anything else.",
    "Great question!",
    "Thanks for asking.",
    "Sure, I can help with that.",
    "Have a nice day.",
    "Feel free to ask more questions.",
    "Here is what I found.",
    "Is there anything else you would like to know?",
    "I am sorry for any confusion.",
)


@dataclass(frozen=True)
class Passage:
    title: str
    question: str
    answer: str
    excerpt: str  # the answer's sentence, with a neighbour if that fits
    sentence: str
    left_out: str  # a sentence that is not in the excerpt


@dataclass(frozen=True)
class Case:
    question: str
    documents: list
    right: str  # the id of the document with the answer
    responses: dict  # by kind: a supported statement, and an invented one
    filler: str


def articles_of(data, name):
    path = Path(data) / "squad" / name
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return json.load(file)["data"]


def _passage(title, paragraph, tokenizer):
    """By its first question whose answer lies in a sentence that is short enough."""
    context = paragraph["context"]
    spans = divided(context, "sentence", ())

    def fits(start, end):
        return len(tokenizer(context[start:end])["input_ids"]) <= LONGEST_DOCUMENT

    for entry in (own for own in paragraph["qas"] if own["answers"]):
        answer, at = entry["answers"][0]["text"], entry["answers"][0]["answer_start"]
        holding = [number for number, (a, b) in enumerate(spans) if a <= at and at + len(answer) <= b]
        for number in holding:
            start, end = spans[number]
            wider = [(spans[max(number - 1, 0)][0], end), (start, spans[min(number + 1, len(spans) - 1)][1])]
            fitting = [own for own in (*wider, (start, end)) if fits(*own)]
            first, last = max(fitting, key=lambda own: own[1] - own[0], default=(0, len(context)))
            if others := [context[a:b] for a, b in spans if (b <= first or a >= last) and fits(a, b)]:
                return Passage(
                    title, entry["question"], answer, context[first:last], context[start:end], others[-1]
                )
    return None


def _passages(data, tokenizer, reported):
    """Reported questions are XQuAD's. Those that choose defaults come from other passages of SQuAD."""
    articles = articles_of(data, "xquad.en.json")
    taken = set() if reported else {own["context"][:60] for each in articles for own in each["paragraphs"]}
    found = [
        _passage(article["title"].replace("_", " "), paragraph, tokenizer)
        for article in (articles if reported else articles_of(data, "dev-v2.0-subset.json.gz"))
        for paragraph in article["paragraphs"]
        if paragraph["context"][:60] not in taken
    ]
    return list(filter(None, found))


def cases(data, tokenizer, count, reported=True):
    """One distracting document is from the question's own article. An invented answer is from another article."""
    passages, generator, found = _passages(data, tokenizer, reported), np.random.default_rng(0), []
    for own in generator.permutation(passages):
        others = [each for each in generator.permutation(passages) if own.answer not in each.excerpt]
        near, far = ([each for each in others if (each.title == own.title) == same] for same in (True, False))
        if not near:
            continue
        chosen = list(generator.permutation([own, near[0], *far[:2]]))
        shown = " ".join([own.question, *(f"{each.title} {each.excerpt}" for each in chosen)])
        invented = next(each.answer for each in far[2:] if each.answer not in shown)
        documents = [
            {"id": f"d{at}", "title": each.title, "text": each.excerpt} for at, each in enumerate(chosen)
        ]
        responses = {
            "answer": tuple(f"The answer is {each}." for each in (own.answer, invented)),
            "sentence": (own.sentence, own.left_out),
        }
        filler = FILLERS[len(found) % len(FILLERS)]
        found.append(Case(own.question, documents, f"d{chosen.index(own)}", responses, filler))
        if len(found) == count:
            break
    return found
