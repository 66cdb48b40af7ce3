"""Mask-LRP (Song et al. 2024): AOPC, log-odds, Precision@20, and ablations of the head mask."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxplain as jx
from bench.papers.data import SQUAD, answerable_questions
from bench.papers.experiment import EXAMPLE
from bench.papers.study import run_study

CHECKPOINTS = {  # as the authors' code names them
    "sst2": "textattack/bert-base-uncased-SST-2",
    "imdb": "textattack/bert-base-uncased-imdb",
    "yelp": "fabriceyhc/bert-base-uncased-yelp_polarity",
    "mnli": "textattack/bert-base-uncased-MNLI",
    "qqp": "modeltc/bert-base-uncased-qqp",
    "squad_v1/bert": "csarron/bert-base-uncased-squad-v1",
    "squad_v1/gpt2": "anas-awadalla/gpt2-span-head-finetuned-squad",
    "squad_v1/roberta": "thatdramebaazguy/roberta-base-squad",
    "squad_v2/bert": "ericRosello/bert-base-uncased-finetuned-squad-frozen-v2",
    "squad_v2/gpt2": "anas-awadalla/gpt2-span-head-finetuned-squad",
    "squad_v2/roberta": "21iridescent/roberta-base-finetuned-squad2-lwt",
}
# From their run_cls.sh, at commit 0729ff6. Elsewhere the paper's margin of 0.1 sets them.
THRESHOLDS = {"sst2": {"nsubj": 0.46, "obj": 0.43, "amod": 0.76, "advmod": 0.72}}
COUNTED_TEXTS = 2000
BASELINES = {
    "RawAtt": "raw_attention",
    "Rollout": "attention_rollout",
    "LRP": "full_lrp",
    "PartialLRP": "partial_lrp",
    "GAE": "transformer_attribution",  # what their code runs under that name
    "GAE as cited": "generic_attention",
    "CAM": "attention_cam",
    "GradCAM": "attention_grad_cam",
    "AttCAT": "attcat",
    "ALTI": "alti",
}
VARIANTS = {"printed": {"variant": "paper", "normalize_rows": False}, "coded": {"variant": "code"}}
SKIPS = {"qqp": ",skip_class=0,min_probability=0.3", "mnli": ",min_probability=0.34"}
METRICS = {"AOPC": "aopc", "LOdds": "log_odds"}
RANDOM_MASKS, RATES = 3, np.arange(1, 11) / 10


def with_mask(mask, variant):
    return "mask_lrp", {"head_mask": mask, **VARIANTS[variant]}


def counted_texts(experiment):
    """The task's own, which spaCy parses: for a reader, its questions."""
    name = experiment.data_set
    columns = (
        answerable_questions(name, experiment.given.data) if name in SQUAD else experiment.training_columns
    )
    return columns["texts"][:COUNTED_TEXTS]


def heads_of(experiment):
    params, name = experiment.explainer.params, experiment.data_set
    path = experiment.given.work / f"{Path(params.config.name).name}-{name}-heads.json"
    if not path.exists():
        settings = {"include_self": False, "thresholds": THRESHOLDS.get(name)}
        jx.find_heads(params, experiment.explainer.tokenizer, counted_texts(experiment), **settings).save(
            path
        )
    return jx.load_head_mask(path)


def both_variants(experiment):
    mask = heads_of(experiment)
    return {"Mask-LRP": with_mask(mask, "printed"), "Mask-LRP as coded": with_mask(mask, "coded")}


def printed(experiment):
    """Tables 1 and 4, for the predicted class, as Appendix D has it."""
    return experiment.evaluate(BASELINES | both_variants(experiment), METRICS, "Mask-LRP")


def coded(experiment):
    options = f"preset=mask_lrp{SKIPS.get(experiment.data_set, '')}"
    methods = BASELINES | {"Mask-LRP": with_mask(heads_of(experiment), "coded")}
    return experiment.evaluate(methods, {key: f"{own}:{options}" for key, own in METRICS.items()}, "Mask-LRP")


