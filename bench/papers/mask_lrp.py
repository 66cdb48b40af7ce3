"""Mask-LRP (Song et al. 2024): AOPC, log-odds, Precision@20, and ablations of the head mask."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxplain as jx
from bench.papers.data import SQUAD
from bench.papers.study import TEXTATTACK_SST2, Study, right_and_wrong

BASELINES = {
    "RawAtt": "raw_attention",
    "Rollout": "attention_rollout",
    "LRP": "full_lrp",
    "PartialLRP": "partial_lrp",
    "GAE": "transformer_attribution",
    "CAM": "attention_cam",
    "GradCAM": "attention_grad_cam",
    "AttCAT": "attcat",
    "ALTI": "alti",
}
READING_BASELINES = {
    "Rollout": "attention_rollout:query=mean",
    "RawAtt": "raw_attention:query=mean",
    "AttCAT": "attcat",
}
SKIPS = {"qqp": ",skip_class=0,min_probability=0.3", "mnli": ",min_probability=0.34"}
RATES = np.arange(11) / 10
TREEBANK = "ud_english_ewt/en_ewt-ud-dev.conllu.gz"


def with_mask(mask):
    return "mask_lrp", {"head_mask": mask}


def heads_of(study, name, explainer):
    """Counted on a treebank's gold parses; or, without a data folder, on spaCy's parses of SST-2."""
    path, folder = (
        study.given.work / f"{Path(explainer.params.config.name).name}-heads.json",
        study.given.data,
    )
    if not path.exists():
        corpus = folder / TREEBANK if folder else study.training_texts("sst2")["texts"]
        jx.find_heads(explainer.params, explainer.tokenizer, corpus).save(path)
    mask = jx.load_head_mask(path)
    study.save_figure(f"{name}/heads", jx.plot_heads(mask))
    return mask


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


def plot_corruption(results):
    figure = Figure(figsize=(8, 3), layout="constrained")
    rows = [results["Mask-LRP"], *(results[f"corrupted at {rate}"] for rate in RATES[1:])]
    for axes, metric in zip(figure.subplots(1, 2), rows[0], strict=True):
        axes.plot(RATES, np.array([row[metric]["mean"] for row in rows], float), marker="o")
        axes.fill_between(RATES, *np.array([row[metric]["ci95"] for row in rows], float).T, alpha=0.2)
        axes.set(xlabel="share of masked heads let back in", ylabel=metric)
    return figure


def classification(study, name):
    explainer, seed = study.classifier(name), study.given.seed
    mask = heads_of(study, name, explainer)
    options = f"preset=mask_lrp{SKIPS.get(name, '')}"
    metrics = {"AOPC": f"aopc:{options}", "LOdds": f"log_odds:{options}"}
    ours = {"Mask-LRP": with_mask(mask)}
    randoms = {f"random mask {draw}": with_mask(mask.random(seed + draw)) for draw in range(1, 6)}
    columns = study.headline_texts(name)
    study.evaluate(name, explainer, columns, BASELINES | randoms | ours, metrics, compare_to="Mask-LRP")
    if name == "imdb":  # where our model is weak, and the preset skips none of its mistakes
        leaders = {label: BASELINES[label] for label in ("GAE", "CAM", "AttCAT")} | ours
        for part, texts in right_and_wrong(name, explainer, columns).items():
            study.evaluate(f"{name}/{part}", explainer, texts, leaders, metrics, compare_to="Mask-LRP")
    if name == "sst2":
        ablated = {f"{kind} only": with_mask(mask.only(kind)) for kind in ("positional", "syntactic")}
        ablated |= {f"corrupted at {rate}": with_mask(mask.corrupted(rate, seed)) for rate in RATES[1:]}
        step = study.evaluate(
            "sst2/ablations", explainer, study.texts(name), ours | ablated, metrics, compare_to="Mask-LRP"
        )
        study.save_figure("sst2/corruption", plot_corruption(step["results"]))
        study.save_figure("offsets", plot_offsets(mask))


def answering(study, name):
    for kind in ("distilbert", "gpt2", "roberta"):
        explainer = study.reader(kind)
        methods = READING_BASELINES | {"Mask-LRP": with_mask(heads_of(study, kind, explainer))}
        metrics = {"Precision@20": "precision_at_k"}
        study.evaluate(
            f"{name}/{kind}", explainer, study.texts(name), methods, metrics, compare_to="Mask-LRP"
        )


def main(arguments=None):
    sets = ["sst2", "imdb", "yelp", "mnli", "qqp", *SQUAD]
    study = Study("mask_lrp", __doc__, sets, arguments, checkpoints={"sst2": TEXTATTACK_SST2})
    for name in study.sets:
        (answering if name in SQUAD else classification)(study, name)


if __name__ == "__main__":
    main()
