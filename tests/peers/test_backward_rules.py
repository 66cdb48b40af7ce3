"""The option `rules`, against the same rules as hooks on PyTorch's model."""

from typing import NamedTuple
from unittest import mock

import pytest

import jaxplain as jx
from tests.families import PAIRS, TEXTS, checkpoint, model, tokenizer
from tests.peers.test_gradients_and_adapters import wholly_in_float64
from tests.support import error, exhaustive

pytestmark = pytest.mark.peer
torch = pytest.importorskip("torch")


class Factors(NamedTuple):
    """Of the gradient, at each place."""

    queries_and_keys: float
    values: float
    gate: float
    product: float
    has_secants: bool = True
    temperature: float = 1


RULES = {
    "attn_lrp": Factors(1 / 4, 1 / 2, 1, 1 / 2),
    "cp": Factors(0, 1, 0, 1),
    "libra": Factors(0, 1, 1, 1 / 2),
    "gim": Factors(1 / 4, 1 / 2, 1, 1 / 2, has_secants=False, temperature=2),
}


def passing_back(value, change):
    """The value, with the gradient of `change`."""
    return value.detach() + (change - change.detach())


def scaled(x, factor):
    return passing_back(x, factor * x)


def hook(peer, factors):
    def constant_divisor(module, inputs, output):
        return passing_back(output, (output / inputs[0]).detach() * inputs[0])

    def activation(module, inputs, output):
        secant = passing_back(output, (output / (inputs[0] + 1e-10)).detach() * inputs[0])
        return scaled(secant if factors.has_secants else output, factors.gate)

    for name, module in peer.named_modules():
        if "Norm" in type(module).__name__:
            module.register_forward_hook(constant_divisor)
        elif name.endswith("act_fn"):
            module.register_forward_hook(activation)
        elif name.endswith(("q_proj", "k_proj")):
            module.register_forward_hook(lambda _, __, output: scaled(output, factors.queries_and_keys))
        elif name.endswith("v_proj"):
            module.register_forward_hook(lambda _, __, output: scaled(output, factors.values))
        elif name.endswith("down_proj"):
            module.register_forward_pre_hook(lambda _, inputs: scaled(inputs[0], factors.product))


def by_hooks(family, batch, factors):
    attentions = []

    def softmax(scores, dim, dtype=None):
        softer = passing_back(scores / factors.temperature, scores).softmax(dim)
        attentions.append(passing_back(scores.softmax(dim), softer))
        return attentions[-1]

    with wholly_in_float64(checkpoint(family)) as peer, mock.patch("torch.nn.functional.softmax", softmax):
        hook(peer, factors)
        words = peer.get_input_embeddings()(torch.tensor(batch["input_ids"])).detach().requires_grad_()
        output = peer(inputs_embeds=words, output_hidden_states=True)
        tensors = words, output.hidden_states[:-1], attentions
        to_words, to_states, to_attentions = (
            torch.autograd.grad(output.logits[0, 0], own, retain_graph=True) for own in tensors
        )
    found = {
        "gradient_x_input": (words * to_words[0]).sum(-1),
        "cat": sum((h * g).sum(-1) for h, g in zip(tensors[1], to_states, strict=True)),
        "gradsam": (torch.stack(attentions) * torch.stack(to_attentions).relu()).mean((0, 2, 3)),
    }
    return {name: own.detach() for name, own in found.items()}


@pytest.mark.parametrize(
    ("rules", "family"),
    [
        (rules, family) if row == column else exhaustive(rules, family)
        for row, rules in enumerate(RULES)
        for column, family in enumerate(["gemma3_text", "olmo3", "granite", "llama"])
    ],
)
def test_modified_gradients_follow_their_rules(rules, family, x64):
    batch = jx.encode(tokenizer(family), TEXTS[1], PAIRS[1])
    expected = by_hooks(family, batch, RULES[rules])
    methods = {name: (name, {"rules": rules}) for name in expected}
    methods["gradient_x_input"][1]["wrt"] = "word_embedding"
    if own := {"cp": "cp_lrp", "attn_lrp": "attn_lrp"}.get(rules):
        methods[own], expected[own] = own, expected["gradient_x_input"]
    ours = jx.attribute(model(family, dtype="float64"), batch, methods, 0)
    assert {name: found for name in ours if not (found := error(ours[name], expected[name])) < 1e-8} == {}
