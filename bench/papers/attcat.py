"""AttCAT (Qiang et al. 2022): AOPC, log-odds, Kendall's τ and Precision@K."""

import numpy as np

import jaxplain as jx
from bench.papers.data import SQUAD
from bench.papers.experiment import EXAMPLE
from bench.papers.study import run_study

CHECKPOINTS = {  # as the authors' notebooks name them
    "sst2": "textattack/bert-base-uncased-SST-2",
    "qqp": "textattack/bert-base-uncased-QQP",
    "mnli": "textattack/bert-base-uncased-MNLI",
    "amazon": "fabriceyhc/bert-base-uncased-amazon_polarity",
    "yelp": "fabriceyhc/bert-base-uncased-yelp_polarity",
    "imdb": "fabriceyhc/bert-base-uncased-imdb",
    "squad_v1": "csarron/bert-base-uncased-squad-v1",
    "squad_v2": "deepset/bert-base-uncased-squad2",
}
PRINTED = {
    "RawAtt": "raw_attention",
    "Rollout": "attention_rollout",
    "Grads": "attention_gradient",
    "AttGrads": "attention_x_gradient",
    "PartialLRP": "partial_lrp:rectify=false",
    "TransAtt": "transformer_attribution:normalize_rows=false",
    "CAT": "cat:hidden=output",
    "AttCAT": "attcat:hidden=output",
}
# The authors' code has no working Grads, and runs another method where their paper defines AttGrads.
CODED = PRINTED | {
    "AttGrads": "attention_grad_cam",
    "PartialLRP": "partial_lrp",
    "TransAtt": "transformer_attribution",
    "CAT": "cat",
    "AttCAT": "attcat",
}
LEADERS = {"Grads": "attention_gradient", "AttGrads": "attention_x_gradient", "AttCAT": "attcat"}
# From the printed AOPC of the gold class to the preset's, one factor at a time.
STEPS_TO_PRESET = {
    "gold class": "aopc",
    "and no short texts": "aopc:min_length=10",
    "and nine steps": "aopc:preset=mask_lrp,removal=delete,min_length=10",
    "and absolute values": "aopc:preset=attcat",
}
BATCH = 32


def printed(experiment):
    """Tables 1 and 2."""
    metrics = {
        "AOPC": "aopc:include_zero=true",
        "LOdds": "log_odds:include_zero=true",
        "Kendall τ": "class_confidence:on=argsort",
        "τ of the scores": "class_confidence",
    }
    return experiment.evaluate(PRINTED | {"AttCAT as coded": CODED["AttCAT"]}, metrics, "AttCAT")


def coded(experiment):
    metrics = {"AOPC": "aopc", "LOdds": "log_odds", "Kendall τ": "class_confidence"}
    return experiment.evaluate(CODED, {key: f"{own}:preset=attcat" for key, own in metrics.items()}, "AttCAT")


def gold_scores(experiment, hides_special_tokens):
    params, columns = experiment.explainer.params, experiment.columns
    batch = jx.encode(experiment.explainer.tokenizer, columns["texts"])
    batch["key_mask"] = 1 - batch["special_tokens_mask"] * hides_special_tokens
    gold = np.array([params.config.labels.index(label) for label in columns["labels"]])
    scores = {method: [] for method in LEADERS}
    for start in range(0, len(gold), BATCH):
        rows = slice(start, start + BATCH)
        part = {key: own[rows] for key, own in batch.items()}
        for method, own in jx.attribute(params, part, LEADERS, gold[rows]).items():
            scores[method] += list(np.asarray(own))
    return scores


def factors(experiment):
    """Which of the preset's factors moves the ranking. Given scores keep a preset from hiding any key."""
    visible, hidden = (gold_scores(experiment, hides) for hides in (False, True))
    last = {"and hidden keys: the preset": "aopc:preset=attcat", "gold class and hidden keys alone": "aopc"}
    parts = [
        experiment.evaluate(LEADERS, {"predicted class": "aopc"}, "AttCAT"),
        experiment.evaluate([], STEPS_TO_PRESET, "AttCAT", "visible", target="gold", scores=visible),
        experiment.evaluate([], last, "AttCAT", "hidden", target="gold", scores=hidden),
    ]
    results = {
        protocol: {method: part["results"][method][protocol] for method in LEADERS}
        for part in parts
        for protocol in part["higher_is_better"]
    }
    return experiment.about | {"higher_is_better": dict.fromkeys(LEADERS, True), "results": results}


def pictures(experiment):
    """Figures 4 and 5: AttCAT's layers, their sum and their rollout, above the other methods."""
    methods = {"AttCAT": "attcat:per_layer=true", "rollout of the layers": "attcat:rollout=true"}
    others = {name: spec for name, spec in CODED.items() if name not in methods}
    (example,) = experiment.explainer.explain(EXAMPLE, methods | others)
    joined = {"sum": example.scores["AttCAT"].sum(0), "rollout": example.scores["rollout of the layers"]}
    rows = [
        {"layers joined by": how, "largest score": f"{abs(own).max():.1e}"} for how, own in joined.items()
    ]
    return {"rows": rows} | experiment.figures(layers=jx.plot_layers(example))


def answering(experiment):
    """Figure 3. Each method that reads a row of attention reads those of the answer's start and end."""
    ends = experiment.scores({end: f"attcat:explain={end}" for end in ("start", "end")})
    # The authors' notebook for SQuAD v2 does this, and the one for v1 does not.
    sizes = {"AttCAT, absolute": [abs(start) + abs(end) for start, end in zip(*ends.values(), strict=True)]}
    methods = {name: PRINTED[name] for name in ("RawAtt", "Rollout", "AttCAT")}
    methods |= {"AttCAT as coded": "attcat", "RawAtt, all rows": "raw_attention:query=mean"}
    metrics = {f"hits in the top {k}": f"precision_at_k:k={k},normalize=none" for k in (10, 20, 40)}
    return experiment.evaluate(methods, metrics, "AttCAT", scores=sizes)


CLASSIFIED = [name for name in CHECKPOINTS if name not in SQUAD]
EXPERIMENTS = {f"{name}/printed": printed for name in CLASSIFIED}
EXPERIMENTS |= {f"{name}/printed": answering for name in SQUAD}
EXPERIMENTS |= {f"{name}/coded": coded for name in CLASSIFIED}
EXPERIMENTS |= {"sst2/factors": factors, "sst2/pictures": pictures}


def main(arguments=None):
    run_study("attcat", __doc__, EXPERIMENTS, arguments, checkpoints=CHECKPOINTS)


if __name__ == "__main__":
    main()
