"""Who is better in a report, from made-up values."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import jaxplain as jx
from jaxplain.explainer.reporting import build_report
from jaxplain.metrics.registry import read_metrics
from jaxplain.metrics.statistics import paired_test
from jaxplain.results.files.report_wording import describe_report
from tests.families import model


def report_of(values, compare_to=None):
    metrics = read_metrics("top_k_drop", model().config)
    evaluator = SimpleNamespace(methods={}, metrics=metrics, seed=0, groups=[], reads_logit=False)
    observed = [
        {
            "notes": [],
            "seconds": {},
            "statistics": {name: {"top_k_drop": [[own[text]]]} for name, own in values.items()},
        }
        for text in range(len(values["random"]))
    ]
    record, _ = build_report(observed, evaluator, [name for name in values if name != "random"], compare_to)
    return jx.Report(**vars(record))


def test_the_corrected_p_decides(tmp_path):
    # Seven texts that all point one way have p = 2 / 2^7, which passes alone and not as one of four.
    floor = np.zeros(7)
    assert (
        report_of({"up": floor + 1, "random": floor}).results["up"]["top_k_drop"]["against"]["better"] == "up"
    )
    report = report_of({"up": floor + 1, "down": floor - 1, "a": floor, "b": floor, "random": floor})
    for name in ("up", "down"):
        test = report.results[name]["top_k_drop"]["against"]
        assert [test[key] for key in ("p_value", "p_holm", "better", "significant")] == [
            1 / 64,
            4 / 64,
            None,
            False,
        ]
    wording = describe_report(report)
    assert [row.cells[0].against for row in wording.rows[:2]] == ["p = 0.016, corrected 0.062"] * 2
    assert all("cannot be told from random" in line for line in wording.sections["Against the reference"])
    report.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["format"] == 2
    assert describe_report(jx.load_results(tmp_path / "report.json")) == wording


@pytest.mark.slow
def test_a_clear_lead_passes_among_any_number_of_tests():
    floor = np.random.default_rng(0).normal(size=16)
    report = report_of({f"m{number}": floor + 1 for number in range(60)} | {"random": floor})
    tests = [report.results[f"m{number}"]["top_k_drop"]["against"] for number in range(60)]
    assert all(test["significant"] for test in tests)
    assert tests[0]["p_holm"] == pytest.approx(60 * 2 / (1 + report.run["test_resamples"]))


def test_every_method_meets_random_whatever_the_reference():
    floor = np.zeros(12)
    report = report_of({"good": floor + 2, "bad": floor - 1, "random": floor}, compare_to="good")
    tests = [report.results[name]["top_k_drop"]["against_random"] for name in ("good", "bad")]
    assert [own["better"] for own in tests] == ["good", "random"]
    assert [own["difference"] for own in tests] == pytest.approx([2, -1])
    assert report.results["bad"]["top_k_drop"]["against"]["difference"] == pytest.approx(-3)
    assert "bad is worse than random" in describe_report(report).sections["Against random"][1]
    assert report.to_pandas()["random_better"].tolist()[:2] == ["good", "random"]


def test_a_difference_that_no_subsample_shows_is_not_significant():
    metric = SimpleNamespace(
        summary=lambda means: 1.0 * (means > 0).all(-1), resamples_by_jackknife=True, higher_is_better=True
    )
    needing_every_text, other = (
        SimpleNamespace(metric=metric, texts=range(30), table=table.copy)
        for table in (np.eye(30), np.zeros((30, 30)))
    )
    test = paired_test(needing_every_text, other, seed=0)
    assert (test["difference"], test["p_value"]) == (1, 1)
