"""The most faithful method at each cost, on three classifiers. Only `costs` is timed."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import jaxplain as jx
from bench.common import DEFAULT_MODEL, RESULTS, interleaved, machine, read, record
from bench.faithfulness import MAIN

ONE_PASS, FEW_PASSES, MORE_PASSES = "cp_lrp", "iterative_lrp:passes=2,depth=0.8", "iterative_lrp"
TESTED = (ONE_PASS, FEW_PASSES, MORE_PASSES)  # under every metric
METHODS = ("gradsam", "mask_gradient", *TESTED)
DELETING = "aopc:removal=delete"
# On a review, sufficiency word by word would take a hundred passes.
KEEPING = {"sentences": "sufficiency", "reviews": "sufficiency:preset=eraser"}
MODELS, TIMED_TEXTS = ("DistilBERT", "BERT", "ModernBERT"), 60


def _explainers(given, **settings):
    for name in given.models:
        model = DEFAULT_MODEL if name == "DistilBERT" else getattr(given, name.lower())
        yield name, jx.Explainer(model, dtype=given.dtype, progress=False, **settings)


def _faithfulness(given, corpus, texts, methods, **settings):
    for name, explainer in _explainers(given, **settings):
        scores = {own: [each.scores[own] for each in explainer.explain(texts, own)] for own in methods}
        evaluate = partial(explainer.evaluate, texts, (), compare_to=ONE_PASS)
        found = evaluate([MAIN], scores=scores).results
        others = evaluate([DELETING, KEEPING[corpus]], scores={own: scores[own] for own in TESTED}).results
        rows = {
            method: {
                metric: {key: own.get(key) for key in ("mean", "ci95", "against")}
                for metric, own in (found[method] | others.get(method, {})).items()
            }
            for method in found
        }
        about = {"texts": len(texts), "dtype": given.dtype, "machine": machine()}
        record(given.output, f"{corpus}/{name}", about | {"methods": rows})


def sentences(given):
    _faithfulness(given, "sentences", read(given.data, "sst2/dev.tsv", 300)[0], METHODS)


def reviews(given):
    texts = read(given.data, "imdb/test_subset.jsonl.gz", given.reviews)[0]
    _faithfulness(given, "reviews", texts, TESTED, max_length=128)


def costs(given):
    """Each method's time over that of `random`, which is a forward pass and the host's work."""
    texts, found = read(given.data, "sst2/dev.tsv", TIMED_TEXTS)[0], {}
    for name, explainer in _explainers(given):
        methods = "random", *METHODS, *(["iterative_removal"] if name == "DistilBERT" else [])
        jobs = {own: partial(explainer.explain, texts, own) for own in methods}
        interleaved(jobs, 1)
        times = interleaved(jobs, 2)
        found[name] = {own: times[own] / times["random"] for own in methods[1:]}
    record(given.output, "costs", found | {"dtype": given.dtype, "machine": machine()})


def main(arguments=None):
    jobs = {job.__name__: job for job in (sentences, reviews, costs)}
    parser = argparse.ArgumentParser(prog="python -m bench.frontier", description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--data", required=True, help="the folder that holds sst2/ and imdb/")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--bert", help="BERT-base, fine-tuned on SST-2")
    parser.add_argument("--modernbert", help="ModernBERT-base, fine-tuned on SST-2")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--reviews", type=int, default=20)
    parser.add_argument("--output", type=Path, default=RESULTS / "frontier.json")
    given = parser.parse_args(arguments)
    if missing := [own for own in given.models if not getattr(given, own.lower(), DEFAULT_MODEL)]:
        parser.error(f"give --{missing[0].lower()}, or leave that model out of --models")
    warnings.filterwarnings("ignore", "A text past")
    for name in given.jobs:
        jobs[name](given)


if __name__ == "__main__":
    main()
