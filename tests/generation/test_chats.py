"""Messages, rendered prompts and targets in a response, against `transformers` and plain logits."""

import json

import numpy as np
import pytest
from scipy.special import expit

import jaxplain as jx
from jaxplain.inputs.text.sources import divided
from tests.families import checkpoint, model
from tests.generation.writing import all_log_probabilities, writer
from tests.templates import TEMPLATES

pytestmark = pytest.mark.filterwarnings("ignore:A response stops", "ignore:A text is left out")
QUESTION, ANSWER = {"role": "user", "content": "who is bad"}, {"role": "assistant", "content": "a plot"}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": {"who": "ann"}}}


def tokenizer_with(style, family="llama"):
    tokenizer = jx.load_tokenizer(checkpoint(family, "lm"))
    tokenizer.chat_template, tokenizer.model_max_length = TEMPLATES[style], 10**6
    return tokenizer


def text_of(tokenizer, batch, sequence=None):
    kept = batch["attention_mask"] == 1 if sequence is None else batch["sequence_ids"] == sequence
    return tokenizer.decode(batch["input_ids"][kept])


def test_tool_calls_and_results_reach_the_template_as_they_are():
    tokenizer, result = tokenizer_with("tools"), 'ann said "fine"\nand left'
    chat = [QUESTION, {"role": "assistant", "content": None, "tool_calls": [CALL]}]
    chat += [{"role": "tool", "name": "find", "tool_call_id": "c1", "content": result}]
    options = {"tools": [{"name": "find"}]}
    batch = jx.encode(tokenizer, chat, responses="ann", chat_options=options)
    expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False, **options)
    assert text_of(tokenizer, batch) == expected + "ann" and json.dumps(result) in expected
    assert all(word in text_of(tokenizer, batch, 0) for word in ("bad", "fine", "left"))


def test_a_template_that_drops_tool_calls_is_noted():
    chat = [QUESTION, ANSWER | {"tool_calls": [CALL]}, {"role": "tool", "content": "ann"}]
    with pytest.warns(jx.JaxplainWarning, match="no place for tool calls"):
        (result,) = writer(chats=True).predict(chat, responses="a plot")
    assert len(result.notes) == 1 and result.outputs


@pytest.mark.parametrize("style", ["turns", "parts", "thinking"])
@pytest.mark.parametrize(
    "more", [{"name": "ann"}, {"tool_calls": None}, {"content": [{"type": "text", "text": "who is bad"}]}]
)
def test_keys_and_parts_that_change_nothing(style, more):
    ours, plain = (
        jx.encode(tokenizer_with(style), [own], responses="a") for own in (QUESTION | more, QUESTION)
    )
    assert all((ours[name] == plain[name]).all() for name in plain)


