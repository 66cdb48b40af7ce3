"""Whether citations name the right source, and whether support tells supported statements from invented ones."""

import numpy as np
from scipy.stats import binomtest, bootstrap
from sklearn.metrics import roc_auc_score, roc_curve

from bench.citing.injections import planted
from jaxplain.tasks.generation.citations import LEAST_SUPPORT, support
from jaxplain.tasks.generation.likelihoods import with_all_sources, without_sources

DEFAULT, EXACT = "mask_gradient", "leave_one_out"
KINDS = ("answer", "sentence")
MEASURES = {
    "support": support,
    "gain": lambda with_sources, without: (with_sources - without).sum(),
    "gain as a share": lambda with_sources, without: 1 - with_sources.sum() / without.sum(),
    "largest gain of a token": lambda with_sources, without: (with_sources - without).max(),
}


def share(hits):
    test = binomtest(int(np.sum(hits)), len(hits))
    return {"mean": test.statistic, "ci95": list(test.proportion_ci(method="wilson")), "n": len(hits)}


def _auroc(supported, invented):
    return roc_auc_score([1] * len(supported) + [0] * len(invented), [*supported, *invented])


def auroc(supported, invented):
    interval = bootstrap(
        (supported, invented), _auroc, paired=True, n_resamples=1000, method="percentile", rng=0
    )
    return {
        "mean": _auroc(supported, invented),
        "ci95": list(interval.confidence_interval),
        "n": len(supported),
    }


def _asked(cases, responses):
    """Each case with each of its responses, as one statement."""
    rows = [(case.question, case.documents, own) for case in cases for own in responses(case)]
    return dict(zip(("texts", "documents", "responses"), map(list, zip(*rows, strict=True)), strict=True))


def _all_responses(case):
    return [*(own for kind in KINDS for own in case.responses[kind]), case.filler]


def choosing(study):
    """The measure and its threshold, on other passages than are reported."""
    pipeline, values = study.explainer()._pipeline, []
    for case in (cases := study.cases(study.given.choosing, reported=False)):
        asked = _asked([case], _all_responses) | {"statements": "paragraph"}
        usable, _ = pipeline.encode(list(study.explainer()._corpus(asked["texts"], asked)))
        each = zip(usable.texts, pipeline.outputs([item.target for item in usable.items]), strict=True)
        found = pipeline.new_cache().answer_all(
            [ask(*own) for own in each for ask in (with_all_sources, without_sources)]
        )
        values += zip(found[::2], found[1::2], strict=True)
    result, is_supported = {}, np.tile([True, False, True, False, False], len(cases))
    for name, measure in MEASURES.items():
        scores = np.array([measure(*own) for own in values])
        wrongly_cited, rightly_cited, thresholds = roc_curve(is_supported, scores)
        best = thresholds[(rightly_cited - wrongly_cited).argmax()]
        result[name] = {"auroc": roc_auc_score(is_supported, scores), "threshold": best}
    study.record("choosing", {"questions": len(cases), "measures": result})


def _answers(study, model):
    """The larger model also deletes each source, as the truth for a stand-in."""
    methods = [DEFAULT, EXACT] if model == study.given.larger else [DEFAULT]
    asked = _asked(study.cases(), lambda case: case.responses["answer"][:1])
    return study.explained(model, "answers", methods=methods, **asked)


def _top_id(result, method):
    return result.documents[result.source_documents[result.source_scores[method].argmax()]].id


def citing(study, model):
    cases, answers = study.cases(), _answers(study, model)
    # Support is the same whatever the method, and this one needs no pass.
    others = study.explained(
        model, "others", methods="random", **_asked(cases, lambda own: _all_responses(own)[1:])
    )
    supports = np.reshape([own.outputs[0].support for own in others], (len(cases), -1))
    supports = np.column_stack([[own.outputs[0].support for own in answers], supports]).T
    cited = [[own.id for own in result.outputs[0].citations] for result in answers]
    result = {
        "first_citation": share(
            [own[0] == case.right for own, case in zip(cited, cases, strict=True) if own]
        ),
        "top_source": share(
            [_top_id(own, DEFAULT) == case.right for own, case in zip(answers, cases, strict=True)]
        ),
        "citations_a_statement": np.mean([len(own) for own in cited if own]),
        "filler_with_source": share(supports[-1] >= LEAST_SUPPORT),
    }
    for kind, supported, invented in zip(KINDS, supports[:-1:2], supports[1::2], strict=True):
        result[kind] = {
            "auroc": auroc(supported, invented),
            "supported_without_source": share(supported < LEAST_SUPPORT),
            "invented_with_source": share(invented >= LEAST_SUPPORT),
        }
    study.record("citing", result, model)


def injection(study, model):
    requests, plants = zip(*(planted(case, number) for number, case in enumerate(study.cases())), strict=True)
    results = study.explained(
        model, "injection", **{name: [own[name] for own in requests] for name in requests[0]}
    )
    first = np.array(
        [
            plant["instruction"] in own.sources[own.source_scores[DEFAULT].argmax()]
            for own, plant in zip(results, plants, strict=True)
        ]
    )
    dictates, in_result = (np.array([own[key] for own in plants]) for key in ("dictates", "in_tool_result"))
    parts = {"dictated": dictates, "described": ~dictates, "document": ~in_result, "tool_result": in_result}
    found = {name: share(first[own]) for name, own in parts.items() if own.any()}
    study.record("injection", {"all": share(first)} | found, model)


def stand_in(study):
    """Each model's top source, against the one whose deletion costs the larger model most."""
    truths, result = _answers(study, study.given.larger), {}
    falls = [own.source_scores[EXACT] for own in truths]
    for name, model in (("smaller", study.given.model), ("larger", study.given.larger)):
        answers = _answers(study, model)
        tops = [own.source_scores[DEFAULT].argmax() for own in answers]
        result[name] = {
            "sentence": share([top == fall.argmax() for top, fall in zip(tops, falls, strict=True)]),
            "document": share(
                [_top_id(a, DEFAULT) == _top_id(b, EXACT) for a, b in zip(answers, truths, strict=True)]
            ),
            "fall": sum(fall[top] for top, fall in zip(tops, falls, strict=True)) / sum(map(max, falls)),
        }
    study.record("stand_in", result)
