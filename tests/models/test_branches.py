"""A block is a list of branches, and a new kind of branch needs only its class and its family's table."""

import inspect
import json
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxplain as jx
from jaxplain.inputs.token_fields import TOKEN_FIELDS
from jaxplain.models.attention.mask import Reach
from jaxplain.models.block import Branch
from jaxplain.models.branches.attention import Attention
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.families.table import FAMILIES
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules, operation
from jaxplain.models.transformer import weights_of
from jaxplain.runtime.jobs.fingerprint import digest
from tests.families import TEXTS, checkpoint, draw, model, on_the_left, tokenizer
from tests.support import error, slow


@operation
def accumulate(rules, x, visible):
    return jnp.tanh(visible.astype(x.dtype) @ x)


class RunningSum(Branch):
    """It mixes tokens without attention, by an operation that no rule set knows."""

    prefix = "running"

    def __init__(self, config, layer, parts):
        super().__init__(config, layer, parts)
        self.reach, self.mixer = Reach(causal=True), parts["mixer"]

    @classmethod
    def sizes(cls, config):
        return super().sizes(config) | {"mixer": ("linear", config.width, config.width)}

    def __call__(self, x, places, rules, taps, only):
        sums = rules.accumulate(rules.linear(self.mixer, x), places[self.reach].mask.visible)
        return sums if only is None else sums[only]


@pytest.fixture
def hybrid(monkeypatch, tmp_path):
    """GPT-2, with a running sum in the place of its first attention, and after its second."""
    kinds, gpt2 = [(RunningSum, FeedForward), (Attention, RunningSum, FeedForward)], FAMILIES["gpt2"]
    family = replace(gpt2, branches=lambda _, layer: kinds[layer], block={**gpt2.block, "mixer": "mixer"})
    monkeypatch.setitem(FAMILIES, "gpt2", family)
    monkeypatch.setattr(Rules, "accumulate", accumulate, raising=False)
    path = shutil.copytree(checkpoint("gpt2"), tmp_path / "hybrid") / "model.safetensors"
    gone = ("transformer.h.0.attn", "transformer.h.0.ln_1")
    tensors = {name: own for name, own in load_file(path).items() if not name.startswith(gone)}
    for name in ("transformer.h.0.mixer", "transformer.h.1.mixer"):
        tensors |= {f"{name}.weight": draw(name, (16, 16)), f"{name}.bias": draw(name, (16,))}
    save_file(tensors, path)
    return jx.load_model(path.parent)


def test_a_new_branch_saves_and_loads(hybrid, tmp_path):
    jx.save_model(hybrid, tmp_path / "saved")
    saved, original = (load_file(tmp_path / own / "model.safetensors") for own in ("saved", "hybrid"))
    assert saved.keys() == original.keys() and all(np.array_equal(saved[own], original[own]) for own in saved)
    assert len(weights_of(hybrid)) == len(jax.tree.leaves(hybrid)) == len(saved)


@pytest.mark.slow
def test_a_new_branch_has_its_gradients_padded_and_packed(hybrid):
    batch = on_the_left(jx.encode(tokenizer("gpt2"), TEXTS))
    words = jx.word_embeddings(hybrid, batch)
    gradient = jax.grad(lambda own: jx.logits(hybrid, batch | {"inputs_embeds": own})[:, 1].sum())(words)
    methods = {"saliency": "gradient_x_input:wrt=word_embedding"}
    results = jx.Explainer(hybrid, tokenizer("gpt2")).explain(TEXTS, methods, target=1)
    for result, row in zip(results, np.asarray((words * gradient).sum(-1)), strict=True):
        assert error(result.scores["saliency"], row[-len(result.tokens) :]) < 1e-4


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("attn_lrp", "'accumulate', for which AttnLRPRules states no rule"),
        ("cp_lrp", "'accumulate', for which ConservativeRules states no rule"),
        ("full_lrp", "'accumulate', for which CheferRules states no rule"),
        ("wu_ong_lrp", "'accumulate', for which WuOngRules states no rule"),
        ("wu_ong_lrp:variant=paper", "'accumulate', for which AlphaBetaRules states no rule"),
        ("deep_lift_shap", "'accumulate', for which RescaleRules states no rule"),
        ("attention_rollout", "Block 0 of .* has no attention"),
        ("alti", "alti is not defined for a block of Attention and RunningSum and FeedForward"),
        ("decompx", "decompx is not defined for a block of RunningSum and FeedForward"),
    ],
)
def test_a_method_that_does_not_know_a_branch_refuses_it_by_name(hybrid, spec, message):
    with pytest.raises(jx.JaxplainError, match=message):
        jx.attribute(hybrid, jx.encode(tokenizer("gpt2"), TEXTS[0]), spec)


