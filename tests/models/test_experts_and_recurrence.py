"""The grouped product and the delta rule against their plain formulas, and the models that have them."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxplain as jx
from jaxplain.basics.platforms import GPU, interpreted, pretending
from jaxplain.models.grouped import product_by_group
from jaxplain.models.recurrence import Order, Updates, convolved, delta_rule
from tests.families import PAIRS, TEXTS, checkpoint, model, tokenizer
from tests.generation.writing import ASKED, CONTEXT, QUESTION, SENTENCES, response_log_probabilities, writer
from tests.support import error, exhaustive, slow

HYBRID = "qwen3_5_text"


@pytest.mark.parametrize(
    "place", [nullcontext, slow(partial(pretending, interpreted(GPU)), id="accelerator")]
)
def test_a_grouped_product_has_the_derivatives_of_the_plain_one(place, x64):
    """A group outgrows the highest tile, one is empty, and some rows take none."""
    generator = np.random.default_rng(0)
    groups = generator.choice([0, 1, 3, 4], (2, 180), p=[0.8, 0.01, 0.09, 0.1])
    x, stack = generator.standard_normal((2, 180, 3)), generator.standard_normal((4, 5, 3))

    def plain(x, stack, groups):
        return jnp.einsum("ni,noi->no", x, jnp.take(stack, groups, 0, fill_value=0))

    def derivatives(product):
        def of_row(stack, x, groups):
            return sum(
                jnp.sin(own).sum()
                for own in jax.grad(lambda *both: jnp.sin(product(*both, groups)).sum(), (0, 1))(x, stack)
            )

        return jax.jit(
            jax.value_and_grad(lambda *both: jax.vmap(of_row, (None, 0, 0))(*both, groups).sum(), (0, 1))
        )(stack, x)

    with place():
        ours = derivatives(partial(product_by_group, arithmetic="exact"))
    assert max(jax.tree.leaves(jax.tree.map(error, ours, derivatives(plain)))) < 1e-10


def test_chunks_and_the_convolution_follow_the_recurrence_over_texts_gaps_and_weights(x64):
    generator, tokens = np.random.default_rng(0), 150
    real, starts = generator.random(tokens) < 0.8, np.isin(np.arange(tokens), [0, 1, 20, 64, 140])
    real |= starts
    positions = np.cumsum(real * generator.choice([1, 1, 1, 2], tokens))
    order = Order(real, starts, positions, generator.choice([0, 0.1, 1, 1], tokens))
    queries, keys, values = generator.standard_normal((3, 1, tokens, 4))
    updates = Updates(
        queries, keys, values, generator.random((1, tokens)), -(generator.random((1, tokens)) ** 4)
    )
    kernel = generator.standard_normal((4, 3))
    outputs, last = jax.jit(delta_rule, static_argnums=2)(updates, order, model(HYBRID).config)
    mixed = jax.jit(convolved)(values[0], kernel, order)
    for place in np.flatnonzero(real):
        if starts[place]:
            state, earlier = np.zeros((4, 4)), {}
        query, key, value, rate, log_decay = (own[0, place] for own in updates)
        query, key = (own / np.sqrt(own @ own + 1e-6) for own in (query, key))
        state = state * np.exp(order.weights[place] ** 0.5 * log_decay)
        state = state + order.weights[place] ** 0.5 * rate * np.outer(key, value - key @ state)
        assert error(outputs[0, place], query @ state / 2 + 1e-300) < 1e-9 or not state.any()
        taps = [earlier.get(positions[place] - lag, np.zeros(4)) for lag in (2, 1)]
        assert error(mixed[place], (np.stack([*taps, value], 1) * kernel).sum(1)) < 1e-12
        earlier[positions[place]] = order.weights[place] * value
    assert error(last[0], state) < 1e-9


@pytest.mark.slow
def test_nothing_passes_through_a_hidden_token():
    batch = jx.encode(tokenizer(HYBRID), [TEXTS[0], "the plot is good"])
    differs = batch["input_ids"][0] != batch["input_ids"][1]
    shown, hidden = (
        np.asarray(jx.logits(model(HYBRID), batch | {"key_mask": np.stack([own, own])}))
        for own in (differs | True, ~differs)
    )
    assert error(*hidden) < 1e-6 < 1e-3 < error(*shown)


@pytest.mark.slow
def test_deleting_a_hybrids_sources_is_the_same_as_leaving_them_out():
    """The texts lie one after another in the walk, and cross its chunks."""
    explainer = writer(HYBRID)
    (result,) = explainer.explain(QUESTION, "leave_one_out", **ASKED, statements="paragraph")
    intact = response_log_probabilities(explainer, CONTEXT).sum()
    contexts = [" ".join(own for own in SENTENCES if own != gone) for gone in SENTENCES]
    falls = [intact - response_log_probabilities(explainer, own).sum() for own in contexts]
    assert np.log(result.probability) == pytest.approx(intact, abs=1e-4)
    assert error(result.source_scores["leave_one_out"], falls) < 1e-3


def test_a_hybrid_refuses_a_rollout_and_experts_refuse_chefers_rules():
    for family, spec, cause in (
        (HYBRID, "attention_rollout", "Block 0 .* has no attention"),
        ("mixtral", "full_lrp", "full_lrp: .*'route', for which CheferRules states no rule"),
    ):
        with pytest.raises(jx.JaxplainError, match=cause):
            jx.attribute(model(family), jx.encode(tokenizer(family), TEXTS[2]), spec)


@pytest.mark.slow
def test_a_hybrid_says_which_blocks_a_method_reads():
    explainer = jx.Explainer(model(HYBRID), tokenizer(HYBRID))
    with pytest.warns(jx.JaxplainWarning, match="attcat reads only the 1 of 2 blocks"):
        (result,) = explainer.explain(TEXTS[2], "attcat")
    assert explainer._corpus(TEXTS, {}).usual_method == "mask_gradient" and len(result.notes) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("wrt", ["word_embedding", "embedding_output"])
def test_integrated_gradients_count_every_way_into_gemma_4(wrt):
    params, batch = model("gemma4_text"), jx.encode(tokenizer("gemma4_text"), TEXTS[0])
    padded = np.where(batch["special_tokens_mask"], batch["input_ids"], params.config.special_id("pad"))
    # Whatever the ids, the class is read at the last token.
    params = params.configured(readout_skips=None)
    change = jx.logits(params, batch)[0, 0] - jx.logits(params, batch | {"input_ids": padded})[0, 0]
    assert float(jx.integrated_gradients(params, batch, 0, steps=1500, wrt=wrt).sum()) == pytest.approx(
        float(change), rel=1e-3
    )


@pytest.mark.slow
def test_experts_that_are_spread_over_devices_give_the_same_routing():
    batch = jx.encode(tokenizer("qwen3_moe"), TEXTS, PAIRS)
    spread = jx.load_model(checkpoint("qwen3_moe"), shard=True)
    stack = spread.blocks[1].branches[1].experts_up.kernel[...]
    assert stack.addressable_shards[0].data.size * jax.local_device_count() == stack.size
    ours, expected = (jx.intermediates(own, batch) for own in (spread, model("qwen3_moe")))
    assert error(ours.logits, expected.logits) < 1e-5 and error(ours.routing, expected.routing) < 1e-5
    assert np.array_equal(
        (ours.routing > 0).sum(-1).swapaxes(0, 1), [0 * batch["attention_mask"], 2 * batch["attention_mask"]]
    )


@pytest.mark.parametrize("family", [slow("qwen3_5_moe_text"), exhaustive("bert"), exhaustive("gemma4_text")])
def test_int8_explains_the_weights_that_it_keeps(family, tmp_path):
    small = jx.load_model(checkpoint(family), weight_dtype="int8")
    jx.save_model(small, tmp_path)
    batch, widened = jx.encode(tokenizer(family), TEXTS, PAIRS), jx.load_model(tmp_path)
    assert error(*(jx.gradient_x_input(own, batch, 0) for own in (small, widened))) < 1e-4
    assert (
        0
        < optax.tree.norm(
            optax.tree.sub(widened, jx.load_model(checkpoint(family)).configured(**vars(widened.config)))
        )
        < 1
    )
    assert small.words.embedding.dtype == np.int8
