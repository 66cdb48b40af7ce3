"""Results and reports name their target, and carry what a paper needs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplain as jx
from jaxplain.methods.scoring.binding import read_methods
from jaxplain.methods.scoring.meaning import signed_methods
from jaxplain.metrics.statistics import holm
from jaxplain.results.views import captions
from tests.families import TEXTS, explainer, model, sentences, tokenizer
from tests.samples.builders import answered, explained
from tests.support import slow


@pytest.mark.parametrize(
    ("target", "kind", "said", "legend"),
    [
        (1, "chosen", "{1} (chosen)", "{1}"),
        ("gold", "gold", "{2} (gold)", "{2}"),
        slow(jx.contrast(2, 0), "contrast", "{2} rather than {0} (contrast)", "{2} rather than {0}"),
        slow(lambda logits: logits.sum(), "function", "a function of the logits", "the function"),
        slow("all", "all", "each label", "the output shown"),
    ],
)
def test_a_result_names_its_target_in_every_format(target, kind, said, legend, tmp_path):
    said, legend = (own.format(*model().config.labels) for own in (said, legend))
    results = explainer().explain("a film", ["gradsam", "attcat", "raw_attention"], target=target, labels=[2])
    for name in ("a.jsonl", "a.parquet"):
        results.save(tmp_path / name)
        (own,) = jx.load_results(tmp_path / name)
        assert (own.target_kind, captions.details(own)[-1]) == (kind, f"explaining: {said}")
        assert own.objectives == {"gradsam": "logit", "attcat": "logit", "raw_attention": "none"}
        assert captions.legend(own, "gradsam").text == "matters, for or against"
        assert captions.legend(own, "attcat").text == f"against / for {legend}"
    assert set(results.to_pandas()[["target_kind", "signed"]].itertuples(False)) == {
        (kind, True),
        (kind, False),
    }


@pytest.mark.slow
def test_a_method_is_called_signed_just_if_its_options_let_scores_be_negative():
    specs = [
        f"gradsam:variant={own}" for own in ("gradsam", "att", "att_grad", "att_grad_r", "att_x_att_grad")
    ]
    specs += ["gradient_x_input", "gradient_x_input:reduce=l2", "partial_lrp", "partial_lrp:rectify=false"]
    specs += ["integrated_gradients:steps=2", "integrated_gradients:steps=2,normalize=true"]
    scores = jx.attribute(model(), jx.encode(tokenizer(), sentences(8)), specs)
    assert signed_methods(read_methods(specs, model().config)) == {
        key: bool((own < 0).any()) for key, own in scores.items()
    }


@pytest.mark.slow
def test_question_answering_keeps_its_gold_answers_and_marks_what_lies_outside_the_window():
    context = " ".join(sentences(6, 6)) + " paris"
    results = explainer("bert", "qa", max_length=16, long="window").explain(
        ["who", "who"], pairs=[context] * 2, answers=[["paris"], []]
    )
    assert [own.gold_answers for own in results] == [["paris"], [""]]
    first = results[0]
    outside = np.zeros(len(first.tokens), bool)
    for start, stop in first.unexplained:
        outside[start:stop] = True
    assert (~outside).sum() == 16 and not first.scores["gradsam"][outside].any()


@pytest.mark.parametrize(
    ("gold", "wrong"), [(["the ADA."], False), (["Bo", "Ada"], False), (["Ada did"], True), ([""], True)]
)
def test_an_answer_is_wrong_unless_it_matches_as_in_squad(gold, wrong):
    assert len(jx.Explanations([replace(answered(), gold_answers=gold)]).wrong()) == wrong


def test_one_logit_predicts_by_its_sign_and_other_models_by_their_label():
    (result,) = explainer("bert", "one_logit").explain("a film", "random", labels=[1])
    expected = int(jx.logits(model("bert", "one_logit"), jx.encode(tokenizer(), "a film"))[0, 0] > 0)
    assert (result.target_kind, result.label) == ("only", str(expected))
    assert captions.is_wrong(result) == (expected == 0)
    for kind in (None, "predicted"):
        assert captions.is_wrong(explained("a", {}, label="-1", gold="1", probability=0.9, target_kind=kind))


def test_the_word_table_reads_the_predicted_label_of_all_and_turns_a_loss_round():
    def output(label, scores):
        return jx.Output(text=label, label=label, word_scores={"m": np.array(scores)})

    outputs = [output("negative", [-1, 1]), output("positive", [1, -1])]
    of_all = explained("good bad", {"m": [0, 0]}, outputs=outputs, target_kind="all")
    of_loss = explained("good bad", {"m": [-1, 1]}, objectives={"m": "loss"})
    assert jx.Explanations([of_all, of_loss]).top_words() == [("positive", "good", 2, 0.5)]


def test_the_word_table_counts_texts_and_prefers_a_signed_method():
    scores = {"flat": [1, 1, 1], "m": [2, 4, -1]}
    results = jx.Explanations([explained("Good, good plot", scores), explained("so good plot", scores)])
    assert results.top_words() == [("positive", "good", 2, 2.5 / 5), ("positive", "so", 1, 0.5 / 3)]
    with pytest.raises(jx.JaxplainError, match="No text has a gold label"):
        results.wrong()


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    ordered, rejected = sorted(p_values), 0
    while rejected < len(ordered) and ordered[rejected] * (len(ordered) - rejected) <= 0.05:
        rejected += 1
    corrected = holm(p_values)
    assert sum(own <= 0.05 for own in corrected) == rejected
    assert all(raw <= own <= 1 for raw, own in zip(p_values, corrected, strict=True))


@pytest.mark.slow
def test_a_report_says_who_is_better_and_keeps_each_texts_value(tmp_path):
    texts = [TEXTS[0], "", *sentences(30)]
    batch = jx.encode(tokenizer(), [text or "a" for text in texts])
    good = np.asarray(jx.occlusion(model(), batch, window=1))
    scores = {"good": good, "bad": -good}
    with pytest.warns(jx.JaxplainWarning, match="empty"):
        report = explainer().evaluate(texts, "attcat", "aopc:removal=pad", scores=scores, compare_to="good")
    test = report.results["bad"]["aopc:removal=pad"]["against"]
    assert (test["better"], test["significant"]) == ("good", False) and test["p_value"] < test[
        "p_holm"
    ] < 0.05
    values = report.values["good"]["aopc:removal=pad"]
    expected = np.asarray(jx.aopc(model(), batch, good, removal="pad"))
    assert values[1] is None and np.delete(values, 1).tolist() == pytest.approx(
        np.delete(expected, 1), abs=1e-5
    )
    assert report.to_pandas(per_text=True).shape == (4 * 32, 4)
    curve = report.results["good"]["aopc:removal=pad"]["curve"]
    assert (np.diff([curve["ci95"][0], curve["y"], curve["ci95"][1]], axis=0) > 0).all()
    assert len(jx.plot_curves(report).axes[0].collections) == 4

    report.save(tmp_path / "a.json")
    assert jx.load_results(tmp_path / "a.json").values == report.values
    shown = [str(report)]
    for suffix in ("md", "tex", "html"):
        report.save(tmp_path / f"a.{suffix}")
        shown.append((tmp_path / f"a.{suffix}").read_text())
    *tables, page = shown
    assert all("worse, p = 0.001" in text and "reference" in text for text in tables)
    assert "worse than good, corrected p = 0.00" in page and all("attcat, logit" in text for text in shown)
    assert report.to_pandas().set_index("method").loc["bad", ["better", "target_kind"]].tolist() == [
        "good",
        "predicted",
    ]
    with pytest.raises(jx.JaxplainError, match="booktabs is for LaTeX"):
        report.save(tmp_path / "a.md", booktabs=True)