def test_a_new_rule_set_inherits_no_operation():
    class Silent(Rules):
        pass

    not_arithmetic = {"in_block", "at_readouts", "fork", "context", "readout"}
    names = {name for name, own in vars(Rules).items() if inspect.isfunction(own) and name[0] != "_"}
    assert {"linear", "attend"} < names - not_arithmetic
    for name in names - not_arithmetic:
        with pytest.raises(jx.JaxplainError, match=f"'{name}', for which Silent states no rule"):
            getattr(Silent(model().config), name)()


@pytest.mark.parametrize("family", [slow("bert"), slow("gpt2")])
def test_the_written_out_block_scales_its_branches(family, x64):
    """A smaller branch is one with smaller weights."""
    usual, batch = model(family, dtype="float64"), jx.encode(tokenizer(family), TEXTS[0])
    folded = usual.configured()
    for attention, feed_forward in (block.branches for block in folded.blocks):
        attention.out, feed_forward.down = jax.tree.map(lambda x: 0.3 * x, (attention.out, feed_forward.down))
    ours, expected = (
        jx.attribute(own, batch, ["alti", "decompx"], 1)
        for own in (usual.configured(branch_scale=0.3), folded)
    )
    assert all(error(ours[name], expected[name]) < 1e-8 for name in expected)


@pytest.mark.parametrize(
    ("family", "released"),
    [("gemma3_text", "7b24f36603011ef7342eb46757054f51"), ("modernbert", "638a5672dd279fe7ca9295d8c5bf2b38")],
)
def test_the_weights_keep_their_released_fingerprint(family, released):
    assert digest(weights_of(model(family))) == released


def test_a_row_has_every_field_of_a_token():
    made_from_them = {"segments", "positions", "readout", "inputs_embeds", "key_weights", "widths"}
    assert set(Row._fields) - made_from_them == set(TOKEN_FIELDS)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("phi3", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type='linear'"),
        ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.4}}, "partial_rotary_factor=0.4"),
        ("phi3", {"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "auto_map"),
        ("smollm3", {"use_sliding_window": False}, "layer_types"),
        ("smollm3", {"no_rope_layers": [1]}, "wrong form"),
        ("mixtral", {"num_experts_per_tok": 9}, "num_experts_per_tok=9"),
        ("qwen3_5_text", {"layer_types": ["mamba"] * 2}, "layer_types"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"per_layer_config": {"1": {"hidden_size": 8}}}, "per_layer_config"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantised by gptq"),
        ("llama", {"quantization_config": {"load_in_8bit": True}}, "bitsandbytes to 8 bits"),
        ("granite", {"attention_multiplier": -0.2}, "attention_multiplier=-0.2"),
    ],
)
def test_a_table_refuses_what_it_cannot_follow(family, changes, message, tmp_path):
    path = shutil.copytree(checkpoint(family), tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(jx.JaxplainError, match=message):
        jx.load_model(path.parent)


def test_a_text_that_would_get_longropes_other_frequencies_is_refused():
    batch = dict.fromkeys(("input_ids", "attention_mask"), np.ones(49, int))
    with pytest.raises(jx.JaxplainError, match="49 tokens, and the model takes 48.*LongRoPE"):
        jx.logits(model("phi3"), batch)
