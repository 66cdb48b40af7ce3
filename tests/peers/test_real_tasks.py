"""Public checkpoints of each task, against `transformers` and sentence-transformers."""

import numpy as np
import pytest

import jaxplain as jx
from tests.support import MINILM, error, exhaustive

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


GRADIENT = "gradient_x_input:wrt=word_embedding"


def gradient_x_input(model, output):
    """For each call of the model that `output()` makes, in their order."""
    import torch

    words = []
    with model.get_input_embeddings().register_forward_hook(lambda *seen: words.append(seen[-1])):
        gradients = torch.autograd.grad(output(), words)
    return np.concatenate([(x * own).sum(-1)[0].detach() for x, own in zip(words, gradients, strict=True)])


def test_entities():
    from transformers import pipeline

    name, text = "dslim/bert-base-NER", "Ada Lovelace left Turin for New York, and Olivetti missed Ada."
    peer, (result,) = (
        pipeline("ner", name, aggregation_strategy="first"),
        jx.Explainer(name).explain(text, GRADIENT),
    )
    expected = peer(text)
    assert [(own.label, *own.span) for own in result.outputs] == [
        (own["entity_group"], own["start"], own["end"]) for own in expected
    ]
    assert error([own.probability for own in result.outputs], [own["score"] for own in expected]) < 1e-4
    batch, new_york = (
        peer.tokenizer(text, return_tensors="pt"),
        [result.tokens.index(own) for own in ("New", "York")],
    )
    scores = gradient_x_input(peer.model, lambda: peer.model(**batch).logits[0, new_york].amax(-1).sum())
    assert error(result.outputs[2].scores[GRADIENT], scores) < 1e-3


def test_blanks():
    from transformers import pipeline

    name, text = "distilbert/distilbert-base-uncased", "A cup of [MASK] and a slice of [MASK]."
    peer, (result,) = pipeline("fill-mask", name), jx.Explainer(name).explain(text, GRADIENT)
    expected, batch = [own[0] for own in peer(text)], peer.tokenizer(text, return_tensors="pt")
    assert [own.label for own in result.outputs] == [own["token_str"] for own in expected]
    assert error([own.probability for own in result.outputs], [own["score"] for own in expected]) < 1e-4
    scores = gradient_x_input(peer.model, lambda: peer.model(**batch).logits[0, 4].max())
    assert error(result.outputs[0].scores[GRADIENT], scores) < 1e-3


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", exhaustive("all-mpnet-base-v2")])
def test_similarities(name):
    from sentence_transformers import SentenceTransformer

    peer, ours = (
        SentenceTransformer(f"sentence-transformers/{name}").eval(),
        jx.Explainer(f"sentence-transformers/{name}"),
    )
    passages = [CONTEXT, "It rained. " * 200]
    with pytest.warns(jx.JaxplainWarning, match=f"past {peer.max_seq_length} tokens"):
        found = [own.probability for own in ours.predict(QUESTIONS[0], pairs=passages)]
    assert error(found, peer.similarity(peer.encode(QUESTIONS[0]), peer.encode(passages))[0]) < 1e-4

    def similarity():
        a, b = (peer(peer.preprocess([own]))["sentence_embedding"] for own in (QUESTIONS[0], CONTEXT))
        return (a * b).sum()

    (result,) = ours.explain(QUESTIONS[0], GRADIENT, pairs=CONTEXT)
    assert error(result.scores[GRADIENT], gradient_x_input(peer[0].auto_model, similarity)) < 1e-3


def test_a_reranker():
    from sentence_transformers import CrossEncoder

    peer, passages = CrossEncoder(MINILM).eval(), [CONTEXT, CONTEXT[:24]]
    results = jx.Explainer(MINILM).explain(QUESTIONS[1], GRADIENT, pairs=passages)
    assert (
        error([own.probability for own in results], peer.predict([(QUESTIONS[1], own) for own in passages]))
        < 1e-4
    )
    batch = peer.tokenizer(QUESTIONS[1], CONTEXT, return_tensors="pt")
    assert (
        error(
            results[0].scores[GRADIENT],
            gradient_x_input(peer.model, lambda: peer.model(**batch).logits.sum()),
        )
        < 1e-3
    )
