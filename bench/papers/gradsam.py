"""Grad-SAM (Barkan et al. 2021): keeping and masking the top words."""

from functools import partial
from math import ceil

import jax
import numpy as np

import jaxplain as jx
from bench.papers.data import DATA_SETS
from bench.papers.study import run_study

METHODS = {
    "[CLS] Att": "cls_attention",
    "Att": "gradsam:variant=att",
    "Att-Grad": "gradsam:variant=att_grad",
    "Att-Grad-R": "gradsam:variant=att_grad_r",
    "Att×Att-Grad": "gradsam:variant=att_x_att_grad",
    "Grad-SAM": "gradsam",
    "Grad-SAM, by rows": "gradsam:axis=query",
}
GRADIENT = {"Gradient": "fresh_gradient"}  # of the predicted class's probability, whatever the target
EXAMPLES = 6


def printed_target(experiment):
    """A binary model has one logit, whatever the text's class. Of two logits, that is their difference."""
    classes = len(experiment.explainer.params.config.labels)
    return {1: 0, 2: jx.contrast(1, 0)}.get(classes, "gold")


def rationales(experiment, unit="word", target=None):
    """Tables 1 and 2."""
    share = 0.3 if experiment.data_set == "imdb" else 0.2
    metrics = {
        "keep top k, F1": f"keep_top_k_f1:k={share},unit={unit}",
        "accuracy drop": f"accuracy_drop:unit={unit}",
        "intact F1": "keep_top_k_f1:k=1",
    }
    target = target or printed_target(experiment)
    return experiment.evaluate(
        METHODS, metrics, "Grad-SAM", target=target, scores=experiment.scores(GRADIENT)
    )


def examples(experiment):
    """Table 3: the prediction when only the top fifth of the words is kept."""
    explainer, texts = experiment.explainer, experiment.columns["texts"][:EXAMPLES]
    labels, methods = (
        experiment.columns["labels"][:EXAMPLES],
        {own: METHODS[own] for own in ("Grad-SAM", "[CLS] Att")},
    )
    results = explainer.explain(texts, methods, labels=labels, target=printed_target(experiment))
    batch, rows = jx.encode(explainer.tokenizer, texts), [{"gold": own} for own in labels]
    for method in methods:
        ids = batch["input_ids"].copy()
        for number, (row, result) in enumerate(zip(rows, results, strict=True)):
            order = np.argsort(-result.word_scores[method], stable=True)
            kept = np.sort(order[: ceil(len(order) / 5)])
            words = batch["word_ids"][number]
            ids[number, (words >= 0) & ~np.isin(words, kept)] = explainer.tokenizer.mask_token_id
            row[f"{method} keeps"] = [result.words[word] for word in kept]
        logits = jx.logits(explainer.params, batch | {"input_ids": ids})
        if logits.shape[-1] == 1:
            logits = np.pad(logits, ((0, 0), (1, 0)))
        for row, own in zip(rows, np.asarray(jax.nn.softmax(logits)), strict=True):
            row[f"{method} predicts"] = (
                f"{DATA_SETS[experiment.data_set].classes[own.argmax()]} ({own.max():.2f})"
            )
    return {"rows": rows}


EXPERIMENTS = {f"{name}/printed": rationales for name in ("sst2", "ag_news", "imdb", "multirc")} | {
    "sst2/tokens": partial(rationales, unit="token"),
    "sst2/gold": partial(rationales, target="gold"),
    "sst2/examples": examples,
    "ag_news/examples": examples,
}


def main(arguments=None):
    run_study("gradsam", __doc__, EXPERIMENTS, arguments)


if __name__ == "__main__":
    main()
