"""jaxplain against PyTorch and Captum, interleaved in one run, after checking that their results agree.

Without --model it makes a random BERT-base, and without --data random texts. Without PyTorch it times
jaxplain alone.
"""

import argparse
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
from scipy.stats import spearmanr

import jaxplain as jx
from bench.common import (
    RESULTS,
    Peak,
    block_weights,
    interleaved,
    machine,
    peak_gigabytes,
    read,
    record,
    seconds,
    worst_error,
)
from bench.synthetic import random_texts, write_random_bert
from jaxplain.runtime.corpus import Corpus, gold_column
from jaxplain.training.examples import Epochs, prepare
from jaxplain.training.step import adamw, loss, make_steps, stacked

EIGHT_METHODS = (
    "gradsam", "attcat", "cat", "raw_attention", "attention_rollout", "attention_gradient",
    "attention_x_gradient", "generic_attention",
)  # fmt: skip
TEN_METHODS = (*EIGHT_METHODS, "gradient_x_input", "layer_grad_cam")
PENALTY_STEPS = 3
DTYPES = ("float32", "bfloat16")


class Setup:
    def __init__(self, model, data, rounds, texts, peers):
        self.model, self.data, self.rounds, self._texts = str(model), data, rounds, texts
        self.peers = peers and find_spec("torch") is not None

    def sentences(self, count):
        count = self._texts or count
        return read(self.data, "sst2/dev.tsv", count) if self.data else random_texts(count)

    def explainer(self, dtype="float32", **settings):
        return jx.Explainer(self.model, dtype=dtype, progress=False, **settings)

    def peer(self, dtype="float32", trial=None, sizes=(8, 16, 32), **settings):
        """With a `trial`, at the batch size that does it fastest."""
        from bench.peers import Peer

        peer = Peer(self.model, dtype, **settings)

        def time_at(size):
            peer.batch_size = size
            return seconds(partial(trial, peer))

        if trial:
            peer.gradsam(["a"] * 2)
            peer.batch_size = min(sizes, key=time_at)
        return peer


def _scores(explainer, texts, method="gradsam"):
    return [result.scores[method] for result in explainer.explain(texts, method)]


def _explaining(setup, texts, method="gradsam", dtype="float32"):
    return partial(_scores, setup.explainer(dtype), texts, method)


def _agreed(error, allowed):
    if not error <= allowed:
        raise SystemExit(f"The results differ by {error:.2g}, so their times cannot be compared.")
    return error


def gradsam(setup):
    texts, results, exact = setup.sentences(256)[0], {}, None
    for dtype in DTYPES:
        explainer, peak = setup.explainer(dtype), Peak(dtype)
        jobs = {"jaxplain": partial(_scores, explainer, texts), "peak": peak}
        ours, once = jobs["jaxplain"](), {}
        exact, result = exact or ours, {"texts": len(texts), "tokens": sum(map(len, ours))}
        if dtype != "float32":
            result["spearman_with_float32"] = np.mean(
                [spearmanr(a, b).statistic for a, b in zip(ours, exact, strict=True)]
            )
        if setup.peers:
            peer = setup.peer(dtype, lambda peer: peer.gradsam(texts))
            jobs["pytorch_tuned"], result["pytorch_batch_size"] = (
                partial(peer.gradsam, texts),
                peer.batch_size,
            )
        if setup.peers and dtype == "float32":
            loop = setup.peer(tuned=False)
            result["error_against_pytorch"] = _agreed(
                worst_error(ours, loop.gradsam(texts[:8]) + peer.gradsam(texts[8:])), 1e-3
            )
            once["pytorch_loop"] = seconds(partial(loop.gradsam, texts))
        times = interleaved(jobs, setup.rounds)
        times = {name: own for name, own in (times | once).items() if name != "peak"}
        results[dtype] = result | {
            "seconds": times,
            "speedup": {name: own / times["jaxplain"] for name, own in times.items() if name != "jaxplain"},
            "texts_per_second": len(texts) / times["jaxplain"],
            "peak_gflops": peak.flops / 1e9,
            "share_of_peak": 4
            * block_weights(explainer.params)
            * result["tokens"]
            / times["jaxplain"]
            / peak.flops,
            "compile_seconds": explainer._pipeline.engine.compile_seconds,
            "peak_gigabytes": peak_gigabytes(_explaining, setup, texts, "gradsam", dtype),
        }
    return results


def sharing(setup):
    texts, explainer = setup.sentences(128)[0], setup.explainer()
    methods = {
        "gradsam": "gradsam",
        "ten_methods": TEN_METHODS,
        "transformer_attribution": "transformer_attribution",
    }
    jobs = {name: partial(explainer.explain, texts, own) for name, own in methods.items()}
    for job in jobs.values():
        job()
    times = interleaved(jobs, setup.rounds)
    return {
        "texts": len(texts),
        "seconds": times,
        "times_gradsam": {k: own / times["gradsam"] for k, own in times.items()},
    }


def integrated_gradients(setup):
    texts = setup.sentences(16)[0]
    jobs = {"jaxplain": _explaining(setup, texts, "integrated_gradients:steps=25")}
    ours, result = jobs["jaxplain"](), {"texts": len(texts), "steps": 25}
    if setup.peers and find_spec("captum"):
        peer = setup.peer(trial=lambda peer: peer.integrated_gradients(texts[:4], 25, 50), sizes=(1, 2, 4))
        jobs["captum"], result["captum_batch_size"] = (
            partial(peer.integrated_gradients, texts, 25, 50),
            peer.batch_size,
        )
        result["error_against_captum"] = _agreed(worst_error(ours, jobs["captum"]()), 1e-2)
    times = interleaved(jobs, setup.rounds)
    memory = {
        steps: peak_gigabytes(_explaining, setup, texts[:1], f"integrated_gradients:steps={steps}")
        for steps in (16, 512)
    }
    speedup = {name: own / times["jaxplain"] for name, own in times.items() if name != "jaxplain"}
    return result | {"seconds": times, "speedup": speedup, "peak_gigabytes_by_steps": memory}


