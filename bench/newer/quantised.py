"""What keeping the weights in int8 saves, and how far it moves the scores."""

import jax
import numpy as np
from scipy.stats import spearmanr

import jaxplain as jx
from bench.citing.cases import cases
from bench.common import DEFAULT_MODEL, read
from bench.newer import experts
from bench.questions import MODEL

SENTENCES, QUESTIONS = 100, 20


def _bytes(name, weight_dtype):
    return sum(own.nbytes for own in jax.tree.leaves(jx.load_model(name, weight_dtype=weight_dtype)))


def _moved(name, field, methods, **request):
    exact, small = (
        jx.Explainer(name, weight_dtype=own).explain(methods=methods, **request) for own in (None, "int8")
    )
    found = {}
    for method in methods:
        pairs = [
            (getattr(a, field)[method], getattr(b, field)[method]) for a, b in zip(exact, small, strict=True)
        ]
        errors = [abs(a - b).max() / abs(a).max() for a, b in pairs]
        found[method] = {
            "errors": [np.median(errors), max(errors)],
            "spearman": np.mean([spearmanr(a, b).statistic for a, b in pairs]),
            "same_top": np.mean([a.argmax() == b.argmax() for a, b in pairs]),
        }
    return found


def int8(given):
    chosen = cases(given.data, jx.load_tokenizer(MODEL), QUESTIONS)
    asked = {
        "texts": [own.question for own in chosen],
        "documents": [own.documents for own in chosen],
        "responses": [own.responses["answer"][0] for own in chosen],
    }
    sentences = read(given.data, "sst2/dev.tsv", SENTENCES)[0]
    return {
        "sizes": {
            own: _bytes(own, "int8") / _bytes(own, "bfloat16")
            for own in (DEFAULT_MODEL, MODEL, experts.MODEL)
        },
        "moved": {
            DEFAULT_MODEL: _moved(
                DEFAULT_MODEL, "word_scores", ["gradsam", "mask_gradient"], texts=sentences, target=1
            ),
            MODEL: _moved(MODEL, "source_scores", ["mask_gradient"], **asked),
        },
    }
