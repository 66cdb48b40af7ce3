"""Responses, entities and blanks of public checkpoints, against `transformers`."""

import numpy as np
import pytest

import jaxplain as jx
from tests.support import error

pytestmark = [pytest.mark.hub, pytest.mark.filterwarnings("ignore:A response stops")]
QUESTIONS = ["Who signed it?", "When did the mill close?"]
CONTEXT = "The mill closed in 1961. The lease was signed by Ada Brandt. It rained all that spring."


def test_responses_and_their_log_probabilities():
    from bench.questions import MODEL
    from bench.writing_peer import Writer

    peer, contexts = Writer(MODEL), [CONTEXT, CONTEXT[:24]]
    results = jx.Explainer(MODEL).predict(QUESTIONS, pairs=contexts, max_new_tokens=12)
    assert [own.response for own in results] == peer.generate(QUESTIONS, contexts, 12)
    for own in results:
        expected = peer.log_probabilities(own.text, [own.pair], own.response).sum()
        assert abs(np.log(own.probability) - expected) < 1e-3


def test_entities():
    from transformers import pipeline

    name, text = "dslim/bert-base-NER", "Ada Lovelace left Turin for New York, and Olivetti missed Ada."
    expected, (result,) = (
        pipeline("ner", name, aggregation_strategy="first")(text),
        jx.Explainer(name).predict(text),
    )
    assert [(own.label, *own.span) for own in result.outputs] == [
        (own["entity_group"], own["start"], own["end"]) for own in expected
    ]
    assert error([own.probability for own in result.outputs], [own["score"] for own in expected]) < 1e-4


def test_blanks():
    from transformers import pipeline

    name, text = "distilbert/distilbert-base-uncased", "A cup of [MASK] and a slice of [MASK]."
    expected, (result,) = (
        [own[0] for own in pipeline("fill-mask", name)(text)],
        jx.Explainer(name).predict(text),
    )
    assert [own.label for own in result.outputs] == [own["token_str"] for own in expected]
    assert error([own.probability for own in result.outputs], [own["score"] for own in expected]) < 1e-4
