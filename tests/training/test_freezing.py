import jax
import numpy as np
import optax
import pytest

import jaxplain as jx
from tests.families import checkpoint, model, sentences


def moved(before, after):
    parts = {"words": "words", "norm": "norm", "head": "head"}
    pairs = {name: (getattr(before, own), getattr(after, own)) for name, own in parts.items()}
    pairs |= dict(enumerate(zip(before.blocks, after.blocks, strict=True)))
    return {name for name, pair in pairs.items() if not all(map(np.array_equal, *map(jax.tree.leaves, pair)))}


@pytest.mark.parametrize(("family", "expected"), [("bert", {1, "head"}), ("gpt2", {1, "head", "norm"})])
def test_the_mask_serves_optax(family, expected):
    params = model(family)
    optimizer = optax.selective_transform(optax.sgd(0.1), freeze_mask=jx.freeze_mask(params, 1))
    updates, _ = optimizer.update(optax.tree.ones_like(params), optimizer.init(params), params)
    assert moved(params, optax.apply_updates(params, updates)) == expected
    with pytest.raises(jx.JaxplainError, match="over the limit of 2"):
        jx.freeze_mask(params, 3)


@pytest.mark.slow
def test_finetune_neither_trains_nor_decays_them():
    trained = jx.finetune(
        checkpoint(), sentences(8), [0, 1] * 4, freeze=1, learning_rate=0.01, weight_decay=0.5, epochs=1
    )
    assert moved(model(), trained) == {1, "head"}