def in_both_variants(experiment, masks):
    """The AOPC of each mask, tested against the first."""
    found = {
        variant: experiment.evaluate(
            [],
            {"AOPC": "aopc"},
            next(iter(masks)),
            variant,
            scores=experiment.scores({name: with_mask(own, variant) for name, own in masks.items()}, variant),
        )["results"]
        for variant in VARIANTS
    }
    results = {name: {f"AOPC, {own}": found[own][name]["AOPC"] for own in VARIANTS} for name in masks}
    return experiment.about | {
        "higher_is_better": {f"AOPC, {own}": True for own in VARIANTS},
        "results": results,
    }


def controls(experiment):
    """Whether it matters which heads are kept."""
    mask, seed = heads_of(experiment), experiment.given.seed
    kept, generator = np.asarray(mask), np.random.default_rng(seed)
    masks = {"real": mask, "empty": np.zeros_like(kept), "full": np.ones_like(kept)}
    draws = range(1, RANDOM_MASKS + 1)
    masks |= {f"random {draw}": mask.random(seed + draw) for draw in draws}
    masks |= {f"random within blocks {draw}": generator.permuted(kept, axis=1) for draw in draws}
    return in_both_variants(experiment, masks)


def ablations(experiment):
    """Table 3 and Figure 4."""
    mask, seed = heads_of(experiment), experiment.given.seed
    masks = {"real": mask} | {f"{kind} only": mask.only(kind) for kind in ("positional", "syntactic")}
    for draw in range(1, RANDOM_MASKS + 1):
        masks |= {f"corrupted at {rate}, draw {draw}": mask.corrupted(rate, seed + draw) for rate in RATES}
    return in_both_variants(experiment, masks)


def plot_offsets(mask):
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    relations = mask.statistics["relations"]
    for axes, (name, own) in zip(
        figure.subplots(1, len(relations), sharey=True), relations.items(), strict=True
    ):
        counts = [own["distances"].get(str(distance), 0) for distance in range(-10, 11)]
        axes.bar(range(-10, 11), np.array(counts) / max(own["dependents"], 1))
        axes.set(title=name, xlabel="words from dependent to head")
    figure.supylabel("share of dependents")
    return figure


def pictures(experiment):
    """Figures 1 and 5, and one of the kind of 6 to 13."""
    mask = heads_of(experiment)
    methods = {"Mask-LRP": with_mask(mask, "printed"), "GAE": BASELINES["GAE"]}
    (example,) = experiment.explainer.explain(EXAMPLE, methods)
    kept = np.asarray(mask).sum(1)
    counts = {"heads kept": int(kept.sum()), "blocks without any": int((kept == 0).sum())}
    difference = jx.plot_difference(example, *methods)
    figures = experiment.figures(heads=jx.plot_heads(mask), offsets=plot_offsets(mask), difference=difference)
    return {"rows": [counts]} | figures


def answering(experiment):
    """Table 2. Each method that reads a row of attention reads those of the answer's start and end."""
    methods = {name: BASELINES[name] for name in ("Rollout", "RawAtt", "AttCAT", "GAE")}
    methods |= {"RawAtt, all rows": "raw_attention:query=mean"} | both_variants(experiment)
    return experiment.evaluate(methods, {"Precision@20": "precision_at_k"}, "Mask-LRP")


CLASSIFIED = [name for name in CHECKPOINTS if "/" not in name]
EXPERIMENTS = {f"{name}/printed": printed for name in CLASSIFIED}
EXPERIMENTS |= {name: answering for name in CHECKPOINTS if "/" in name}
EXPERIMENTS |= {f"{name}/coded": coded for name in CLASSIFIED}
EXPERIMENTS |= {f"{name}/masks": controls for name in CLASSIFIED}
EXPERIMENTS |= {f"{name}/ablations": ablations for name in ("sst2", "qqp")}
EXPERIMENTS |= {f"{name}/pictures": pictures for name in CLASSIFIED}


def main(arguments=None):
    run_study("mask_lrp", __doc__, EXPERIMENTS, arguments, checkpoints=CHECKPOINTS)


if __name__ == "__main__":
    main()
