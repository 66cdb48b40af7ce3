"""Patching on GPT-2's indirect-object task (Wang et al. 2022): what it finds, and how fast. `speed` is timed."""

import argparse
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxplain as jx
from bench.common import RESULTS, interleaved, machine, record
from bench.contestants import agreed
from jaxplain.methods.patching.edges import edge_names

MODEL, PROMPTS, TIMED = "openai-community/gpt2", 50, 4
NAMES = "Mary John Tom James Dan Sarah Paul Anna Mark Kate Alice Robert Laura David Emily Peter"
PLACES, THINGS = "store park school office garden station", "drink book ring snack kiss bone"
PUBLISHED = ("9.9", "9.6", "10.7", "11.10")
ESTIMATES = ("gradient", "integrated", "lrp")


def prompts(count):
    """Each with its copy that has three other names, and the indirect object and the subject."""
    generator, found = np.random.default_rng(0), []
    for number in range(count):
        taker, giver, *others = generator.choice(NAMES.split(), 5, replace=False).tolist()
        place, thing = generator.choice(PLACES.split()), generator.choice(THINGS.split())
        frame = f"When {{}} and {{}} went to the {place}, {{}} gave a {thing} to"
        opening = (taker, giver) if number % 2 else (giver, taker)
        found.append((frame.format(*opening, giver), frame.format(*others), taker, giver))
    return list(zip(*found, strict=True))


def _direct_effects(explainer):
    """Of each published head's edge to the logits. The paper finds these heads so, by path patching."""
    batch, source, (takers, givers) = _batches(explainer.tokenizer, PROMPTS)
    senders, receivers = edge_names(explainer.params.config)

    def difference(head):
        weights = np.outer([own == head for own in senders], [own == "logits" for own in receivers])
        logits = jx.patched_logits(explainer.params, batch, source, edges=weights.astype(np.float32))[:, -1]
        return np.mean(logits[np.arange(PROMPTS), takers] - logits[np.arange(PROMPTS), givers])

    intact = difference(None)
    return {head: float(difference(head) - intact) for head in PUBLISHED}


def circuit(_):
    (texts, others, takers, givers), explainer = prompts(PROMPTS), jx.Explainer(MODEL)
    effects = partial(explainer.effects, texts, others, list(map(jx.contrast, takers, givers)))
    exact = effects(method="exact")
    ranks = {name: (rank, effect) for rank, (name, effect) in enumerate(exact.top(144), 1)}
    curve = exact.faithfulness(exact.circuit(26))  # as many heads as the paper's circuit has
    return {
        "heads": {name: ranks[name] for name in PUBLISHED},
        "direct": _direct_effects(explainer),
        "correlations": {
            name: np.corrcoef(effects(method=name).mean.ravel(), exact.mean.ravel())[0, 1]
            for name in ESTIMATES
        },
        "curve": {name: own.tolist() for name, own in curve._asdict().items()},
    }


def _with_hooks(peer, ids, others, takers, givers):
    """A block's 12 heads in one batch, with logits only at the last token."""
    import torch

    def outputs(own):
        logits = peer(own, logits_to_keep=1, use_cache=False).logits[:, -1].reshape(-1, len(ids), 50257)
        return logits[:, range(len(ids)), takers] - logits[:, range(len(ids)), givers]

    modules, seen = [block.attn.c_proj for block in peer.transformer.h], []
    hooks = [own.register_forward_pre_hook(lambda _, given: seen.append(given[0])) for own in modules]
    peer.transformer(others)
    for hook in hooks:
        hook.remove()
    chosen, found = (
        torch.eye(12, dtype=bool).repeat_interleave(64, 1).repeat_interleave(len(ids), 0)[:, None],
        [],
    )
    for module, other in zip(modules, seen, strict=True):
        patch = partial(lambda other, _, given: other.where(chosen, given[0]), other.repeat(12, 1, 1))
        with module.register_forward_pre_hook(patch):
            found.append(outputs(ids.repeat(12, 1)))
    return (torch.stack(found) - outputs(ids)).permute(2, 0, 1).numpy()


def _with_lens(lens, ids, others, takers, givers):
    """The same batches. It stops before the unembedding, which would otherwise run at every token."""
    import torch

    def outputs(own, hooks=()):
        last = lens.ln_final(lens.run_with_hooks(own, fwd_hooks=hooks, stop_at_layer=12)[:, -1:])
        logits = lens.unembed(last).reshape(-1, len(ids), 50257)
        return logits[:, range(len(ids)), takers] - logits[:, range(len(ids)), givers]

    _, cache = lens.run_with_cache(
        others, names_filter=lambda name: name.endswith("hook_z"), stop_at_layer=12
    )
    chosen = torch.eye(12, dtype=bool).repeat_interleave(len(ids), 0)[:, None, :, None]

    def patch(name, z, hook):
        return cache[name].repeat(12, 1, 1, 1).where(chosen, z)

    found = [outputs(ids.repeat(12, 1), [(name, partial(patch, name))]) for name in cache]
    return (torch.stack(found) - outputs(ids)).permute(2, 0, 1).numpy()


def _batches(tokenizer, count):
    texts, others, *names = prompts(count)
    ids = [np.array([tokenizer(" " + name).input_ids[0] for name in own]) for own in names]
    return jx.encode(tokenizer, texts), jx.encode(tokenizer, others), ids


def speed(given):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    params, tokenizer = jx.load_model(MODEL), jx.load_tokenizer(MODEL)
    (batch, source, ids), peer = (
        _batches(tokenizer, TIMED),
        AutoModelForCausalLM.from_pretrained(MODEL).eval(),
    )
    tensors = [torch.tensor(own).long() for own in (batch["input_ids"], source["input_ids"], *ids)]
    jobs = {
        "jaxplain": partial(jx.effects, params, batch, jx.contrast(*ids), source=source, method="exact"),
        "hooks": partial(_with_hooks, peer, *tensors),
    }
    if given.lens:
        from transformer_lens.model_bridge import TransformerBridge

        lens = TransformerBridge.boot_transformers(MODEL, device="cpu")
        jobs["transformer_lens"] = partial(_with_lens, lens, *tensors)
    ours, *theirs = (np.asarray(job()) for job in jobs.values())
    difference = agreed(max(abs(ours - own).max() for own in theirs) / abs(ours).max(), 1e-3)
    return {"prompts": TIMED, "seconds": interleaved(jobs, 2), "difference": difference}


def edges_speed(_):
    """The forward pass makes logits only for the last token, as the target needs."""
    params, (batch, source, ids) = jx.load_model(MODEL), _batches(jx.load_tokenizer(MODEL), PROMPTS)
    body = jax.jit(lambda params, batch: jx.intermediates(params, batch).hidden_states[:, -1, -1])
    forward = jax.jit(lambda params, batch: params.word_logits(body(params, batch)))
    jobs = {
        "forward": partial(forward, params, batch),
        "edges": partial(jx.effects, params, batch, jx.contrast(*ids), source=source, of="edges"),
    }
    interleaved(jobs, 1)
    return {"prompts": PROMPTS, "seconds": interleaved(jobs, 3)}


def main(arguments=None):
    jobs = {job.__name__: job for job in (circuit, speed, edges_speed)}
    parser = argparse.ArgumentParser(prog="python -m bench.patching", description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--lens", action="store_true", help="time TransformerLens too")
    parser.add_argument("--output", type=Path, default=RESULTS / "patching.json")
    given = parser.parse_args(arguments)
    for name in given.jobs:
        record(given.output, name, jobs[name](given) | {"machine": machine()})


if __name__ == "__main__":
    main()
