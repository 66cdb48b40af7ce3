"""Faithfulness against cost for every method, and iterative_removal against greedy search.

Each result is saved as it comes, and what the output already holds is not run again.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.common import DEFAULT_MODEL, RESULTS, machine, read, record, recorded, seconds
from jaxplain.methods.registry import all_methods

GREEDY = "beam_search:width=1,unit=token"
MAIN = "aopc:removal=mask"
OTHERS = ["aopc:removal=delete", "aopc:removal=pad", "aopc:removal=hide", "sufficiency"]
VARIANTS = [
    *(
        f"iterative_removal:base={base},tries=1"
        for base in ("gradsam:variant=att_x_att_grad", "attcat", "decompx:bias=none", "attn_lrp")
    ),
    "iterative_removal:base=gradsam:variant=att_x_att_grad,tries=1,rounds=20",
    *(
        f"iterative_removal:base={base}"
        for base in ("gradsam:variant=att_x_att_grad", "decompx:bias=none", "attn_lrp")
    ),
]


def measure(given, name, texts, methods, metrics, **settings):
    """`methods` maps a label to a method. Its cost is its time over that of one forward pass, in the same run."""
    path, about = (
        given.output / f"{name}.json",
        {"model": Path(given.model).name, "texts": len(texts), "dtype": given.dtype},
    )
    explainer = jx.Explainer(given.model, dtype=given.dtype, chunk_size=len(texts), **settings)
    if recorded(path).get("settings", about) != about:
        raise SystemExit(f"{path} holds another model, size or dtype. Delete it, or choose another --output.")
    record(path, "settings", about)
    record(path, "machine", machine())
    explainer.explain(texts, "random")
    for label, method in methods.items():
        if label not in recorded(path):
            forward = [seconds(lambda: len(explainer.explain(texts, "random"))) for _ in range(2)]
            engine, results = explainer._pipeline.engine, []
            compiling = engine.compile_seconds
            spent = seconds(
                lambda method=method, results=results: results.extend(explainer.explain(texts, {"": method}))
            )
            spent -= engine.compile_seconds - compiling
            forward += [seconds(lambda: len(explainer.explain(texts, "random")))]
            report = explainer.evaluate(texts, (), metrics, scores={"own": [e.scores[""] for e in results]})
            found = {
                key: {"mean": own["mean"], "ci95": own["ci95"]} for key, own in report.results["own"].items()
            }
            record(path, label, found | {"seconds": spent, "forward_passes": spent / np.median(forward)})


def choosing(given):
    texts = read(given.data, "sst2/dev.tsv", given.texts or 64)[0]
    methods = {name: name for name in all_methods() if name != "beam_search"} | {
        name: name for name in ("decompx:bias=none", GREEDY)
    }
    with tempfile.TemporaryDirectory() as scratch:
        if "mask_lrp" not in recorded(given.output / "choosing.json"):
            treebank = Path(given.data) / "ud_english_ewt/en_ewt-ud-dev.conllu.gz"
            jx.find_heads(jx.load_model(given.model), jx.load_tokenizer(given.model), treebank).save(
                f"{scratch}/mask.json"
            )
            methods["mask_lrp"] = f"mask_lrp:head_mask={scratch}/mask.json"
        measure(given, "choosing", texts, methods, [MAIN])


def sentences(given):
    methods = {name: name for name in ("random", "attcat", "attn_lrp", "iterative_removal", GREEDY)}
    measure(
        given,
        "sentences",
        read(given.data, "sst2/dev.tsv", given.texts or 300)[0],
        methods,
        [MAIN, *OTHERS],
    )


def reviews(given):
    methods = {name: name for name in ("random", "attcat", "attn_lrp", "iterative_removal", GREEDY)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A text past")
        texts = read(given.data, "imdb/test_subset.jsonl.gz", given.texts or 10)[0]
        measure(given, "reviews", texts, methods, [MAIN], max_length=128)


def variants(given):
    """On training sentences, where the defaults were chosen."""
    texts = read(given.data, "sst2/train_sentences.tsv")[0]
    texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))[: given.texts or 100]]
    measure(given, "variants", texts, {name: name for name in VARIANTS}, [MAIN])


JOBS = {job.__name__: job for job in (choosing, sentences, reviews, variants)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument(
        "--data", required=True, help="the folder that holds sst2/, imdb/ and ud_english_ewt/"
    )
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--texts", type=int, help="in place of each job's own number")
    parser.add_argument("--output", type=Path, default=RESULTS, help="a folder")
    given = parser.parse_args(arguments)
    for name in given.jobs:
        JOBS[name](given)


if __name__ == "__main__":
    main()
