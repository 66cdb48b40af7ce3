"""The saved page as a reader uses it, with the mouse, the keyboard and a phone."""

from dataclasses import replace

import numpy as np
import pytest

from jaxplain import Explanations, Report
from jaxplain.inputs.rows import Document
from jaxplain.results.explanation import Citation, Output
from jaxplain.results.views.changes import Removed, change_between
from jaxplain.results.views.heat import share_text
from tests.samples.builders import explained, report, responded
from tests.views.test_html_page import reviews

PHONE = {"width": 360, "height": 700}


@pytest.fixture
def show(page, tmp_path):
    def show(results):
        (results if isinstance(results, Report) else Explanations(results)).save(tmp_path / "out.html")
        page.goto((tmp_path / "out.html").as_uri())
        return page

    return show


def seen(page, selector):
    return page.locator(f"{selector} >> visible=true").all_text_contents()


def rows(page):
    return seen(page, ".caption > .muted")


def is_uncovered(locator):
    return locator.evaluate(
        """(e) => { const { x, y, height } = e.getClientRects()[0];
        return e.contains(document.elementFromPoint(x + 3, y + Math.min(height / 2, 8))); }"""
    )


def cited(sentences=60):
    """The first statement cites the last sentence. The second is invented, and has the largest score."""
    sources = [f"Sentence number {number} fills a line of its own." for number in range(sentences)]
    pair, scores = "\n".join(sources), np.eye(sentences, dtype=np.float32)
    spans = [(pair.index(own), pair.index(own) + len(own)) for own in sources]
    true, invented = responded().outputs
    citations = [Citation("kb-17", sources[-1], spans[-1], 1)]
    return replace(
        responded(),
        pair=pair,
        response="<Ann>.\nOr Bo.",
        signed={"m": True},
        sources=sources,
        source_offsets=spans,
        source_scores={"m": scores[-1] + 3 * scores[0]},
        documents=[Document("kb-17", "Tides", 1, (0, len(pair)))],
        source_documents=[0] * sentences,
        outputs=[
            replace(true, source_scores={"m": scores[-1]}, support=0.75, citations=citations),
            replace(invented, source_scores={"m": 3 * scores[0]}, support=0.01),
        ],
    )


def test_a_statement_quotes_its_source_or_rests_on_none(show):
    page = show([cited()])
    assert page.title() == "Responses" and page.inner_text(".caption b") == "<Ann>.\nOr Bo."
    assert seen(page, ".outputs button")[1:] == [
        "<Ann>. kb-17 support 0.75, 25% of all scores",
        "Or Bo. rests on no source support 0.01, 75% of all scores",
    ]
    page.locator(".outputs button").nth(1).press("Enter")
    assert seen(page, ".quotes button") == [f"[kb-17] Tides {cited().sources[-1]}"]
    assert (
        is_uncovered(marked := page.locator(".text [data-marked]")) and marked.get_attribute("class") == "p3"
    )
    assert "inset" in page.locator(".source").evaluate("(e) => getComputedStyle(e).boxShadow")
    page.locator(".outputs button").nth(2).press("Space")
    assert seen(page, ".quotes .caution") == ["This statement rests on no source."]
    assert page.locator(".source .p0").count() == 60


def test_choices_add_up_and_live_in_the_address(show):
    page = show(reviews())
    page.click("[data-word=good]")
    page.check("[name=wrong]")
    page.fill("[name=search]", "OD, N")
    assert rows(page) == ["#1"] and seen(page, "[data-chosen]") == ["good,"] * 2
    assert "".join(seen(page, "mark")) == "od, n" * 2
    page.reload()
    assert rows(page) == ["#1"] and page.is_checked("[name=wrong]")
    page.go_back()
    assert rows(page) == ["#1", "#3"] and page.input_value("[name=search]") == ""
    page.go_back()
    assert rows(page) == ["#0", "#1", "#3"] and seen(page, "[aria-pressed=true]") == ["good 3"]


def test_sorting_keeps_a_picked_statement(show):
    page = show([replace(cited(3), row=row) for row in range(2)])
    assert seen(page, "option") == [] and page.locator("[name=label]").count() == 0
    assert page.locator("[name=order] option").all_text_contents()[1] == "least support"
    page.locator(".outputs button").nth(2).click()
    page.select_option("[name=order]", "longest")
    page.reload()
    assert seen(page, "[aria-pressed=true]")[0].startswith("Or Bo.")


def test_a_notebook_keeps_its_address(page, tmp_path):
    (path := tmp_path / "notebook.html").write_text(
        '<meta charset="utf-8">' + reviews()._repr_html_(), "utf-8"
    )
    page.goto(f"{path.as_uri()}#search=dull")
    page.check("[name=wrong]")
    assert rows(page) == ["#1", "#2", "#3"] and page.url.endswith("#search=dull")


def test_words_that_stand_once_are_not_ranked(show):
    page = show(reviews())
    page.click(".cell[data-gold=neg][data-label=neg]")
    assert seen(page, ".groups > div") == ["negNone stands out: no word recurs."]
    assert "texts with that prediction that hold the word" in page.inner_text(".words small")


