"""Encoder-decoders: the default method against deletion, and the speed of scores for every token against Inseq."""

import argparse
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

import jaxplain as jx
from bench.citing.cases import articles_of
from bench.citing.quality import DEFAULT, EXACT
from bench.common import RESULTS, interleaved, machine, record

READER, TRANSLATOR = "google/flan-t5-small", "google-t5/t5-small"
QUESTIONS, LONGEST_CONTEXT, OUTPUT_TOKENS = 100, 150, 30  # the second in words
TO_TRANSLATE = (
    "translate English to German: The committee met on Tuesday to discuss the new budget, but its members could "
    "not agree on how much money the schools and the hospitals of the city should receive next year."
)
METHODS = {"input_x_gradient": "gradient_x_input:wrt=word_embedding"}  # Inseq's names, and ours


def faithfulness(given):
    """The first question of XQuAD's first passages, with each sentence as a source."""
    passages = [own for article in articles_of(given.data, "xquad.en.json") for own in article["paragraphs"]]
    passages = [own for own in passages if len(own["context"].split()) <= LONGEST_CONTEXT][:QUESTIONS]
    methods = [DEFAULT, "attn_lrp", "attcat", "gradsam", "raw_attention", "random", EXACT]
    results = jx.Explainer(READER, chunk_size=QUESTIONS).explain(
        [own["qas"][0]["question"] for own in passages],
        methods,
        pairs=[own["context"] for own in passages],
        max_new_tokens=14,
        statements="paragraph",
    )
    scores = [result.source_scores for result in results if not result.skipped]
    falls = {name: np.array([own[EXACT][own[name].argmax()] for own in scores]) for name in methods}

    def share(name):
        both = falls[name], falls[EXACT]
        interval = bootstrap(both, lambda ours, best: ours.sum() / best.sum(), paired=True, rng=0)
        return {"mean": both[0].sum() / both[1].sum(), "ci95": list(interval.confidence_interval)}

    return {"questions": len(scores), "share_of_fall": {name: share(name) for name in methods[:-1]}}


def speed(_):
    """Both are given the same response, and neither its end token. Compiling is left out."""
    import inseq
    import torch

    torch.set_flush_denormal(True)
    explainer = jx.Explainer(TRANSLATOR, progress=False)
    (written,) = explainer.predict(TO_TRANSLATE, max_new_tokens=OUTPUT_TOKENS)
    source, found = written.sequence_ids.index(-1) + 1, {}
    for their_name, name in METHODS.items():
        peer = inseq.load_model(TRANSLATOR, their_name, device="cpu")

        def ours(name=name):
            return explainer.explain(TO_TRANSLATE, name, responses=written.response, statements="token")[0]

        def theirs(peer=peer):
            settings = {"attr_pos_end": OUTPUT_TOKENS, "attributed_fn": "logit", "show_progress": False}
            return peer.attribute(TO_TRANSLATE, written.response, attribute_target=True, **settings)[0]

        matrix = np.stack([own.scores[name][:source] for own in ours().outputs], -1)
        difference = abs(theirs().source_attributions.sum(-1).numpy() - matrix).max() / abs(matrix).max()
        found[their_name] = interleaved({"jaxplain": ours, "inseq": theirs}, 5) | {"difference": difference}
    return {"tokens": list(matrix.shape), "seconds": found, "inseq": version("inseq")}


def main(arguments=None):
    jobs = {job.__name__: job for job in (faithfulness, speed)}
    parser = argparse.ArgumentParser(prog="python -m bench.encoder_decoders", description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--data", help="the folder that holds squad/")
    parser.add_argument("--output", type=Path, default=RESULTS / "encoder_decoders.json")
    given = parser.parse_args(arguments)
    warnings.simplefilter("ignore", jx.JaxplainWarning)
    for name in given.jobs:
        record(given.output, name, jobs[name](given) | {"machine": machine()})


if __name__ == "__main__":
    main()
