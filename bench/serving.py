"""`jaxplain serve` with the README's model, in a process of its own: edits in a browser, and many clients at once."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from os import environ
from pathlib import Path

import numpy as np

import jaxplain as jx
from bench.common import DEFAULT_MODEL, RESULTS, machine, read, record, worst_error
from bench.contestants import agreed

CLIENTS, REQUESTS, ROUNDS = 16, 1000, 2
SENTENCE = "The plot is thin, but the cast is wonderful, and the music stays with you long after the end."
# From a key to the frame that shows its map.
_TIMED_EDIT = """(text) => new Promise((done) => {
  const field = document.querySelector("[name=text]"), start = performance.now();
  new MutationObserver((_, own) => (own.disconnect(), requestAnimationFrame(() => done(performance.now() - start))))
    .observe(document.querySelector(".view"), { childList: true });
  field.value = text;
  field.dispatchEvent(new Event("input", { bubbles: true }));
})"""
REFUSED = [
    (422, '{"text": "cut off'),
    (422, json.dumps({"text": 7})),
    (422, json.dumps({"text": "fine", "target": "NEUTRAL"})),
    (422, json.dumps({"text": "fine", "methods": ["mask_lrp:head_mask=mask.json"]})),
    (422, json.dumps({"text": "long " * 5000})),
    (413, json.dumps({"text": "long " * 250_000})),
]


@contextmanager
def started(model):
    """Its address, its process, the seconds until it was ready, and how often it has compiled by now."""
    command = sys.executable, "-m", "jaxplain", "serve", "--model", model, "--port", "0"
    start = time.perf_counter()
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=environ | {"JAX_LOG_COMPILES": "1"}, text=True
        ) as process,
    ):
        try:
            address = process.stdout.readline().strip()
            seconds = time.perf_counter() - start
            yield address, process, seconds, lambda: Path(log.name).read_text().count("Compiling ")
        finally:
            process.terminate()


def edits(address):
    """The sentence grows a letter at a time."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        page.wait_for_selector("article")
        times = [page.evaluate(_TIMED_EDIT, SENTENCE[:end]) for end in range(45, len(SENTENCE) + 1)]
    return {"count": len(times), "median_milliseconds": np.median(times), "slowest_milliseconds": max(times)}


def mixed_requests(data):
    """Of ten, one is to be refused, and some of the others have a target or the page's two methods."""
    generator, sentences = np.random.default_rng(0), read(data, "sst2/dev.tsv")[0]
    requests = []
    for number in range(REQUESTS):
        count = generator.choice([1, 4], p=[0.95, 0.05])
        options = generator.choice([{}, {"methods": ["gradsam", "mask_gradient"], "target": 0}], p=[0.8, 0.2])
        body = json.dumps({"text": " ".join(generator.choice(sentences, count)), **options})
        requests.append(REFUSED[number // 10 % len(REFUSED)] if number % 10 == 9 else (200, body))
    return requests


def _post(address, body):
    connection = HTTPConnection(address.removeprefix("http://"))
    connection.request("POST", "/explain", body)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def sent(address, requests, clients):
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        answers = list(pool.map(partial(_post, address), [body for _, body in requests]))
    seconds = time.perf_counter() - start
    for (expected, body), (status, answer) in zip(requests, answers, strict=True):
        if status != expected or (status != 200 and not answer["error"]):
            raise SystemExit(f"{body:.80} got {status}: {answer}")
    return seconds, [answer for status, answer in answers if status == 200]


def error_against_python(model, requests, answers):
    explainer, errors = jx.Explainer(model), []
    bodies = [json.loads(body) for status, body in requests if status == 200]
    for is_plain in (True, False):
        alike = [own for own in zip(bodies, answers, strict=True) if ("target" not in own[0]) == is_plain]
        options = {name: own for name, own in alike[0][0].items() if name != "text"}
        results = explainer.explain([body["text"] for body, _ in alike], **options)
        for method in results[0].scores:
            served = [np.array(answer["scores"][method]) for _, answer in alike]
            errors.append(worst_error(served, [own.scores[method] for own in results]))
    return agreed(max(errors), 1e-3)


def _gigabytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024 / 1e9


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds sst2/")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--output", type=Path, default=RESULTS / "serving.json")
    given = parser.parse_args(arguments)
    requests, times = mixed_requests(given.data), {1: [], CLIENTS: []}
    with started(given.model) as (address, process, starting, compilations):
        ahead, result = compilations(), {"start_seconds": starting, "edits": edits(address)}
        memory = [_gigabytes(process)]
        for clients in [*times] * ROUNDS:
            seconds, answers = sent(address, requests, clients)
            times[clients].append(seconds)
            memory.append(_gigabytes(process))
        result |= {"compilations": {"ahead": ahead, "later": compilations() - ahead}, "gigabytes": memory}
    result |= {"requests": REQUESTS, "refused": REQUESTS - len(answers), "seconds_by_clients": times}
    result["error_against_python"] = error_against_python(given.model, requests, answers)
    record(given.output, "serving", result | {"machine": machine()})


if __name__ == "__main__":
    main()