def test_entities_are_marked_and_filtered(show):
    def tagged(row, text, *entities):
        record = explained(text, {"m": np.arange(len(text.split()))}, row=row, label=None, probability=None)
        scores = {"scores": record.scores, "word_scores": record.word_scores}
        outputs = [
            Output(text=text[a:b], span=(a, b), label=own, probability=1, **scores) for a, b, own in entities
        ]
        return replace(record, outputs=outputs)

    page = show([tagged(0, "Ann Lee in Rome", (0, 7, "PER"), (11, 15, "LOC")), tagged(1, "it rains")])
    assert page.title() == "Entities" and "No entity was found." in seen(page, "article b")
    page.get_by_role("button", name="Ann Lee: PER probability 1.000").click()
    assert seen(page, ".text [data-marked]") == ["Ann", "Lee"]
    page.select_option("[name=type]", "LOC")
    assert rows(page) == ["#0"] and seen(page, ".outputs button") == ["All", "Rome: LOC probability 1.000"]


def test_a_similarity_shows_its_pairs_of_words(show):
    sides = {"sequence_ids": [-1, 0, 0, 1, 1, -1], "word_sequence_ids": [0, 0, 1, 1]}
    spans = [(0, 1), (2, 5)] * 2
    record = replace(
        explained("a cat a pet", {"bilrp": [1, 3, 1, 3]}, label="similarity"),
        **sides
        | {"text": "a cat", "pair": "a pet", "word_offsets": spans, "offsets": [(0, 0), *spans, (0, 0)]},
        interactions={"bilrp": np.array([[1.0, 0], [0, 3]])},
    )
    page = show([replace(record, row=row) for row in range(5)])
    page.locator(".pairs button").first.press("Enter")
    assert seen(page, ".pairs button")[:2] == ["cat ~ pet +75%", "a ~ a +25%"]
    assert seen(page, ".text [data-marked]") == ["cat", "pet"]
    assert page.title() == "Similarities" and "class" not in page.inner_text("body")
    assert "highest similarity" in page.locator("option").all_text_contents()


def test_scores_and_pages_by_keyboard_and_on_a_phone(show):
    page = show([explained("a fine film", {"m": [0, 3, -1]}, row=row) for row in range(60)])
    assert seen(page, "article small")[0] == "Strongest: fine +75%, film -25%"
    page.locator(".text.word").nth(30).focus()
    for key in ["Shift+Tab"] * 20 + ["End", "ArrowLeft"]:
        page.keyboard.press(key)
        assert is_uncovered(page.locator(":focus"))
    assert [own for own in seen(page, ".reading") if own] == ["\u2068fine\u2069: +75%"]
    page.set_viewport_size(PHONE)
    page.locator(".foot [name=next]").click()
    assert rows(page)[0] == "#50" and is_uncovered(page.locator("article").first.locator("b"))
    page.locator(".word [data-n='2']").first.click()
    assert seen(page, ".reading")[0] == "\u2068film\u2069: -25%"


def test_a_report_names_its_leader_and_the_floor_and_fits_a_phone(show):
    results = Report(**vars(report()))
    for metric, significant in (("aopc", True), ("log_odds", False)):
        test = {"method": "random", "p_value": 0.004 if significant else 0.3, "significant": significant}
        results.results["gradsam"][metric]["against"] = test
    page = show(results)
    page.set_viewport_size(PHONE)
    first, second, _ = page.locator("td").all_inner_texts()[:3]
    assert first.splitlines()[1:] == ["leads", "better than random, p = 0.004"]
    assert second.splitlines()[1:] == ["cannot be told from random, p = 0.3"]
    assert (
        max(own.bounding_box()["x"] + own.bounding_box()["width"] for own in page.locator("td").all()) <= 360
    )


def test_a_full_stop_ends_the_line_in_the_direction_of_most_of_it(show):
    text = "שלום means peace .\nHi זאת מילה באנגלית ."
    page = show([explained(text, {"m": np.ones(9)})])
    lefts = [own.bounding_box()["x"] for own in page.locator(".word [data-n]").all()]
    assert lefts[3] == max(lefts[:4]) and lefts[8] == min(lefts[4:])


def test_a_templates_tokens_show_no_marks_of_the_vocabulary(show):
    record = explained("fine", {"m": [1]})
    page = show([replace(record, tokens=["ĠcafÃ©", "fine", "Ċ"])])
    assert page.text_content(".token") == " caféfine↵"
    assert [share_text(own, True) for own in (-1e-5, -0.0, -0.004)] == ["<0.1%", "0%", "-0.4%"]


def test_a_removed_entity_is_not_taken_for_its_namesake():
    def tagged(text, *found):
        record = explained(text, {"m": np.ones(len(text.split()))}, label=None, probability=None)
        outputs = [
            Output(
                text="Paris", span=(at, at + 5), label="LOC", probability=own, word_scores=record.word_scores
            )
            for at, own in found
        ]
        return replace(record, outputs=outputs)

    before, after = tagged("Paris to Paris", (0, 0.9), (9, 0.6)), tagged("to Paris", (3, 0.5))
    rows = change_between(before, before, after, Removed("word", 0)).rows
    assert [(own.before, own.change) for own in rows] == [("0.600", "-0.100"), ("0.900", "gone")]
