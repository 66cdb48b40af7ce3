"""Documents, tool results, support and citations, against prompts that `transformers` renders."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplain as jx
from jaxplain.models.targets import target
from jaxplain.tasks.generation import pipeline
from tests.families import checkpoint, model
from tests.generation.writing import QUESTION, RESPONSE, all_log_probabilities, writer
from tests.support import error
from tests.templates import TEMPLATES

pytestmark = pytest.mark.filterwarnings("ignore:A response stops", "ignore:The model's chat template")
DOCUMENTS = [{"id": "kb", "title": "A", "text": "It is good. It was dull."}, "The plot is bad."]
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": {"name": "f"}}]}
CHAT = [
    {"role": "system", "content": "Be fine."},
    {"role": "user", "content": QUESTION},
    CALL,
    {"role": "tool", "tool_call_id": "c", "content": "Paris is. Not"},
]
WITH_DOCUMENTS = "{% for d in documents %}{{ d | tojson }}{% endfor %}" + TEMPLATES["tools"]


def encoded(texts, chat_template=TEMPLATES["turns"], **request):
    """The tokenizer, the item and its tokens."""
    tokenizer = jx.load_tokenizer(checkpoint("llama", "lm"))
    tokenizer.chat_template = chat_template
    explainer = jx.Explainer(model("llama", "lm"), tokenizer)
    (item,) = explainer._corpus(texts, request)
    return tokenizer, item, explainer._pipeline.encoder.prompt(item)


def sources(item, text):
    """Each with the id of its document."""
    each = zip(text.source_stretches, text.source_spans, strict=True)
    return [(text.documents[at.document].id, item.passage(at.sequence)[a:b]) for at, (a, b) in each]


def rendered(tokenizer, chat, **options):
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **options)
    return tokenizer(prompt, add_special_tokens=False)["input_ids"]


@pytest.fixture
def _all_supported(monkeypatch):
    monkeypatch.setattr(pipeline, "LEAST_SUPPORT", 0)


def test_sources_are_the_sentences_of_documents_and_tool_results_and_no_title():
    usual = [("kb", "It is good."), ("kb", "It was dull."), (1, "The plot is bad.")]
    assert sources(*encoded(CHAT, documents=DOCUMENTS)[1:]) == [*usual, ("c", "Paris is."), ("c", "Not")]
    assert sources(*encoded(CHAT, documents=DOCUMENTS, sources="document", cite_roles="system")[1:]) == [
        ("kb", DOCUMENTS[0]["text"]),
        (1, DOCUMENTS[1]),
        ("message-0", "Be fine."),
        ("c", "Paris is. Not"),
    ]
    assert sources(*encoded(CHAT, pairs="It is.")[1:])[:2] == [(0, "It is."), ("c", "Paris is.")]


def test_deleting_sources_of_both_kinds_gives_the_prompt_without_them():
    tokenizer, _, text = encoded(CHAT, documents=DOCUMENTS)
    question = {
        "role": "user",
        "content": f"Context: A\nIt was dull.\n\nThe plot is bad.\n\nQuery: {QUESTION}",
    }
    chat = [CHAT[0], question, CALL | {"content": ""}, CHAT[3] | {"content": "Paris is."}]
    assert text.rewritten(np.isin(text.tokens["source_ids"], [0, 4])).tolist() == rendered(tokenizer, chat)


def test_a_template_with_a_place_for_documents_and_tools_gets_them_there():
    documents = [{"doc_id": 7, "title": "A", "text": 'It is "good".\nIt was <s> dull.'}, {"text": "Not bad."}]
    tools, chat = [{"name": "f"}], [{"role": "user", "content": QUESTION}]
    tokenizer, item, text = encoded(QUESTION, WITH_DOCUMENTS, documents=documents[1:], tools=tools)
    assert text.tokens["input_ids"].tolist() == rendered(
        tokenizer, chat, documents=documents[1:], tools=tools
    )
    tokenizer, item, text = encoded(QUESTION, WITH_DOCUMENTS, documents=documents)
    assert [name for name, _ in sources(item, text)] == [7, 7, 1]
    assert set(text.tokens["source_ids"]) == {-1, 0, 1, 2}
    assert (text.tokens["input_ids"] == tokenizer.bos_token_id).sum() == 2  # the document's is only text


def test_a_document_that_a_message_holds_is_cited_there_and_not_read_twice():
    chat = [*CHAT[:3], CHAT[3] | {"content": f"Found: {DOCUMENTS[0]['text']} Not"}]
    tokenizer, item, text = encoded(chat, TEMPLATES["tools"], documents=DOCUMENTS[:1])
    assert sources(item, text) == [
        ("kb", "It is good."),
        ("kb", "It was dull."),
        ("c", "Found:"),
        ("c", "Not"),
    ]
    assert text.tokens["input_ids"].tolist() == rendered(tokenizer, chat)


@given(
    st.lists(st.text('ab .\n"é猫', max_size=12), max_size=3),
    st.sampled_from(["word", "sentence", "document"]),
)
def test_a_source_lies_in_its_own_document(texts, unit):
    explainer = writer(chats=True)
    (item,) = explainer._corpus(
        QUESTION, {"documents": [{"text": own, "title": "T"} for own in texts], "sources": unit}
    )
    text = explainer._pipeline.encoder.prompt(item)
    for number, own in enumerate(texts):
        found = "".join(words for name, words in sources(item, text) if name == number)
        assert "".join(found.split()) == "".join(own.split())


@pytest.mark.usefixtures("_all_supported")
def test_support_and_citations_follow_their_definitions():
    explainer, asked = writer(), {"responses": RESPONSE, "template": "{pair} {text}"}
    (result,) = explainer.explain(QUESTION, documents=DOCUMENTS, **asked)
    own = explainer.tokenizer("The plot is.", add_special_tokens=False)["input_ids"]

    def surprise(context):
        prompt = explainer.tokenizer(f"{context} {QUESTION}")["input_ids"]
        return -all_log_probabilities(explainer, prompt + own)[len(prompt) - 1 + np.arange(len(own)), own]

    first = result.outputs[0]
    bare = surprise("A\n\n\n")
    assert abs(first.support - (bare - surprise(result.pair)).clip(0).sum() / bare.sum()) < 1e-4
    assert any(statement.citations for statement in result.outputs)
    for statement in (own for own in result.outputs if own.citations):
        scores = [citation.score for citation in statement.citations]
        assert scores == sorted(statement.source_scores["mask_gradient"], reverse=True)[: len(scores)]
        for citation in statement.citations:
            assert {"kb": DOCUMENTS[0]["text"], 1: DOCUMENTS[1]}[citation.id][
                slice(*citation.span)
            ] == citation.text


def test_no_source_is_an_answer():
    (found_none,) = writer().explain(QUESTION, documents=[], responses=RESPONSE)
    assert [(own.support, own.citations) for own in found_none.outputs] == [(0, [])] * 2
    assert not found_none.notes
    (bare,) = writer().explain(QUESTION, responses=RESPONSE)
    assert [own.support for own in bare.outputs] == [None] * 2


@pytest.mark.usefixtures("_all_supported")
@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_citations_and_ids_are_saved_whole(tmp_path, suffix):
    asked = {
        "documents": [DOCUMENTS] * 2,
        "responses": [RESPONSE] * 2,
        "ids": [0, "0"],
        "template": "{pair} {text}",
    }
    writer().explain([QUESTION] * 2, **asked, checkpoint=tmp_path / "run")
    results = writer().explain([QUESTION] * 2, **asked, checkpoint=tmp_path / "run")
    results.save(path := tmp_path / f"saved{suffix}")
    rows = [json.loads(json.dumps(own.to_dict())) for own in results]
    assert [own.to_dict() for own in jx.load_results(path)] == rows
    assert [own["id"] for own in rows] == [0, "0"]
    assert list(results[0].to_pandas("source")["document"][:3]) == ["kb", "kb", 1]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"documents": [{"content": "a"}]}, "Document 0 of text 0 is .* its 'text'"),
        ({"documents": [{"text": "a", "id": 1.5}]}, "id of document 0"),
        ({"documents": [{"text": "a", "id": 1}, "b"]}, "another has its position"),
        ({"documents": ["a"], "pairs": "b"}, "beside another context"),
        ({"documents": [["a"], ["b"]]}, "one list for each text"),
        ({"documents": ["a"], "sources": [[(0, 1)]]}, "not spans"),
        ({"documents": ["a"] * 10_001}, "the limit is 10,000"),
        ({"cite_roles": ["sytem"]}, "Did you mean 'system'"),
        ({"tools": "search"}, "list of JSON schemas"),
    ],
)
def test_bad_requests_are_refused(request_, message):
    with pytest.raises(jx.JaxplainError, match=message):
        writer().explain(QUESTION, **request_)


def test_statements_in_turn_score_as_each_does_alone():
    """One has more terms than a block of logits, and the methods read three kinds of backward pass."""
    explainer, response = writer(), "It is. " + "the film is good and " * 7 + "bad. Not"
    methods = ["mask_gradient", "gradsam", "attn_lrp"]
    (result,) = explainer.explain(
        "who", methods, pairs="It is.", responses=response, template="{pair} {text}"
    )
    batch = jx.encode(
        explainer.tokenizer, "who", "It is.", sources="sentence", responses=response, template="{pair} {text}"
    )
    longest, offsets = result.outputs[1], np.array(result.offsets)
    is_own = (
        (np.array(result.sequence_ids) == 2)
        & (offsets[:, 1] > longest.span[0])
        & (offsets[:, 1] <= longest.span[1])
    )
    assert is_own.sum() > 32
    for method in methods:
        alone = getattr(jx, method)(explainer.params, batch, jx.at(np.flatnonzero(is_own)))[0]
        assert error(longest.scores[method], alone) < 1e-4


def test_a_spare_row_of_a_batch_runs_no_statement(monkeypatch):
    counts, map_first = [], target.map_first

    def counting(function, stacked, count):
        jax.debug.callback(lambda own: counts.append(int(own)), count)
        return map_first(function, stacked, count)

    monkeypatch.setattr(target, "map_first", counting)
    explainer = writer(batch_tokens=96)
    asked = {"pairs": "It is.", "responses": ["It is. Not"] * 5, "template": "{pair} {text}"}
    explainer.explain(["who"] * 5, "random", **asked)
    assert set(counts) == {0, 2}


def test_a_written_response_has_the_probabilities_of_the_same_one_given():
    asked = {"pairs": "It is good.", "template": "{pair} {text}", "max_new_tokens": 5, "statements": "token"}
    (result,) = writer().explain(QUESTION, **asked)
    ids = writer().tokenizer.convert_tokens_to_ids(result.tokens)
    places = np.flatnonzero(np.array(result.sequence_ids) == 2)
    expected = all_log_probabilities(writer(), ids)[places - 1, np.array(ids)[places]]
    assert error(np.log([own.probability for own in result.outputs]), expected) < 1e-5


@contextmanager
def compilations():
    found = []

    def listen(event, *_, **__):
        found.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_after_warming_up_threads_compile_nothing_and_get_their_own_results():
    explainer = writer(max_length=64)
    explainer.warm_up()

    def answer(size):
        response = " ".join(["It is."] * (size % 4)) or None
        (result,) = explainer.explain(
            "who", documents=["It is."] * size, responses=response, max_new_tokens=4
        )
        return result.to_dict()

    with compilations() as found, ThreadPoolExecutor(4) as threads:
        together = list(threads.map(answer, range(1, 7)))
    assert not found
    assert together == list(map(answer, range(1, 7)))
    assert not any(own["skipped"] for own in together)
