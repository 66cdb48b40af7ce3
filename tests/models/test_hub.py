"""Loading by name, from a Hub of our own on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub.constants
import pytest

import jaxplain as jx
from jaxplain.checkpoints import hub
from tests.embedders import embedder_folder
from tests.families import checkpoint

MAIN, OLD = "a" * 40, "b" * 40


@pytest.fixture(params=["lists its files", "does not"])
def server(tmp_path, monkeypatch, request):
    lists, asked = request.param == "lists its files", []
    folders = {commit: shutil.copytree(checkpoint(), tmp_path / commit) for commit in (MAIN, OLD)}
    path = folders[OLD] / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_max_length": 7}))
    silent, done = threading.Event(), threading.Event()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            if silent.is_set():
                done.wait(60)
                return
            asked.append(self.path)
            revision, name = self.path.split("/")[-2:]
            if is_listing := self.path.startswith("/api/models/"):
                revision = name if revision == "revision" else "main"
            commit = {"main": MAIN, "old": OLD}.get(revision, revision)
            file = folders.get(commit, tmp_path) / name
            content = file.read_bytes() if file.is_file() else b""
            if is_listing and lists and commit in folders:
                files = [{"rfilename": own.name} for own in folders[commit].iterdir()]
                content = json.dumps({"id": "some/model", "sha": commit, "siblings": files}).encode()
            self.send_response(200 if content else 404)  # a mirror's 404 gives no reason
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as own:
        threading.Thread(target=own.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{own.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        for name, value in {"CACHE": str(tmp_path / "cache"), "OFFLINE": False, "ETAG_TIMEOUT": 1}.items():
            monkeypatch.setattr(huggingface_hub.constants, f"HF_HUB_{name}", value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        own.silent, own.folders, own.asked, own.lists = silent, folders, asked, lists
        yield own
        done.set()
        own.shutdown()
    hub._snapshots.clear()


def test_the_tokenizer_comes_from_the_models_revision(server):
    assert jx.Explainer(jx.load_model("some/model", revision="old")).tokenizer.model_max_length == 7
    assert jx.Explainer(jx.load_model("some/model")).tokenizer.model_max_length == 64
    with pytest.raises(jx.JaxplainError, match="neither a folder nor a model"):
        jx.finetune("some/model", ["a", "film"], [0, 1], revision="unknown")


def test_a_cached_model_takes_one_request_and_a_new_commit_is_seen(server):
    jx.Explainer("some/model")
    hub._snapshots.clear()
    server.asked.clear()
    assert jx.Explainer("some/model").tokenizer.model_max_length == 64
    assert (len(server.asked) == 1) == server.lists

    hub._snapshots.clear()
    (Path(huggingface_hub.constants.HF_HUB_CACHE) / "models--some--model/refs/main").write_text(OLD)
    assert jx.Explainer("some/model", revision="old").params.config.revision == OLD
    assert jx.Explainer("some/model").params.config.revision == MAIN


@pytest.mark.parametrize(("revision", "offline"), [(None, False), (MAIN, True)])
def test_a_cached_model_loads_when_the_hub_is_silent(server, monkeypatch, revision, offline):
    jx.load_model("some/model")
    hub._snapshots.clear()
    server.silent.set()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
    assert jx.Explainer("some/model", revision=revision).params.config.revision == MAIN


@pytest.mark.parametrize("alone", [True, False])
def test_an_adapter_is_refused_by_name(server, alone):
    (server.folders[MAIN] / "adapter_config.json").write_text("{}")
    if alone:
        (server.folders[MAIN] / "config.json").unlink()
    for name in ("some/model", server.folders[MAIN]):
        with pytest.raises(jx.JaxplainError, match="PEFT adapter.*merge_and_unload"):
            jx.load_model(name)


def test_an_embedders_settings_are_not_taken_as_absent_when_the_hub_is_silent(server):
    (server.folders[MAIN] / "modules.json").write_text((embedder_folder() / "modules.json").read_text())
    jx.load_model("some/model")
    hub._snapshots.clear()
    server.silent.set()
    with pytest.raises(jx.JaxplainError, match="Cannot download"):
        jx.load_tokenizer("some/model", task="similarity")
