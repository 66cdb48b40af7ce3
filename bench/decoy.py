"""Plant a word that gives SST-2's label away, find it with explanations, and train it out with a penalty."""

import argparse
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.common import RESULTS, machine, read, record, recorded

DECOYS = ("copper", "maple")  # for negative and for positive
METHODS = ["gradsam", "attcat", "random"]


def with_decoys(texts, classes, share=1.0, seed=0):
    """A class's decoy at a random place, in this share of the texts."""
    generator, changed = np.random.default_rng(seed), []
    for text, own in zip(texts, classes, strict=True):
        words = text.split()
        if generator.random() < share:
            words.insert(generator.integers(len(words) + 1), DECOYS[own])
        changed.append(" ".join(words))
    return changed


def examine(explainer, texts, labels):
    def accuracy(texts):
        return np.mean(np.array([result.target for result in explainer.explain(texts, "random")]) == labels)

    flipped = with_decoys(texts, 1 - np.array(labels), seed=1)
    results = explainer.explain(flipped[:200], METHODS)
    on_top = {m: np.mean([e.words[e.word_scores[m].argmax()] in DECOYS for e in results]) for m in METHODS}
    return {"clean": accuracy(texts), "flipped": accuracy(flipped), "decoy_is_top_word": on_top}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds sst2/")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--texts", type=int, default=1500, help="to train on")
    parser.add_argument("--share", type=float, default=0.5, help="of them that get a decoy")
    parser.add_argument("--method", default="gradsam")
    parser.add_argument("--weight", type=float, default=10)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=RESULTS / "decoy.json", help="runs already in it are kept"
    )
    given = parser.parse_args(arguments)

    texts, labels = read(given.data, "sst2/train_sentences.tsv")
    chosen = np.random.default_rng(given.seed).permutation(len(texts))[: given.texts]
    texts, labels = [texts[row] for row in chosen], [labels[row] for row in chosen]
    planted, tokenizer = with_decoys(texts, labels, given.share), jx.load_tokenizer(given.model)
    ids = tokenizer(" " + " ".join(DECOYS), add_special_tokens=False)["input_ids"]
    penalty = jx.Penalty(jx.avoid_tokens(ids), given.method, given.weight)
    shared = {
        "model": Path(given.model).name,
        "texts": len(texts),
        "share": given.share,
        "dtype": given.dtype,
        "seed": given.seed,
    }
    for name, own, term in [
        ("no decoy", texts, None),
        ("decoy", planted, None),
        ("decoy and penalty", planted, penalty),
    ]:
        settings = shared | ({"method": given.method, "weight": given.weight} if term else {})
        if recorded(given.output).get(name, {}).get("settings") != settings:
            params = jx.finetune(
                given.model,
                own,
                labels,
                epochs=1,
                learning_rate=5e-5,
                dtype=given.dtype,
                penalty=term,
                seed=given.seed,
            )
            result = examine(jx.Explainer(params, tokenizer), *read(given.data, "sst2/dev.tsv"))
            record(given.output, name, result | {"settings": settings, "machine": machine()})


if __name__ == "__main__":
    main()
