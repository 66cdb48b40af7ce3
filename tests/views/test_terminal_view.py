import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from rich.style import Style
from rich.text import Text

from jaxplain.basics.escaping import printable
from jaxplain.results.files.report_wording import describe_report
from jaxplain.results.views.terminal import print_explanation, print_report
from tests.samples.builders import HOSTILE, answered, classified, explained, explanations, hostile, report


def printed(show, record, colours=None, width=120, encoding="utf-8"):
    Style._add.cache_clear()  # rich keeps a style's codes, whichever colour system they were made for
    file = io.TextIOWrapper(io.BytesIO(), encoding, newline="\n")
    show(Console(file=file, color_system=colours, width=width, no_color=False), record)
    file.flush()
    return file.buffer.getvalue().decode(encoding)


def test_without_colour_the_top_words_are_listed():
    assert printed(print_explanation, classified()).splitlines() == [
        "#0  positive (0.750)  wrong, gold: negative",
        "  Café  isn't 😀",
        "  gradsam (completeness error 0.12)  against / for positive",
        "    top: 😀 +57%  isn't -29%  Café +14%",
        "  A note.",
        "",
    ]


def test_an_unsigned_method_has_no_sign_and_its_own_colour():
    record = explained(
        "up flat", {"m": [3, 1]}, signed={"m": False}, objectives={"m": "logit"}, target_kind="predicted"
    )
    plain = printed(print_explanation, record)
    assert "explaining: positive (predicted)" in plain and "top: up 75%  flat 25%" in plain
    assert "m (logit)  matters, for or against" in plain
    line = Text.from_ansi(printed(print_explanation, record, "truecolor").splitlines()[2])
    assert line.spans[0].style.bgcolor.triplet == (169, 133, 202)


def test_answers_cuts_skips_and_zeros_are_told():
    output = printed(print_explanation, answered())
    for part in ('answer "=Ada" (0.500)', "sum of 2 layers", "top: =Ada +75%  Who -25%", "Truncated"):
        assert part in output
    assert "Skipped: no text" in printed(print_explanation, explanations()[2])
    assert "other than 0" in printed(print_explanation, explained("a b", {"m": [0, 0]}))


def test_positive_is_orange_and_negative_blue():
    output = printed(print_explanation, explained("up  flat down", {"m": [2, 0, -2]}), "truecolor")
    line = Text.from_ansi(output.splitlines()[2])
    assert line.plain == "    up  flat down"
    shades = {line.plain[span.start : span.end]: span.style.bgcolor.triplet for span in line.spans}
    assert shades == {"up": (221, 126, 51), "down": (51, 142, 193)}


@pytest.mark.parametrize("colours", [None, "standard", "truecolor"])
def test_markup_and_escapes_stay_plain(colours):
    shown = HOSTILE.replace("\x1b", r"\x1b")
    for show, record, times in [
        (print_explanation, hostile(), 4),
        (print_report, report(HOSTILE, HOSTILE), 5),
    ]:
        output = printed(show, record, colours, width=400)
        assert "\x1b[31m" not in output
        assert Text.from_ansi(output).plain.count(shown) >= times


def test_a_narrow_encoding_does_not_crash():
    assert r"Caf\xe9  isn't \U0001f600" in printed(print_explanation, classified(), encoding="ascii")
    assert "aopc ^" in printed(print_report, report(), encoding="ascii")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.text(
        st.characters(max_codepoint=0xFF, exclude_characters="\xa0\xad") | st.sampled_from("\ud800\u202e")
    )
)
def test_printable_leaves_no_control_and_changes_nothing_else(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()


@pytest.mark.parametrize("width", [50, 120])
def test_report_keeps_its_numbers_whole(width):
    output = printed(print_report, report(), width=width)
    for part in ("0.500 [0.400, 0.600]", "-1.250 [-1.500, -1.000] n = 8", "n/a n = 0", "1.50", "log_odds ↓"):
        assert part in output
    for sentence in (
        "aopc: gradsam beats random (difference 0.250 [0.100, 0.400], p = 0.004).",
        "aopc: Mean fall in probability. Higher is better. Options: removal=delete.",
        "One text was truncated.",
    ):
        assert sentence in " ".join(output.split())


def test_an_unclear_lead_is_not_called_a_win():
    record = report()
    record.comparisons["aopc"].update(significant=False, p_value=None, ci95=None)
    assert "gradsam is not clearly better than random (difference 0.250)." in printed(print_report, record)
    assert not any(cell.leads for row in describe_report(record).rows for cell in row.cells)
