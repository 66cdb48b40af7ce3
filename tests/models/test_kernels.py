"""The Pallas kernels of both back ends, interpreted, against attention's formula; and their first-use check."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxplain as jx
from jaxplain.basics.platforms import GPU, interpreted, pretending
from jaxplain.models.attention.attending import attend
from jaxplain.models.attention.backward import through_attention
from jaxplain.models.attention.heads import Heads
from jaxplain.models.attention.kernels import checking, fused, tile
from jaxplain.models.attention.kernels.plan import Kernels
from jaxplain.models.attention.kernels.ranges import needed_tiles, visible_ranges
from jaxplain.models.attention.mask import Mask, Reach
from jaxplain.models.attention.offsets import OffsetTerms
from jaxplain.models.row import Row
from tests.families import TEXTS, model, tokenizer
from tests.support import error, exhaustive, slow

HEADS = 4


@st.composite
def rows(draw, width):
    """Texts one after another, with padding between them, deleted tokens and hidden keys."""
    ends = sorted(draw(st.lists(st.integers(0, width), min_size=1, max_size=4)))
    segments = np.searchsorted(ends, np.arange(width), "right")
    places = st.sets(st.integers(0, width - 1)).map(lambda chosen: np.isin(np.arange(width), list(chosen)))
    segments[(segments == len(ends)) | draw(places)] = -1
    positions = np.array([(segments[:place] == own).sum() * (own >= 0) for place, own in enumerate(segments)])
    key_mask = ~draw(places) & draw(st.sampled_from([True, True, True, False]))
    return Row(
        segments.astype(np.int32), positions.astype(np.int32), np.zeros(4, int), key_mask, 0 * segments
    )


def visible_pairs(row, reach):
    offsets = row.positions - row.positions[:, None]
    pairs = (row.segments == row.segments[:, None]) & row.real & row.key_mask
    pairs &= abs(offsets) <= (row.width if reach.window is None else reach.window)
    pairs &= offsets <= (0 if reach.causal else row.width)
    return pairs | np.diag(~pairs.any(1) & row.real)


@jax.jit
def by_the_formula(visible, queries, keys, values, bias, incoming):
    def weights(queries, keys, bias):
        scores = queries @ jnp.repeat(keys, HEADS // len(keys), 0).mT * queries.shape[-1] ** -0.5 + bias
        return jnp.where(visible, jax.nn.softmax(jnp.where(visible, scores, -1e30)), 0)

    def mixed(attention, values):
        return attention @ jnp.repeat(values, HEADS // len(values), 0)

    attention, to_scores = jax.vjp(weights, queries, keys, bias)
    context, to_factors = jax.vjp(mixed, attention, values)
    gradient, to_values = to_factors(incoming)
    to_queries, to_keys, to_bias = to_scores(gradient)
    return context, to_queries, to_keys, to_values, to_bias, (attention * jnp.maximum(gradient, 0)).sum(1)


@partial(jax.jit, static_argnums=(0, 1))
def in_kernels(kernels, reach, row, queries, keys, values, bias, incoming):
    mask = Mask.of(row, reach, None, kernels)
    heads = Heads(queries, keys, values, OffsetTerms(), mask, queries.shape[-1] ** -0.5, "exact", bias)
    sent, sums = through_attention(heads, attended := attend(heads), incoming)
    return attended.context, sent.queries, sent.keys, sent.values, sent.key_bias, sums


@pytest.mark.parametrize(
    ("backend", "sizes", "reach", "width", "key_heads", "head_width"),
    [
        ("triton", (16, 8), Reach(), 37, 4, 64),
        ("mosaic", (8, 8), Reach(causal=True, window=5), 30, 2, 80),
        exhaustive("triton", (8, 16), Reach(causal=True), 49, 1, 256),
        slow("triton", (4, 4), Reach(window=2), 16, 2, 3),
        slow("triton", (16, 16), Reach(causal=True, window=0), 2, 4, 96),
        slow("mosaic", (16, 16), Reach(), 33, 1, 128),
        slow("mosaic", (4, 4), Reach(window=7), 23, 4, 64),
    ],
)
def test_both_passes_and_the_sums(backend, sizes, reach, width, key_heads, head_width, x64):
    draw, kernels = np.random.default_rng(0).standard_normal, Kernels(backend, True, *sizes)
    queries, keys, values, incoming = (
        draw((h, width, head_width)) for h in (HEADS, key_heads, key_heads, HEADS)
    )
    arrays = queries, keys, values, draw((HEADS, 1, width)), incoming

    @settings(max_examples=60)
    @given(rows(width))
    def check(row):
        ours, expected = (
            in_kernels(kernels, reach, row, *arrays),
            by_the_formula(visible_pairs(row, reach), *arrays),
        )
        assert max(abs(own - right).max() for own, right in zip(ours, expected, strict=True)) < 1e-11

    check()


@pytest.mark.parametrize(
    "reach", [Reach(), Reach(causal=True), Reach(window=3), Reach(causal=True, window=9)]
)
def test_exactly_the_empty_tiles_of_packed_texts_are_skipped(reach):
    segments = np.repeat([0, 1, 2, -1], [21, 6, 25, 12]).astype(np.int32)
    positions = np.concatenate([np.arange(21), np.arange(6), np.arange(25), np.zeros(12)]).astype(np.int32)
    row = Row(segments, positions, np.zeros(3, int), segments >= 0, 0 * segments)
    ranges = visible_ranges(Mask.of(row, reach, None, Kernels("triton", True, 8, 4)))
    assert (needed_tiles([ranges], 8, 4) == visible_pairs(row, reach).reshape(8, 8, 16, 4).any((1, 3))).all()


@pytest.fixture
def first_use(monkeypatch):
    """Grad-SAM as on a device that is really there, beside its right scores."""
    batch = jx.encode(tokenizer(), TEXTS)
    expected = jx.gradsam(model(), batch)

    def scores(device, name):
        with pretending(device):
            program = jax.jit(jx.gradsam).lower(params := model().configured(name=name), batch).compile()
            assert error(program(params, batch), expected) < 1e-5
        return "to_keys" in program.as_text()

    def forget():
        checking._are_usable.cache_clear()
        jax.clear_caches()

    monkeypatch.setattr(checking, "is_present", lambda _: True)
    forget()
    yield scores
    forget()


@pytest.mark.slow
def test_kernels_that_agree_are_checked_once_and_used(first_use, monkeypatch, recwarn):
    checks, difference = [], checking.difference
    monkeypatch.setattr(checking, "difference", lambda *given: checks.append(given) or difference(*given))
    assert first_use(interpreted(GPU), "one") and first_use(interpreted(GPU), "another")
    assert len(checks) == 1 and not recwarn


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["skips", "mask", "nan", "compiler"])
def test_faulty_kernels_are_named_and_replaced(fault, first_use, monkeypatch):
    def refuses(*_):
        raise RuntimeError("out of shared memory")

    faults = {
        "skips": (fused, "needed_tiles", lambda *given: jnp.triu(needed_tiles(*given))),
        "mask": (
            fused,
            "visible_ranges",
            lambda mask: visible_ranges(replace(mask, reach=Reach(causal=True))),
        ),
        "nan": (tile, "exp", lambda x: x * jnp.nan),
        "compiler": (fused, "launch", refuses),
    }
    monkeypatch.setattr(*faults[fault])
    with pytest.warns(jx.JaxplainWarning, match="shared memory" if fault == "compiler" else "differ"):
        assert not first_use(interpreted(GPU), fault)


@pytest.mark.slow
def test_without_the_back_end_the_plain_code_runs(first_use, monkeypatch):
    monkeypatch.setitem(checking._MODULES, "triton", "jax.experimental.pallas.absent")
    with pytest.warns(jx.JaxplainWarning, match="plain JAX.*No module named"):
        assert not first_use(GPU, "absent")
