"""A server in a thread of the test, around a tiny model of each task."""

import json
import shutil
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import jaxplain as jx
from jaxplain.serving.server import Server, listening
from jaxplain.serving.service import Service
from tests.embedders import embedder_folder
from tests.families import checkpoint, model, tokenizer
from tests.generation.writing import CHAT_TEMPLATE

_SCRATCH = tempfile.TemporaryDirectory()
_HEADS = {"classes": "classifier", "scores": "regression", "answers": "qa", "blanks": "lm"}


@cache
def _tagger():
    folder = shutil.copytree(checkpoint(), Path(_SCRATCH.name) / "tagger")
    changes = {
        "architectures": ["BertForTokenClassification"],
        "id2label": dict(enumerate(["B-X", "B-Y", "B-Z"])),
    }
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )
    return folder


def new_explainer(task="classes"):
    if task == "responses":
        own = jx.load_tokenizer(checkpoint("llama", "lm"))
        own.chat_template = CHAT_TEMPLATE
        return jx.Explainer(model("llama", "lm"), own)
    if task in _HEADS:
        return jx.Explainer(model("bert", _HEADS[task]), tokenizer())
    return jx.Explainer(_tagger() if task == "entities" else embedder_folder())


@contextmanager
def serving(task="classes", methods=None, token=None, opened=None, max_tokens=256):
    service, listener = Service(new_explainer(task), methods, max_tokens), listening("127.0.0.1", 0, token)
    server = Server(service, listener, token, opened)
    (thread := threading.Thread(target=server.run, args=[[listener]])).start()
    try:
        yield server.address, service
    finally:
        server.should_exit = True
        thread.join()


def request(address, content=None, path="/explain", **headers):
    """The status, and the JSON of the answer."""
    connection = HTTPConnection(address.removeprefix("http://"), timeout=120)
    body = json.dumps(content) if isinstance(content, dict | list) else content
    try:
        connection.request("GET" if content is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()
