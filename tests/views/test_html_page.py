import html
import re
from dataclasses import replace

import numpy as np

from jaxplain import Explanations, Report
from jaxplain.basics.escaping import printable
from tests.samples.builders import HOSTILE, explained, explanations, hostile, report, responded

HELPERS = """
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const seen = (selector, root) =>
  all(selector, root).filter((e) => e.checkVisibility()).map((e) => e.textContent);
const rows = (root) => seen(".caption .muted", root);
const click = (selector, root = document) => root.querySelector(selector).click();
const choose = (name) => {
  const select = document.querySelector("[name=label]");
  select.value = [...select.options].find((option) => option.text === name).value;
  select.dispatchEvent(new Event("input", { bubbles: true }));
};
"""
SHOWN = HOSTILE.replace("\x1b", r"\x1b")


def in_browser(page, path, steps):
    """Open the page, run `steps` in it, and return what they put in `found`."""
    page.goto(path.as_uri())
    return page.evaluate(f"() => {{ {HELPERS} const found = {{}}; {steps}; return found; }}")


def test_pages_carry_their_version_and_need_no_network(tmp_path):
    for results in (Explanations(explanations()), Explanations(), Report(**vars(report()))):
        results.save(tmp_path / "out.html")
        page = (tmp_path / "out.html").read_text(encoding="utf-8")
        assert 'content="jaxplain, format 1"' in page
        assert not re.search(r"https?://|src=|href=|url\(|@import", page)


def test_users_text_is_escaped_in_every_view():
    for results in (Explanations([hostile()] * 2), Report(**vars(report(HOSTILE, HOSTILE)))):
        fragment = results._repr_html_()
        assert not re.search("<script>alert|<!--|\x1b", fragment)
        assert SHOWN in html.unescape(fragment)


def test_a_notebook_says_what_it_leaves_out():
    fragment = Explanations([hostile()] * 51)._repr_html_()
    assert fragment.count("<article") == 50
    assert "first 50 of 51 texts" in fragment


def test_ten_thousand_texts_page_filter_and_switch_quickly(page, tmp_path):
    record = explained("a fine  film", {"gradsam": [0, 2, -1], "attcat": [1, 0, 0]})
    records = [
        replace(record, row=row, label=["no", "yes"][row % 2], gold="no" if row % 5 == 0 else None)
        for row in range(9999)
    ]
    page.emulate_media(color_scheme="dark")
    Explanations([*records, replace(hostile(), row=9999)]).save(tmp_path / "out.html")
    found = in_browser(
        page,
        tmp_path / "out.html",
        """
        const state = () => [document.querySelector("[name=status]").value, ...rows().slice(0, 2)];
        found.opened = state();
        found.elements = all("article").length;
        found.tops = all(".method", all("article")[0]).map((e) => e.getBoundingClientRect().top);
        found.words = all("span", all(".word")[0]).map((e) => [e.title, getComputedStyle(e).backgroundColor]);
        const start = performance.now();
        click("[name=next]"); found.next = state();
        click("[name=previous]"); found.previous = state();
        choose("yes"); found.label = state();
        click("[name=wrong]"); found.both = state();
        found.wordView = seen(".text")[0];
        click("[value=token]"); found.tokenView = seen(".text")[0];
        choose("no"); found.nothing = state();
        choose(all("[name=label] option")[1].text); click("[value=word]");
        found.hostile = [seen("article b")[0], seen(".text")[0]];
        found.stepMilliseconds = (performance.now() - start) / 8;
        found.paper = getComputedStyle(document.documentElement).backgroundColor;
        """,
    )
    assert found["opened"] == found["previous"] == ["1–50 of 10000", "#0", "#1"]
    assert found["next"] == ["51–100 of 10000", "#50", "#51"]
    assert found["label"] == ["1–50 of 4999", "#1", "#3"]
    assert found["both"] == ["1–50 of 1000", "#5", "#15"]
    assert found["nothing"] == ["No text matches"]
    assert (found["wordView"], found["tokenView"]) == ("a fine  film", "[CLS]a fine  film[SEP]")
    assert found["words"] == [
        ["0%", "rgba(0, 0, 0, 0)"],
        ["+67%", "rgba(213, 94, 0, 0.8)"],
        ["-33%", "rgba(0, 114, 178, 0.4)"],
    ]
    assert found["tops"][0] == found["tops"][1]
    assert found["hostile"] == [f"{SHOWN} (0.750)", SHOWN]
    assert found["paper"] == "rgb(22, 24, 28)"
    assert found["elements"] == 50
    assert found["stepMilliseconds"] < 1000


def test_views_in_one_notebook_leave_each_other_alone(page, tmp_path):
    results = Explanations(explanations())
    views = [results, results, results[1], Report(**vars(report()))]
    notebook = '<!doctype html><meta charset="utf-8">' + "".join(view._repr_html_() for view in views)
    (tmp_path / "out.html").write_text(notebook, encoding="utf-8")
    found = in_browser(
        page,
        tmp_path / "out.html",
        """
        const [first, second, single, report] = all(".jaxplain");
        click("[value=token]", first); click("[name=wrong]", second); click("[value=word]", single);
        found.rows = [rows(first), rows(second), rows(single)];
        found.texts = [first, second, single].map((root) => seen(".text", root)[0]);
        found.hover = all(".token span", first).slice(3, 6).map((e) => e.title);
        found.cells = all("td", report).slice(0, 3).map((e) => e.innerText.trim());
        found.curves = all(".curve", report).map((e) => e.getAttribute("d"));
        """,
    )
    assert found["rows"] == [["#0", "#1", "#2"], ["#0"], ["#1"]]
    assert found["texts"] == ["<s>Café  isn't 😀</s>", "Café  isn't 😀", "Who"]
    assert found["hover"] == ["-14%", "-14%", "+57%"]
    assert found["cells"] == ["0.500 [0.400, 0.600]\nleads", "-1.250 [-1.500, -1.000] n = 8", "1.50"]
    assert found["curves"] == ["M95.0 182.5L243.0 96.2L428.0 10.0", "M95.0 240.0M428.0 96.2"]


