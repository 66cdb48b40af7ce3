"""Faithfulness of every method, and iterative_removal against greedy search.

Scores are kept in --cache a block of texts at a time, so a stopped run goes on where it was.
"""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.common import DEFAULT_MODEL, RESULTS, machine, read, record, recorded
from jaxplain.methods.scoring.registry import all_methods

GREEDY = "beam_search:width=1,unit=token"
MAIN = "aopc:removal=mask"
OTHERS = ["aopc:removal=delete", "aopc:removal=pad", "aopc:removal=hide", "sufficiency"]
RIVALS = ("attcat", "attn_lrp", "iterative_lrp", "iterative_removal")
ONE_PASS = ("gradsam", "attcat", "attn_lrp", "cp_lrp", "transformer_attribution")
SENTENCES_A_BLOCK = 60
CHEAPER = {"shapley_sampling": "shapley_sampling:samples=5", "beam_search": GREEDY}  # than their defaults
UNDER_RULES = [
    *(f"gradient_x_input:rules={rules}" for rules in ("gim", "libra")),
    *(f"{name}:rules=cp" for name in ("cat", "attcat", "gradsam", "mask_gradient")),
]
VARIANTS = [
    *(
        f"iterative_removal:base={base},tries=1"
        for base in ("gradsam:variant=att_x_att_grad", "attcat", "decompx:bias=none", "attn_lrp")
    ),
    "iterative_removal:base=attn_lrp,tries=1,rounds=20",
    "iterative_removal:base=attn_lrp",
]


class Study:
    def __init__(self, given, texts, block, **settings):
        self.given, self.texts = given, texts
        self.blocks = [texts[first : first + block] for first in range(0, len(texts), block)]
        self.explainer = jx.Explainer(given.model, dtype=given.dtype, **settings)
        self.about = {"model": Path(given.model).name, "dtype": given.dtype, **settings}

    def _block(self, texts, method):
        name = hashlib.sha256(json.dumps([self.about, texts, method]).encode()).hexdigest()[:24]
        path = self.given.cache / f"{name}.json"
        if not path.exists():
            scores = [own.scores[""].tolist() for own in self.explainer.explain(texts, {"": method})]
            path.with_suffix(".part").write_text(json.dumps(scores))
            path.with_suffix(".part").replace(path)
        return json.loads(path.read_text())

    def explain(self, method):
        return [scores for texts in self.blocks for scores in self._block(texts, method)]

    def measure(self, name, methods, metrics=(MAIN,)):
        """`methods` holds names, or maps a label to a method."""
        methods = methods if isinstance(methods, dict) else {method: method for method in methods}
        earlier = recorded(self.given.output)[name] if self.given.add else {"methods": {}}
        found = {
            label: self.explain(own) for label, own in methods.items() if label not in earlier["methods"]
        }
        report = self.explainer.evaluate(self.texts, (), metrics, scores=found)
        rows = {
            label: {key: {"mean": own["mean"], "ci95": own["ci95"]} for key, own in results.items()}
            for label, results in report.results.items()
        }
        about = self.about | {"texts": len(self.texts), "machine": machine()}
        record(self.given.output, name, about | {"methods": rows | earlier["methods"]})


def choosing(given):
    study = Study(given, read(given.data, "sst2/dev.tsv", given.texts or 60)[0], SENTENCES_A_BLOCK)
    mask = given.cache / f"{study.about['model']}-heads.json"
    if not (mask.exists() or given.add):
        treebank = Path(given.data) / "ud_english_ewt/en_ewt-ud-dev.conllu.gz"
        jx.find_heads(study.explainer.params, study.explainer.tokenizer, treebank).save(mask)
    names = [name for name, own in all_methods().items() if not own.splits_similarity]
    methods = {
        name: name for name in [*names, "decompx:bias=none", *UNDER_RULES] if name not in ("random", "at2")
    }
    methods |= {"mask_lrp": f"mask_lrp:head_mask={mask}"}
    for name, cheaper in CHEAPER.items():
        del methods[name]
        methods[cheaper] = cheaper
    study.measure("choosing", methods)


def sentences(given):
    texts = read(given.data, "sst2/dev.tsv", given.texts or 300)[0]
    Study(given, texts, SENTENCES_A_BLOCK).measure("sentences", ["attcat", "iterative_removal", GREEDY])


def other_tests(given):
    """Those that iterative_removal and the search did not adapt to."""
    texts = read(given.data, "sst2/dev.tsv", given.texts or 60)[0]
    Study(given, texts, SENTENCES_A_BLOCK).measure("other_tests", [*RIVALS, GREEDY], OTHERS)


def variants(given):
    """On training sentences, where the defaults were chosen."""
    texts = read(given.data, "sst2/train_sentences.tsv")[0]
    texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))[: given.texts or 100]]
    Study(given, texts, len(texts)).measure("variants", VARIANTS)


def modernbert(given):
    """With --model naming ModernBERT-base, fine-tuned on SST-2."""
    texts = read(given.data, "sst2/dev.tsv", given.texts or 60)[0]
    Study(given, texts, SENTENCES_A_BLOCK).measure("modernbert", [*ONE_PASS, "attcat:hidden=input"])


JOBS = {job.__name__: job for job in (choosing, sentences, other_tests, variants, modernbert)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--data", required=True, help="the folder that holds sst2/ and ud_english_ewt/")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--texts", type=int, help="in place of each job's own number")
    parser.add_argument("--add", action="store_true", help="measure only the methods that --output lacks")
    parser.add_argument("--cache", type=Path, default=Path("build/faithfulness"))
    parser.add_argument("--output", type=Path, default=RESULTS / "faithfulness.json")
    given = parser.parse_args(arguments)
    given.cache.mkdir(parents=True, exist_ok=True)
    for name in given.jobs:
        JOBS[name](given)


if __name__ == "__main__":
    main()
