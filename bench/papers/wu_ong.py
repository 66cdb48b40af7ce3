"""Wu and Ong (2021): deletion curves, top and bottom words, and agreement across seeds and data sets."""

from functools import partial

from scipy.stats import pearsonr

import jaxplain as jx
from bench.papers.study import Study, about, in_model_order

METHODS = {
    "GS": "gradient_sensitivity:reduce=squared_l2",
    "GI": "gradient_x_input:reduce=squared_l2",
    "LRP": "wu_ong_lrp",
    "LAT": "attention_tracing",
}
DELETION = {"accuracy under deletion": "deletion_curve:include_special=true,last_class=true"}
LONGEST = 128
VOCABULARY_TEXTS = 1000  # fewer would leave few words that are seen five times


def vocabularies(study, name, explainer):
    """{method: {token: mean score}}, for the last class, as the authors' code has it."""
    model = explainer.params.config
    texts = study.texts(name, VOCABULARY_TEXTS)["texts"]
    saved = study.given.work / "runs" / f"words-{model.name.rpartition('/')[2]}-{name}-{len(texts)}"
    results = explainer.explain(texts, METHODS, target=len(model.labels) - 1, checkpoint=saved, resume=True)
    return {method: results.vocabulary_scores(method, punctuation=False) for method in METHODS}


def ends(words):
    return {
        "rows": [
            {"method": method, "top": list(own)[:10], "bottom": list(own)[-10:]}
            for method, own in words.items()
        ]
    }


def seed_agreement(study, name, words):
    other = study.classifier(name, LONGEST, rerun=1)
    results = {}
    for method, second in vocabularies(study, name, other).items():
        common = [(score, second[token]) for token, score in words[method].items() if token in second]
        interval = pearsonr(*zip(*common, strict=True)).confidence_interval()
        mean = jx.seed_robustness(words[method], second)
        results[method] = {"Pearson r": {"mean": mean, "ci95": list(interval), "n": len(common)}}
    return about(other, in_model_order(name, other, study.texts(name))) | {"results": results}


def across_data_sets(study, words):
    rows = []
    for method in METHODS:
        lists = {name: own[method] for name, own in words.items()}
        matrix = jx.cross_dataset_correlation(lists)
        study.save_figure(f"correlations/{method}", jx.plot_correlations(matrix))
        shared = len(set.intersection(*map(set, lists.values())))
        rows += [{"method": method, "data set": name, "words": shared, **row} for name, row in matrix.items()]
    return {"rows": rows}


def main(arguments=None):
    study, words = Study("wu_ong", __doc__, ["sst5", "tweets", "imdb", "yelp", "yelp5"], arguments), {}
    # The paper has five-star Yelp, which is only on the Hub.
    unwanted = None if study.given.sets else "yelp5" if study.given.data else "yelp"
    for name in (name for name in study.sets if name != unwanted):
        explainer = study.classifier(name, LONGEST)
        study.evaluate(name, explainer, study.texts(name), METHODS, DELETION, compare_to="random")
        words[name] = vocabularies(study, name, explainer)
        study.step(f"{name}/words", partial(ends, words[name]))
        study.step(f"{name}/seeds", partial(seed_agreement, study, name, words[name]))
    if len(words) > 1:
        study.step(f"{'+'.join(words)}/correlations", partial(across_data_sets, study, words))


if __name__ == "__main__":
    main()