def test_choosing_a_statement_lights_up_its_sources(page, tmp_path):
    """Its control is a real button, so the browser turns Enter and the space bar into the same click."""
    Explanations([replace(responded(), signed={"m": True})] * 51).save(tmp_path / "out.html")
    found = in_browser(
        page,
        tmp_path / "out.html",
        """click("[name=next]");
        const state = (e) => [e.textContent, e.title, getComputedStyle(e).backgroundColor];
        const lit = () => all(".lit .text span").map(state);
        const buttons = all(".outputs button");
        found.names = buttons.map((e) => e.textContent);
        found.states = buttons.map((button) => (button.focus(), document.activeElement.click(), lit()));
        found.pressed = buttons.map((e) => [e.ariaPressed, e.tabIndex]);""",
    )
    assert "<Ann>." in found["names"][1] and found["pressed"] == [["false", 0], ["false", 0], ["true", 0]]
    whole, *_ = found["states"]
    assert [own[0] for own in whole] == ["Ann.", "=Bo."]
    shares = [[own[1] for own in state] for state in found["states"]]
    assert shares == [["+50%", "+50%"], ["+80%", "+20%"], ["-33%", "+67%"]]
    opacities = [[float(own[2].strip(")").split()[-1]) for own in state] for state in found["states"]]
    assert opacities == [[0.64, 0.64], [0.8, 0.157], [0.157, 0.4]]  # on one scale, whose top is the score 4


def reviews():
    """Wrong where "not" stands, which the model overlooks."""
    texts = [
        ("a good film", [0, 3, 1], "pos", "pos"),
        ("not good, not fun", [-1, 4, -1, 2], "pos", "neg"),
        ("not a fun plot", [-1, 0, 4, 1], "pos", "neg"),
        (f"Good {HOSTILE}", [5, *[1] * len(HOSTILE.split())], "pos", "neg"),
        ("a dull film", [0, 2, -1], "neg", "neg"),
    ]
    return Explanations(
        explained(
            text,
            {"flat": abs(np.array(scores)), "m": scores},
            row=row,
            label=label,
            gold=gold,
            probability=0.9 - row / 20,
        )
        for row, (text, scores, label, gold) in enumerate(texts)
    )


def test_from_a_cell_of_the_confusion_matrix_to_a_word_to_its_texts(page, tmp_path):
    reviews().save(tmp_path / "out.html")
    found = in_browser(
        page,
        tmp_path / "out.html",
        """
        const words = () =>
          all(".groups button").map((e) => [e.dataset.group, e.dataset.word, +e.lastChild.textContent]);
        const set = (name, value) => {
          const control = document.querySelector(`[name=${name}]`);
          control.value = value; control.dispatchEvent(new Event("input", { bubbles: true }));
        };
        found.accuracy = seen(".heading")[0];
        found.cells = all(".cell").map((e) => e.ariaLabel);
        found.firstControl = all("button:enabled, input, select")[0].className;
        found.allWords = words();
        click(".cell[data-gold=neg][data-label=pos]"); found.cell = rows(); found.cellWords = words();
        click("[data-word=good]"); found.word = rows(); found.pressed = seen("[aria-pressed=true]");
        click("[name=clear]"); found.cleared = rows();
        set("search", "NOT"); found.searched = rows();
        set("order", "lowest"); found.sorted = rows();
        """,
    )
    assert found["accuracy"] == "Accuracy 40.0% 2 of 5" and found["firstControl"].startswith("cell")
    assert found["cells"][:2] == ["gold neg, predicted neg: 1", "gold neg, predicted pos: 3"]
    for listed, results in ((found["allWords"], reviews()), (found["cellWords"], reviews().wrong())):
        assert listed == [
            [row.label, printable(row.word), row.texts]
            for row in results.top_words(count=99)
            if row.texts > 1
        ]
    assert (found["cell"], found["word"]) == (["#1", "#2", "#3"], ["#1", "#3"])
    assert found["pressed"] == ["3", "good 2"] and len(found["cleared"]) == 5
    assert (found["searched"], found["sorted"]) == (["#1", "#2"], ["#2", "#1"])


def test_an_answer_far_down_is_in_view_and_the_rest_of_its_context_looks_unread(page, tmp_path):
    record = explained("word " * 2000 + "Ada " + "end " * 9, {"m": np.ones(2010)}, label=None, answer="Ada")
    in_pair = {
        "sequence_ids": [-1, *[1] * 2010, -1],
        "word_sequence_ids": [1] * 2010,
        "unexplained": [(1, 1901)],
    }
    record = replace(record, text="Who?", pair=record.text, answer_offsets=(10_000, 10_003), **in_pair)
    Explanations([record]).save(tmp_path / "out.html")
    found = in_browser(
        page,
        tmp_path / "out.html",
        """
        const answer = document.querySelector(".word .answer"), { x, y } = answer.getBoundingClientRect();
        found.inView = document.elementFromPoint(x + 3, y + 5) === answer;
        found.unread = seen(".word .unread").filter((text) => text === "word").length;
        """,
    )
    assert found == {"inView": True, "unread": 1900}
