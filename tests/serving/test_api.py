import asyncio
import base64
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from jaxplain import JaxplainError
from jaxplain.results.views.changes import Removed
from jaxplain.serving.batcher import Batcher
from jaxplain.serving.body import Body, arguments_of
from jaxplain.serving.limits import MOST_BODY_BYTES, MOST_WAITING
from jaxplain.serving.removal import without
from jaxplain.serving.server import listening
from tests.cli.running import finish, start, write_corpus
from tests.families import checkpoint, explainer, sentences
from tests.generation.writing import writer
from tests.serving.running import request, serving
from tests.support import error, exhaustive

TOKEN = "a secret of the test"


@pytest.fixture(scope="module")
def served():
    with serving(max_tokens=40) as found:
        yield found


@pytest.mark.slow
def test_after_warming_up_many_clients_get_pythons_scores_and_compile_nothing():
    texts, compiled = sentences(60, longest=9), []
    expected = [explainer().explain(texts, target=own) for own in (None, 2)]

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    with serving(methods=["gradsam"], max_tokens=100) as (address, service), ThreadPoolExecutor(8) as clients:
        service.warm_up()
        bodies = [
            {"text": text, "id": row} | ({"target": 2} if row % 3 else {}) for row, text in enumerate(texts)
        ]
        jax.monitoring.register_event_duration_secs_listener(listen)
        answers = [request(address, bodies[0]), *clients.map(lambda own: request(address, own), bodies[1:])]
        jax.monitoring.unregister_event_duration_listener(listen)
    for row, (status, found) in enumerate(answers):
        right = expected[bool(row % 3)][row].to_dict()
        assert status == 200 and (found["id"], found["row"]) == (row, 0) and found.keys() > right.keys()
        assert (
            found["target"] == right["target"]
            and error(found["scores"]["gradsam"], right["scores"]["gradsam"]) < 1e-4
        )
    assert not compiled


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "Cannot read"),
        ("[" * 100_000, "Cannot read"),
        (b'{"text": "\xff"}', "Cannot read"),
        ({}, "either `text` or `messages`"),
        ({"text": 3}, "$.text"),
        ({"text": " "}, "the text is empty"),
        ({"text": "a " * 50}, "the limit is 40"),
        ({"text": "a", "target": "nothing"}, "no class 'nothing'"),
        ({"text": "a", "label": "meh"}, "no class 'meh'"),
        ({"text": "a", "target": [0, 1]}, "no class"),
        ({"text": "a", "documents": ["b"]}, "takes no documents"),
        ({"text": "a", "model": "other"}, "unknown field `model`"),
        ({"text": "a", "checkpoint": "folder"}, "unknown field `checkpoint`"),
        ({"text": "a", "chat_options": {"chat_template": "{{ 1 }}"}}, "cannot change the chat template"),
        ({"text": "a", "methods": "gradsom"}, "Did you mean 'gradsam'"),
        ({"text": "a", "methods": ["mask_lrp: head_mask = mask.json"]}, "cannot name a file"),
        ({"text": "a", "methods": ["decoded_grad_cam:lm_head=other"]}, "cannot name a file"),
        ({"text": "a", "methods": ["iterative_removal:base=at2:head_weights=a.json"]}, "too slow"),
        ({"text": "a", "methods": ["integrated_gradients:steps=129"]}, "limit of 128"),
        ({"text": "a", "methods": ["gradsam"] * 9}, "length <= 8"),
    ],
    ids=lambda own: str(own)[:50],
)
def test_a_bad_request_is_told_why(served, content, cause):
    status, answer = request(served[0], content)
    assert status == 422 and cause in answer["error"]


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(served):
    assert request(served[0], "{}", **{"Content-Length": str(1 << 30)})[0] == 413
    assert request(served[0], " " * 4 * MOST_BODY_BYTES, Connection="close")[0] == 413
    assert request(served[0], iter([b" " * MOST_BODY_BYTES, b" "]))[0] == 413


def test_the_lists_of_methods_are_bounded():
    with serving() as (address, _):
        specs = [f"mask_gradient:weight=0.{number}1" for number in range(33)]
        causes = [request(address, {"text": " ", "methods": own})[1]["error"] for own in [*specs, specs[0]]]
    assert ["lists of methods" in own for own in causes[-3:]] == [False, True, False]


