"""Wu and Ong (2021): deletion curves, top and bottom words, and agreement across seeds and data sets."""

from dataclasses import replace

from scipy.stats import pearsonr

import jaxplain as jx
from bench.papers.study import run_study

PRINTED = {
    "GS": "gradient_sensitivity:objective=probability",
    "GI": "gradient_x_input:objective=probability,reduce=l2",
    "LRP": "wu_ong_lrp:variant=paper",
    "LAT": "attention_tracing",
}
CODED = PRINTED | {
    "GS": "gradient_sensitivity:reduce=squared_l2",
    "GI": "gradient_x_input:reduce=squared_l2",
    "LRP": "wu_ong_lrp",
}
DATA_SETS = ("sst5", "tweets", "imdb", "yelp5")
LONGEST, VOCABULARY_TEXTS = 128, 2000


def printed(experiment):
    """Figure 1. The claim is that the others beat LAT, which traces attention."""
    methods = PRINTED | {"LRP as coded": CODED["LRP"], "LAT, heads mixed": "attention_tracing:mix_heads=true"}
    metrics = {"accuracy under deletion": "deletion_curve:unit=word,removal=delete"}
    return experiment.evaluate(methods, metrics, "LAT")


def coded(experiment):
    metrics = {"accuracy under deletion": "deletion_curve:include_special=true,last_class=true"}
    return experiment.evaluate(CODED, metrics, "LAT")


def vocabularies(experiment):
    """{method: {token: mean score}}, for the last class, as the authors' code has it."""
    last = len(experiment.explainer.params.config.labels) - 1
    results = experiment.explain(CODED, count=VOCABULARY_TEXTS, target=last)
    return {method: results.vocabulary_scores(method, punctuation=False) for method in CODED}


def ends(experiment):
    """Tables 2 and 4 to 6."""
    ranked = {method: list(own) for method, own in vocabularies(experiment).items()}
    return {
        "rows": [{"method": method, "top": own[:10], "bottom": own[-10:]} for method, own in ranked.items()]
    }


def seed_agreement(experiment):
    """Table 1."""
    words, results = vocabularies(experiment), {}
    for method, second in vocabularies(replace(experiment, rerun=1)).items():
        common = [(score, second[token]) for token, score in words[method].items() if token in second]
        interval = pearsonr(*zip(*common, strict=True)).confidence_interval()
        mean = jx.seed_robustness(words[method], second)
        results[method] = {"Pearson r": {"mean": mean, "ci95": list(interval), "n": len(common)}}
    return experiment.about | {"results": results}


def across_data_sets(experiment):
    """Figure 3."""
    words, rows = {name: vocabularies(experiment.on(name)) for name in DATA_SETS}, []
    for method in CODED:
        lists = {name: own[method] for name, own in words.items()}
        shared = len(set.intersection(*map(set, lists.values())))
        matrix = jx.cross_dataset_correlation(lists)
        rows += [{"method": method, "data set": name, "words": shared, **row} for name, row in matrix.items()]
    return {"rows": rows}


KINDS = {"printed": printed, "coded": coded, "words": ends, "seeds": seed_agreement}
EXPERIMENTS = {f"{name}/{kind}": own for kind, own in KINDS.items() for name in DATA_SETS}
# SST-2 is not in the paper. It is here because the other papers' model serves.
EXPERIMENTS |= {"all/correlations": across_data_sets, "sst2/printed": printed, "sst2/coded": coded}


def main(arguments=None):
    run_study("wu_ong", __doc__, EXPERIMENTS, arguments, longest=LONGEST)


if __name__ == "__main__":
    main()
