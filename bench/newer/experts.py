"""A real mixture of experts: its answers against PyTorch's, its citations against deletion, and its speed."""

from functools import partial

import jax
import numpy as np
from scipy.stats import bootstrap

import jaxplain as jx
from bench.citing.cases import cases
from bench.citing.quality import DEFAULT, EXACT, share
from bench.common import in_new_process, interleaved

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
NEW_TOKENS, COMPARED = 24, 10


def _peer(implementation=None):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_flush_denormal(True)
    settings = {"dtype": torch.float32, "experts_implementation": implementation}
    return AutoModelForCausalLM.from_pretrained(MODEL, **settings).eval().requires_grad_(False)


def _written_by_pytorch(prompts):
    import torch

    write = partial(_peer().generate, max_new_tokens=NEW_TOKENS, do_sample=False)
    return [write(torch.tensor([own]))[0, len(own) :].tolist() for own in prompts]


def _contexts(chosen):
    return ["\n\n".join(own["text"] for own in case.documents) for case in chosen]


def experts(given):
    explainer = jx.Explainer(MODEL, chunk_size=5)
    tokenizer = explainer.tokenizer
    chosen = cases(given.data, tokenizer, given.questions)
    results = explainer.explain(
        [case.question for case in chosen],
        [DEFAULT, EXACT],
        pairs=_contexts(chosen),
        max_new_tokens=NEW_TOKENS,
        statements="paragraph",
        checkpoint=given.cache / "experts",
    )
    del explainer
    firsts = [result.outputs[0] for result in results]
    falls = np.array(
        [
            [own.source_scores[EXACT][own.source_scores[name].argmax()] for name in (DEFAULT, EXACT)]
            for own in firsts
        ]
    )
    interval = bootstrap(tuple(falls.T), lambda ours, best: ours.sum() / best.sum(), paired=True, rng=0)
    holds_answer = [
        own.citations[0].text in next(each["text"] for each in case.documents if each["id"] == case.right)
        for own, case in zip(firsts, chosen, strict=True)
        if own.citations
    ]
    ids = [
        (tokenizer.convert_tokens_to_ids(own.tokens), own.sequence_ids.index(2)) for own in results[:COMPARED]
    ]
    theirs = in_new_process(_written_by_pytorch, [own[:start] for own, start in ids])
    same = [
        own[start:] == [token for token in written if token != tokenizer.eos_token_id]
        for (own, start), written in zip(ids, theirs, strict=True)
    ]
    return {
        "questions": len(results),
        "same_answers": [sum(same), len(same)],
        "first_citation": share(holds_answer),
        "share_of_fall": {
            "mean": falls[:, 0].sum() / falls[:, 1].sum(),
            "ci95": list(interval.confidence_interval),
        },
    }


def experts_speed(given):
    """One response's log-probability, back to the input. PyTorch gets the faster of its two ways to run experts."""
    import torch

    explainer, peer = jx.Explainer(MODEL, progress=False), _peer()
    (case,) = chosen = cases(given.data, explainer.tokenizer, 1)
    asked = {"pairs": _contexts(chosen), "responses": [case.responses["sentence"][0]]}
    batch = jx.encode(explainer.tokenizer, [case.question], **asked)
    ids, terms = (
        torch.tensor(batch["input_ids"][:, : batch["attention_mask"].sum()]).long(),
        int((batch["response_positions"] >= 0).sum()),
    )

    def gradient(implementation):
        peer.set_experts_implementation(implementation)
        words = peer.get_input_embeddings()(ids[:, :-1]).requires_grad_()
        logits = peer(inputs_embeds=words, logits_to_keep=terms, use_cache=False).logits
        torch.autograd.grad(logits.log_softmax(-1).gather(-1, ids[:, -terms:, None]).sum(), words)

    jobs = {
        "method": partial(jax.jit(jx.mask_gradient), explainer.params, batch),
        "explain": lambda: len(explainer.explain([case.question], **asked)),
        **{own: partial(gradient, own) for own in ("eager", "grouped_mm")},
    }
    interleaved(jobs, 1)
    return {"tokens": ids.shape[1], "seconds": interleaved(jobs, 3)}