def test_the_description_and_the_health_check(served):
    assert request(served[0], path="/health") == (200, {"status": "ok"})
    schema = request(served[0], path="/openapi.json")[1]["components"]["schemas"]["Body"]
    assert {"text", "messages", "pair", "documents", "response", "methods", "target"} < set(
        schema["properties"]
    )


def test_only_this_machines_own_pages_are_answered(served):
    def status(**headers):
        return request(served[0], path="/health", **headers)[0]

    assert [status(Host=own) for own in ("localhost:9", "[::1]", "other.example", "localhost.example:1")] == [
        200,
        200,
        403,
        403,
    ]
    assert [status(Origin=own) for own in (served[0], "http://127.0.0.1:1", "null")] == [200, 403, 403]


def test_a_token_is_needed_beyond_loopback_and_then_by_all():
    for host, token, cause in (("0.0.0.0", None, "needs a token"), ("127.0.0.1", "", "could be guessed")):
        with pytest.raises(JaxplainError, match=cause):
            listening(host, 0, token)
    basic = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    with serving(token=TOKEN) as (address, _):
        offers = ("", "Bearer wrong", "Basic é", f"Bearer {TOKEN}", basic)
        statuses = [
            request(address, path="/openapi.json", Authorization=own, Host="lab.example")[0] for own in offers
        ]
    assert statuses == [401, 401, 401, 200, 200]


def test_waiting_requests_share_a_batch_and_keep_their_own_errors():
    batches = []

    def work(items):
        batches.append(items)
        return [1 / own for own in items]

    async def ask():
        batcher = Batcher()
        jobs = [batcher.result(work, kind, item) for kind, item in zip("abab", (1, 2, 0, 4), strict=True)]
        return await asyncio.gather(*jobs, return_exceptions=True)

    one, half, failure, quarter = asyncio.run(ask())
    assert (one, half, quarter) == (1, 0.5, 0.25) and isinstance(failure, ZeroDivisionError)
    assert batches == [[1, 0], [1], [0], [2, 4]]


def test_a_full_queue_refuses_at_once_and_stopping_answers_all(monkeypatch):
    released = threading.Event()
    with ThreadPoolExecutor(MOST_WAITING) as clients:
        with serving() as (address, service):
            monkeypatch.setattr(service, "_explained", lambda bodies: released.wait() and bodies)
            waiting = [clients.submit(request, address, {"text": "a"}) for _ in range(MOST_WAITING)]
            while service._waiting < MOST_WAITING:
                time.sleep(0.01)
            status, answer = request(address, {"text": "a"})
        released.set()
    assert status == 503 and "are waiting" in answer["error"]
    assert {own.result()[0] for own in waiting} == {503}


def test_a_removal_reaches_titles_messages_and_documents_that_a_message_holds():
    quoted = "the cast was dull and bad"
    body = Body(
        messages=[{"role": "system", "content": f"😀 {quoted}"}, {"role": "user", "content": "who is bad"}],
        documents=[quoted, {"title": "a plot", "text": "Good. Fine."}],
        response="not",
    )
    (record,) = writer(chats=True, max_length=None).explain(**arguments_of([body]), methods="random")

    def changed(unit, text):
        return without(body, record, Removed(unit, getattr(record, f"{unit}s").index(text)))

    assert changed("word", "dull").documents[0] == "the cast was and bad"
    assert changed("word", "dull").messages[0]["content"] == "😀 the cast was and bad"
    assert changed("word", "who").messages == [body.messages[0], {"role": "user", "content": "is bad"}]
    assert changed("word", "plot").documents == [quoted, {"title": "a", "text": "Good. Fine."}]
    assert changed("source", "Good.").documents[1] == {"title": "a plot", "text": "Fine."}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, exhaustive(signal.SIGINT)])
def test_the_command_opens_on_its_file_and_stops_cleanly(number, tmp_path):
    flags = "--input", write_corpus(tmp_path / "in.tsv", 6), "--method", "random", "--max-tokens", 12
    process = start("serve", "--model", checkpoint(), "--port", 0, *flags)
    try:
        address = process.stdout.readline().strip()
        assert request(address, path="/rows/1") == (200, {"text": sentences(6)[1], "label": "plain"})
        assert list(request(address, {"text": "good"})[1]["scores"]) == ["random"]
    finally:
        process.send_signal(number)
    assert finish(process)[1].endswith("Stopped.\n")
