"""Exact effects against PyTorch's hooks."""

import numpy as np
import pytest

import jaxplain as jx
from tests.families import checkpoint, model, tokenizer
from tests.support import error, exhaustive

pytestmark = pytest.mark.peer
torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

TEXT = "the film is good"
# For each kind of part, the module whose input holds it.
MODULES = {
    "bert": ("bert.encoder.layer.{}", {"heads": ".attention.output.dense", "neurons": ".output.dense"}),
    "llama": ("model.layers.{}", {"heads": ".self_attn.o_proj", "neurons": ".mlp.down_proj"}),
}


def setting(family):
    head, kind = ("lm", "CausalLM") if family == "llama" else ("classifier", "SequenceClassification")
    peer = getattr(hf, f"AutoModelFor{kind}").from_pretrained(checkpoint(family, head)).eval()
    batch = jx.encode(tokenizer(family), TEXT)
    source = batch | {"input_ids": np.where(np.arange(batch["input_ids"].size) % 2, 7, batch["input_ids"])}

    def output(own=batch):
        logits = peer(torch.tensor(own["input_ids"]).long(), use_cache=False).logits
        return logits.reshape(-1, logits.shape[-1])[-1, :2].diff().item()

    return model(family, head), batch, source, peer, output


def seen_at(module, run):
    seen = []
    with module.register_forward_pre_hook(lambda *given: seen.append(given[-1])):
        run()
    return seen[0]


@pytest.mark.parametrize(
    ("family", "of"),
    [
        ("bert", "heads"),
        ("llama", "heads"),
        *(exhaustive(family, of) for family in MODULES for of in ("neurons", "residual")),
    ],
)
def test_exact_effects(family, of):
    (params, batch, source, peer, output), (block, modules) = setting(family), MODULES[family]
    ours = jx.effects(params, batch, jx.contrast(1, 0), source=source, of=of, method="exact")[0]
    expected = np.zeros(ours.shape)
    for layer, part in np.ndindex(ours.shape):
        module = peer.get_submodule(block.format(layer) + modules.get(of, ""))
        other, *_ = seen_at(module, lambda: output(source))
        size = other.shape[-1] // ours.shape[1]
        chosen = torch.zeros_like(other, dtype=bool)
        chosen[np.s_[:, part] if of == "residual" else np.s_[..., part * size : (part + 1) * size]] = True
        patch = lambda _, given, chosen=chosen, other=other: (other.where(chosen, given[0]), *given[1:])  # noqa: E731
        with module.register_forward_pre_hook(patch):
            expected[layer, part] = output()
    assert family == "bert" or params.config.key_heads < params.config.heads
    assert error(ours, expected - output()) < 1e-4


def test_an_exact_edge_from_a_head_to_a_shared_key():
    params, batch, source, peer, output = setting("llama")
    first, second = peer.model.layers
    out, size = first.self_attn.o_proj, params.config.head_width
    change = seen_at(out, lambda: output(source))[0] - seen_at(out, output)[0]
    moved = seen_at(second, output)[0] + change[..., size : 2 * size] @ out.weight[:, size : 2 * size].T
    first_key = second.self_attn.k_proj(second.input_layernorm(moved))[..., :size]
    with second.self_attn.k_proj.register_forward_hook(
        lambda _, __, keys: torch.cat([first_key, keys[..., size:]], -1)
    ):
        expected = output()
    ours = jx.effects(params, batch, jx.contrast(1, 0), source=source, of="edges", method="exact")[0]
    # The senders are the embeddings, 0.0, 0.1, ...; and a block has four queries, two keys, two values and its network.
    assert ours[2, 9 + 4].item() == pytest.approx(expected - output(), rel=1e-3)
