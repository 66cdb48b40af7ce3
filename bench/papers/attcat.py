"""AttCAT (Qiang et al. 2022): AOPC, log-odds, Kendall's τ and Precision@20."""

import jaxplain as jx
from bench.papers.data import SQUAD
from bench.papers.study import TEXTATTACK_SST2, Study

METHODS = {
    "RawAtt": "raw_attention",
    "Rollout": "attention_rollout",
    "Grads": "attention_gradient",
    "AttGrads": "attention_x_gradient",
    "PartialLRP": "partial_lrp",
    "TransAtt": "transformer_attribution",
    "CAT": "cat",
    "AttCAT": "attcat",
}
# The authors' code takes each block's input, and their paper its output.
FORMULAS = {"AttCAT": "attcat", "AttCAT as printed": "attcat:hidden=output"}
# Their code runs another method where their paper defines AttGrads.
ATTGRADS = {"AttGrads": METHODS["AttGrads"], "AttGrads as coded": "attention_grad_cam"}
METRICS = {"AOPC": "aopc", "LOdds": "log_odds", "Kendall τ": "class_confidence"}
READER_OF = {"squad_v1": "distilbert", "squad_v2": "roberta"}


def classification(study, name):
    explainer, columns = study.classifier(name), study.headline_texts(name)
    presets = {label: f"{metric}:preset=attcat" for label, metric in METRICS.items()}
    study.evaluate(name, explainer, columns, METHODS, presets, compare_to="AttCAT")
    if name == "sst2":
        variants = FORMULAS | ATTGRADS
        study.evaluate("sst2/formula", explainer, study.texts(name), variants, presets, compare_to="AttCAT")
        (example,) = explainer.explain(
            "The plot is thin, but the cast is wonderful.", ["attcat:per_layer=true", "attention_rollout"]
        )
        study.save_figure("sst2/layers", jx.plot_layers(example))
    if name in ("sst2", "mnli"):
        study.evaluate(f"{name}/default", explainer, columns, METHODS, METRICS, compare_to="AttCAT")


def answering(study, name):
    metrics = {"hits in the top 20": "precision_at_k:preset=attcat"}
    explainer, columns = study.reader(READER_OF[name]), study.texts(name)
    study.evaluate(name, explainer, columns, METHODS, metrics, compare_to="AttCAT")
    study.evaluate(f"{name}/formula", explainer, columns, FORMULAS, metrics, compare_to="AttCAT")


def main(arguments=None):
    sets = ["sst2", "qqp", "mnli", "amazon", "yelp", "imdb", *SQUAD]
    study = Study("attcat", __doc__, sets, arguments, checkpoints={"sst2": TEXTATTACK_SST2})
    for name in study.sets:
        (answering if name in SQUAD else classification)(study, name)


if __name__ == "__main__":
    main()