def test_a_control_token_stays_text_in_every_string_of_a_message():
    tokenizer, control = tokenizer_with("tools"), "<|endoftext|>"

    def controls(text):
        call = {"function": {"name": text, "arguments": {text: text}}}
        chat = [QUESTION, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": text}]
        batch = jx.encode(tokenizer, chat, responses="a", chat_options={"tools": [{"name": text}]})
        return np.isin(batch["input_ids"], tokenizer.all_special_ids).sum()

    assert controls(control) == controls("a")


def test_a_response_is_the_assistants_turn_and_options_reach_the_template():
    tokenizer = tokenizer_with("thinking")
    assert text_of(tokenizer, jx.encode(tokenizer, "who", responses="ann")).endswith(
        "<think>\n\n</think>\n\nann"
    )
    thought = "<think>\nhm\n</think>\n\nann"
    assert text_of(tokenizer, jx.encode(tokenizer, "who", responses=thought)).endswith(
        "assistant\n" + thought
    )
    thinking, plain = (
        jx.encode(tokenizer, [QUESTION], chat_options={"enable_thinking": own}) for own in (True, False)
    )
    assert text_of(tokenizer, plain) == text_of(tokenizer, thinking) + "<think>\n\n</think>\n\n"


@pytest.mark.parametrize("style", TEMPLATES)
def test_a_rendered_prompt_is_refused_until_it_is_said_to_be_one(style):
    tokenizer = tokenizer_with(style)
    prompt = tokenizer.apply_chat_template([QUESTION], tokenize=False, add_generation_prompt=True)
    with pytest.raises(jx.JaxplainError, match="already been through the chat template.*rendered=True"):
        jx.encode(tokenizer, prompt, responses="a")
    ids = jx.encode(tokenizer, prompt, responses="a", rendered=True)["input_ids"][0]
    assert ids.tolist() == tokenizer(prompt + "a", add_special_tokens=False)["input_ids"]


def test_a_last_turn_of_the_assistants_is_the_response():
    explainer = writer(chats=True)
    (whole,), (apart,) = (
        explainer.predict([QUESTION, ANSWER]),
        explainer.predict([QUESTION], responses="a plot"),
    )
    assert (whole.response, whole.tokens, whole.messages) == ("a plot", apart.tokens, [QUESTION])
    with pytest.raises(jx.JaxplainError, match="no\\s+other response"):
        explainer.predict([QUESTION, ANSWER], responses="a")
    assert "ends in a tool call" in explainer.predict([QUESTION, ANSWER | {"tool_calls": [CALL]}])[0].skipped


def test_a_reward_model_reads_messages_as_a_writer_does():
    tokenizer = writer(chats=True).tokenizer
    explainer, chat = jx.Explainer(model("llama", "one_logit"), tokenizer), [QUESTION, ANSWER]
    (result,), ids = explainer.explain(chat), tokenizer.apply_chat_template(chat)["input_ids"]
    assert result.tokens == tokenizer.convert_ids_to_tokens(ids) and result.words == [
        "who",
        "is",
        "bad",
        "a",
        "plot",
    ]
    logit = jx.logits(
        explainer.params, {"input_ids": np.array(ids), "attention_mask": np.ones(len(ids), int)}
    )
    assert result.probability == pytest.approx(expit(float(logit[0])), abs=1e-5)
    with pytest.raises(jx.JaxplainError, match="already been through"):
        explainer.explain(tokenizer.apply_chat_template(chat, tokenize=False))
    assert "more than" in explainer.explain([QUESTION, ANSWER] * 9)[0].skipped


@pytest.mark.parametrize(
    ("message", "refusal"),
    [
        ({"role": "user", "content": [{"type": "image_url", "image_url": "a"}]}, "reads only text"),
        ({"role": "user", "text": "a"}, "no 'content'"),
        ({"role": "user", "content": 3}, "the .content. 3"),
        ({"role": "other", "content": "a"}, "drops"),
    ],
)
def test_bad_messages(message, refusal):
    with pytest.raises(jx.JaxplainError, match=refusal):
        jx.encode(tokenizer_with("instructions"), [message], responses="a")


def test_what_is_too_large_is_turned_down_without_the_work(monkeypatch):
    explainer = writer(chats=True)
    with pytest.raises(jx.JaxplainError, match="template has 10,000,006 characters"):
        explainer.explain("a", template="a" * 10**7 + "{text}")
    with pytest.raises(jx.JaxplainError, match="100,001 messages"):
        explainer.explain([QUESTION] * 100_001)
    monkeypatch.setattr(explainer._pipeline.encoder, "prompt", None)
    assert "more than" in explainer.explain([QUESTION] * 20_000)[0].skipped


def test_a_target_is_whole_words_at_each_place():
    def spans(response, target):
        (result,) = writer().predict("is it", responses=response, target=target)
        return result.skipped or [own.span for own in result.outputs]

    assert spans(" no, not no", "no") == [(1, 3), (9, 11)] == spans(" no, not no", jx.contrast(" no", "a"))
    assert all(
        "does not hold" in spans(*own) for own in [(" not", "no"), (" female", "male"), (" can't", "can")]
    )
    assert spans("在北京", "北京") == [(1, 3)]


@pytest.mark.parametrize(
    ("word", "foil", "digit"), [("1999", "1990", 3), ("1100", "1000", 1), ("200", " 300", 0)]
)
@pytest.mark.parametrize("is_given", [True, False])
def test_a_contrast_is_at_the_first_token_that_differs(word, foil, digit, is_given):
    explainer, tokenizer = writer(), writer().tokenizer
    (result,) = explainer.predict(
        "it is", responses=f" {word}" if is_given else None, target=jx.contrast(word, foil)
    )
    ids, other = (tokenizer(f"it is {own.strip()}")["input_ids"] for own in (word, foil))
    place = len(ids) - len(word) + digit
    assert ids[:place] == other[:place] and result.tokens == tokenizer.convert_ids_to_tokens(ids)
    found = all_log_probabilities(explainer, ids)[place - 1]
    assert result.probability == pytest.approx(expit(found[ids[place]] - found[other[place]]), abs=1e-5)


def test_one_negative_position_counts_back_from_the_end():
    explainer = writer()
    batch = jx.encode(explainer.tokenizer, ["a film", "who is bad"], responses=[" is", " a plot"])
    last = batch["attention_mask"].sum(-1, keepdims=True) - 1
    ours, expected = (jx.gradient_x_input(explainer.params, batch, jx.at(own)) for own in (-1, last))
    assert ours.any() and np.allclose(ours, expected)
    (result,) = explainer.predict("a film", responses=" is", target=jx.at(-1))
    assert result.outputs[0].span[1] == 3


def test_a_function_is_of_the_next_tokens_logits():
    explainer, methods = writer(), ["gradient_x_input", "attention_rollout"]
    batch = jx.encode(explainer.tokenizer, ["a film", "who is bad"])
    expected = jx.attribute(explainer.params, batch, methods, jx.contrast(5, 7))
    ours = jx.attribute(explainer.params, batch, methods, lambda logits: logits[5] - logits[7])
    _, result = explainer.explain(
        ["a film", "who is bad"], methods, target=lambda logits: logits[5] - logits[7]
    )
    for method in methods:
        assert np.allclose(ours[method], expected[method], atol=1e-6)
        assert np.allclose(result.scores[method], expected[method][1], atol=1e-5)
    assert explainer.explain("a film", target=lambda logits: logits[5])[0].word_scores
    with pytest.raises(jx.JaxplainError, match="takes no response"):
        explainer.explain("a", "attcat", responses=" film", target=lambda logits: logits[5])


def test_a_lists_number_is_no_statement():
    text = "Steps:\n1. Read it. Then sign.\n  b) File it.\n2.\nIt was 1961. Done."
    found = [text[slice(*own)] for own in divided(text, "sentence", ())]
    assert found == ["Steps:", "1. Read it.", "Then sign.", "b) File it.", "2.", "It was 1961.", "Done."]


def test_a_skipped_prompt_is_not_printed_whole():
    (result,) = writer().explain("who", pairs="the film is good\n" * 500)
    assert result.skipped and len(str(result)) < 800
