"""Small Qwen3.5 models that learn to look a fact up in their context, and which methods then find that fact."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxplain as jx
from bench.citing.quality import share
from bench.synthetic import write_random_hybrid

NAMES, FACTS, BATCH, QUESTIONS = 32, 8, 32, 200
_FIRST_WORD, _CLS = 5, 2  # their ids
METHODS = ("mask_gradient", "leave_one_out", "attn_lrp", "cp_lrp", "gradient_x_input", "random")
# Without attention, a fact can reach its question only through the state.
LAYOUTS = {"recurrent": ["linear_attention"] * 2, "hybrid": ["linear_attention"] * 2 + ["full_attention"]}
STEPS = {"recurrent": 1600, "hybrid": 400}


def _facts(generator):
    """[FACTS, 2]: different names, each with a value, as the numbers of words."""
    return np.stack([generator.permutation(NAMES)[:FACTS], NAMES + generator.integers(NAMES, size=FACTS)], -1)


def _batch(generator):
    """The facts, and then each again, in another order."""
    rows = [np.append(own := _facts(generator), generator.permutation(own)) for _ in range(BATCH)]
    return np.pad(np.array(rows) + _FIRST_WORD, ((0, 0), (1, 0)), constant_values=_CLS)


def _trained(params, steps):
    optimizer = optax.chain(
        optax.clip_by_global_norm(1), optax.adamw(optax.warmup_cosine_decay_schedule(0, 5e-3, 50, steps))
    )

    def loss(params, ids):
        logits = jx.logits(params, {"input_ids": ids[:, :-1], "attention_mask": jnp.ones_like(ids[:, :-1])})
        names = 1 + 2 * FACTS
        return optax.softmax_cross_entropy_with_integer_labels(
            logits[:, names::2], ids[:, names + 1 :: 2]
        ).mean()

    @jax.jit
    def step(params, state, ids):
        updates, state = optimizer.update(jax.grad(loss)(params, ids), state, params)
        return optax.apply_updates(params, updates), state

    state, generator = optimizer.init(params), np.random.default_rng(0)
    for _ in range(steps):
        params, state = jax.block_until_ready(step(params, state, _batch(generator)))
    return params


def _found(explainer):
    generator = np.random.default_rng(1)
    facts, asked = [_facts(generator) for _ in range(QUESTIONS)], generator.integers(FACTS, size=QUESTIONS)
    results = explainer.explain(
        [f"w{own[number, 0]}" for own, number in zip(facts, asked, strict=True)],
        METHODS,
        pairs=["\n\n".join(f"w{name} w{value}" for name, value in own) for own in facts],
        sources="paragraph",
        template="{pair} {text}",
        max_new_tokens=1,
    )
    answers = [
        own.tokens[-1] == f"w{each[number, 1]}"
        for own, each, number in zip(results, facts, asked, strict=True)
    ]
    tops = {method: [own.source_scores[method].argmax() for own in results] for method in METHODS}
    return {
        "right_answers": share(answers),
        "found": {method: share(own == asked) for method, own in tops.items()},
    }


def _grown_from(params, folder):
    """From random weights, the model with attention did not learn the task in 1,600 steps."""
    smaller = jx.load_model(folder)
    params.words, params.head, params.blocks[0], params.blocks[1] = (
        smaller.words,
        smaller.head,
        *smaller.blocks,
    )
    return params


def hybrid(given):
    found = {}
    for name, layout in LAYOUTS.items():
        if not (trained := given.cache / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                folder = write_random_hybrid(
                    Path(scratch), 64, layout, vocabulary_size=_FIRST_WORD + 2 * NAMES
                )
                params = jx.load_model(folder, task="generation")
                params = _grown_from(params, given.cache / "recurrent") if name == "hybrid" else params
                jx.save_model(_trained(params, STEPS[name]), trained, jx.load_tokenizer(folder))
        found[name] = _found(jx.Explainer(trained))
    return found
