"""The live page in a browser, and the page that it saves."""

import pytest
from playwright.sync_api import expect

from jaxplain.results.views.captions import number_text
from jaxplain.serving.editor import Opened
from tests.families import explainer
from tests.samples.builders import HOSTILE
from tests.serving.running import serving
from tests.views.test_page_choices import seen

pytestmark = pytest.mark.slow
TEXT = "the film is good"
FIELDS = {
    "classes": {},
    "scores": {},
    "entities": {},
    "blanks": {"text": "the film is [MASK]"},
    "answers": {"pair": "ann lives in paris"},
    "similarities": {"pair": "a plot"},
    "responses": {"response": "not fine"},
}
TITLES = {"classes": "Predicted classes", "scores": "Predicted scores", "blanks": "Filled blanks"}


def settled(page):
    expect(page.locator(".view[data-stale]")).to_have_count(0, timeout=120_000)


def open_with(page, address, **body):
    """As after a reload, so that the example compiles nothing."""
    page.route("**/rows/0", lambda route: route.fulfill(json=body))
    page.goto(f"{address}/editor#row=0")
    page.wait_for_selector(".view article, [role=alert]:visible", timeout=120_000)
    assert seen(page, "[role=alert]") == []


def saved(page, folder):
    with page.expect_download() as download:
        page.press("[name=save]", "Enter")
    download.value.save_as(folder / "saved.html")
    (other := page.context.new_page()).goto((folder / "saved.html").as_uri())
    return other


@pytest.mark.parametrize("task", FIELDS)
def test_each_task_by_keyboard_live_and_saved(task, page, tmp_path):
    fields = {"text": TEXT} | FIELDS[task]
    with serving(task, ["gradient_x_input"]) as (address, _):
        open_with(page, address, **fields)
        page.locator(".view .text[tabindex]").first.focus()
        for key in ("Home", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        settled(page)
        assert page.input_value("[name=text]") == fields["text"].replace("film ", "")
        assert seen(page, ".change .heading") == ["Without “film”"] and " rank " in page.inner_text(".change")
        assert page.locator(".view .text:focus").count() == 1
        other = saved(page, tmp_path)
        assert other.title() == TITLES.get(task, task.capitalize())
        assert seen(other, "article") == seen(page, "article") and seen(other, ".change") == seen(
            page, ".change"
        )
        other.locator(".text[tabindex]").first.press("Home")
        assert seen(other, ".reading")[0].startswith("\u2068the\u2069: ")
        page.press("[name=undo]", "Enter")
        assert page.input_value("[name=text]") == fields["text"]


def test_from_a_files_matrix_to_the_editor_and_what_a_removal_really_changes(page):
    texts, methods = [TEXT, "a dull plot"], ["gradient_x_input", "random"]
    records = explainer().explain(texts, "random", labels=["good", "bad"])
    with serving(methods=methods, opened=Opened(records, [{"text": own} for own in texts])) as (address, _):
        page.goto(address)
        assert page.locator(".confusion").is_visible()
        page.get_by_label("Edit text 1").press("Enter")
        expect(page.locator("[name=text]")).to_have_value(texts[1])
        page.select_option("[name=target]", "plain")
        settled(page)
        assert [own.split()[0] for own in seen(page, ".method")] == methods
        page.uncheck("[value=random]")
        settled(page)
        page.click(".word [data-n='1']")
        settled(page)
        before, after = (
            own.outputs[1].probability for own in explainer().predict([texts[1], "a plot"], target="all")
        )
        name, *cells, foretold = seen(page, ".change tbody tr:first-child > *")
        score = explainer().explain(texts[1], methods[0], target="plain")[0].word_scores[methods[0]][1]
        assert (name, cells[:2]) == ("plain", [number_text(before), number_text(after)])
        assert foretold.startswith("a fall" if score > 0 else "a rise")

        page.check("[value=random]")
        settled(page)
        assert "random foretold" in page.inner_text(".change") and page.input_value("[name=text]") == "a plot"
        page.uncheck("[value=random]")
        page.click("[name=pin]")
        page.fill("[name=text]", HOSTILE[:25])
        settled(page)
        page.reload()
        settled(page)
        assert seen(page, ".text.word") == ["a plot"] * 2 + [HOSTILE[:25]] * 2
        assert seen(page, ".caption > .muted") == ["Pinned", "Now"]
        page.fill("[name=text]", "")
        expect(page.locator("[role=alert]")).to_contain_text("the text is empty")


def test_a_chat_models_documents_can_be_cited_removed_and_added(page, monkeypatch):
    monkeypatch.setattr("jaxplain.tasks.generation.pipeline.LEAST_SUPPORT", 0)
    documents = [{"id": "kb-17", "text": "Good film. Bad plot."}]
    with serving("responses", ["random"]) as (address, _):
        open_with(page, address, text="who", documents=documents, max_new_tokens=3)
        page.locator(".outputs button").nth(1).click()
        assert seen(page, ".quotes button")[0].startswith("[kb-17] ")
        page.click(".source [data-n='0']")
        settled(page)
        assert page.input_value("[data-field=text]") == "Bad plot." and "Good film." in page.inner_text(
            ".change"
        )
        page.click("[name=add]")
        page.keyboard.type("Fine.")
        settled(page)
        assert seen(page, ".source [data-n]") == ["Bad plot.", "Fine."]