def evaluation(setup, dtype="float32"):
    """The peers take minutes, so each runs once, between runs of ours."""
    texts, explainer, peak = setup.sentences(32)[0], setup.explainer(dtype), Peak(dtype)
    pipeline, run_tokens = explainer._pipeline, []
    run_logits = pipeline.logits
    pipeline.logits = lambda rows: (
        run_tokens.extend(len(row["input_ids"]) for row in rows) or run_logits(rows)
    )
    job = partial(explainer.evaluate, texts, EIGHT_METHODS, ["aopc", "log_odds"])
    ours = job().results
    own_tokens = sum(len(result.tokens) for result in explainer.explain(texts, "random"))
    flops = 2 * block_weights(explainer.params) * (sum(run_tokens) + 3 * own_tokens)
    result, times, own_times = {"texts": len(texts), "forward_passes": len(run_tokens)}, {}, []
    peers = {}
    if setup.peers:
        rows = [ids for ids in setup.peer().encode(texts[:8]) for _ in range(32)]
        peers["pytorch_tuned"] = setup.peer(
            dtype, lambda peer: peer.log_probabilities(rows), sizes=(16, 32, 64, 128)
        )
        peers |= {"pytorch_loop": setup.peer(tuned=False)} if dtype == "float32" else {}
    for name, peer in [(None, None), *peers.items()]:
        if peer:
            found = {}
            times[name] = seconds(lambda peer=peer, found=found: found.update(peer.evaluate(texts)))
            error = max(
                abs(ours[method][key]["mean"] - value)
                for method in found
                for key, value in found[method].items()
            )
            result[f"difference_from_{name}"] = _agreed(error, 1e-3) if dtype == "float32" else error
        peak()
        own_times.append(seconds(job))
        peak()
    own = float(np.median(own_times))
    return result | {
        "seconds": {"jaxplain": own, **times},
        "speedup": {name: theirs / own for name, theirs in times.items()},
        "share_of_peak": flops / own / peak.flops,
    }


def penalty(setup):
    """AdamW steps on cross-entropy, with dropout, plus the share of Grad-SAM on some tokens."""
    (texts, labels), explainer = setup.sentences(32), setup.explainer()
    pipeline, model = explainer._pipeline, explainer.params
    examples = prepare(
        pipeline, Corpus(texts, None, model.config, gold=gold_column(labels, None, model.config)), "training"
    )
    avoided = sorted({int(text["input_ids"][1]) for text in examples.texts})
    term, call = jx.Penalty(jx.avoid_tokens(avoided)), explainer._calls("gradsam", 0)["gradsam"]
    batch, key = next(Epochs(examples, len(texts), 1, 1, 0, False).batches(0)), jax.random.key(0)
    calm = model.configured(hidden_dropout=0.0, attention_dropout=0.0, head_dropout=0.0)
    value = float(jax.jit(loss, static_argnums=3)(calm, jax.tree.map(lambda x: x[0], batch), key, term, call))
    optimizer = adamw(1e-8, 1000, 0, 0.01, 1.0)  # so small a rate that every step does the same work
    step, state = make_steps(optimizer, term), [jax.tree.map(jax.numpy.copy, model), optimizer.init(model)]

    def ours():
        *state[:], value = step(*state, stacked([batch]), key, 0, PENALTY_STEPS, call)
        return state, value

    jobs, result = (
        {"jaxplain": ours},
        {"texts": len(texts), "steps": PENALTY_STEPS, "first_call_seconds": seconds(ours)},
    )
    if setup.peers:
        first = setup.peer().penalty_step(texts, labels, avoided)(dropout=False)
        result["error_against_pytorch"] = _agreed(abs(first - value) / value, 1e-3)
        peer = setup.peer(trial=lambda peer: peer.penalty_step(texts, labels, avoided)(), sizes=(8, 16))
        their_step, result["pytorch_batch_size"] = peer.penalty_step(texts, labels, avoided), peer.batch_size
        their_step()
        jobs["pytorch_tuned"] = lambda: [their_step() for _ in range(PENALTY_STEPS)]
    times = interleaved(jobs, setup.rounds)
    return result | {
        "seconds": times,
        "speedup": {k: own / times["jaxplain"] for k, own in times.items() if k != "jaxplain"},
    }


def decompx(setup):
    tokens = jx.load_tokenizer(setup.model).model_max_length
    return {
        "tokens": tokens,
        "peak_gigabytes": peak_gigabytes(_explaining, setup, ["a " * (tokens - 2)], "decompx"),
    }


JOBS = {job.__name__: job for job in (gradsam, sharing, integrated_gradients, evaluation, penalty, decompx)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--model", help="a BERT classifier's name or folder")
    parser.add_argument("--data", help="the folder that holds sst2/dev.tsv")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--texts", type=int, help="in place of each job's own number")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--output", type=Path, default=RESULTS / "speed.json")
    given = parser.parse_args(arguments)
    if unknown := set(given.jobs) - set(JOBS):
        parser.error(f"no job {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(
            given.model or write_random_bert(Path(scratch)),
            given.data,
            given.rounds,
            given.texts,
            given.peers,
        )
        inputs = {"model": Path(given.model or "random").name, "data": "real" if given.data else "random"}
        for name in given.jobs or JOBS:
            record(given.output, name, JOBS[name](setup) | inputs | {"machine": machine()})


if __name__ == "__main__":
    main()
