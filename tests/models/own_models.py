"""BERT as a researcher would write it, in linen and in NNX, on the tiny checkpoint's weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from safetensors.numpy import load_file

import jaxplain as jx
from tests.families import checkpoint

WIDTH, HEADS, INNER, LAYERS = 16, 2, 24, 2
IN_BLOCK = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}
STORED = {
    "words": "bert.embeddings.word_embeddings",
    "positions": "bert.embeddings.position_embeddings",
    "types": "bert.embeddings.token_type_embeddings",
    "embedding_norm": "bert.embeddings.LayerNorm",
    "pool": "bert.pooler.dense",
    "classifier": "classifier",
    **{
        f"block{n}/{ours}": f"bert.encoder.layer.{n}.{own}"
        for n in range(LAYERS)
        for ours, own in IN_BLOCK.items()
    },
}


def weights():
    tensors, found = load_file(checkpoint() / "model.safetensors"), {}
    for ours, name in STORED.items():
        weight, bias = tensors[f"{name}.weight"], tensors.get(f"{name}.bias")
        if bias is None:
            found[f"{ours}/embedding"] = weight
        else:
            found |= {f"{ours}/{'scale' if 'norm' in ours else 'kernel'}": weight.T, f"{ours}/bias": bias}
    return traverse_util.unflatten_dict(jax.tree.map(jnp.asarray, found), "/")


def attend(queries, keys, values, mask, tap):
    queries, keys, values = (own.reshape(*own.shape[:2], HEADS, -1) for own in (queries, keys, values))
    attention = tap("attention", nn.dot_product_attention_weights(queries, keys, mask=mask[:, None, None]))
    return jnp.einsum("bhqk,bkhd->bqhd", attention, values).reshape(*mask.shape, WIDTH)


class LinenBlock(nn.Module):
    @nn.compact
    def __call__(self, x, mask, tap):
        context = attend(*(nn.Dense(WIDTH, name=own)(x) for own in ("query", "key", "value")), mask, tap)
        x = nn.LayerNorm(1e-12, name="attention_norm")(x + nn.Dense(WIDTH, name="out")(context))
        inner = nn.gelu(nn.Dense(INNER, name="up")(x), approximate=False)
        return nn.LayerNorm(1e-12, name="output_norm")(x + nn.Dense(WIDTH, name="down")(inner))


class LinenBert(nn.Module):
    kinds: tuple = ("embeddings", "hidden", "attention")

    def tap(self, kind, x):
        return jx.tap(kind, x) if kind in self.kinds else x

    @nn.compact
    def __call__(self, batch):
        x = self.tap("embeddings", nn.Embed(330, WIDTH, name="words")(batch["input_ids"]))
        x += nn.Embed(64, WIDTH, name="positions")(jnp.arange(x.shape[1]))
        x = nn.LayerNorm(1e-12, name="embedding_norm")(
            x + nn.Embed(2, WIDTH, name="types")(batch["token_type_ids"])
        )
        for layer in range(LAYERS):
            x = LinenBlock(name=f"block{layer}")(self.tap("hidden", x), batch["attention_mask"], self.tap)
        return nn.Dense(3, name="classifier")(
            jnp.tanh(nn.Dense(WIDTH, name="pool")(self.tap("hidden", x)[:, 0]))
        )


class NnxBlock(nnx.Module):
    def __init__(self, rngs):
        self.query, self.key, self.value, self.out = (nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(4))
        self.up, self.down = nnx.Linear(WIDTH, INNER, rngs=rngs), nnx.Linear(INNER, WIDTH, rngs=rngs)
        self.attention_norm, self.output_norm = (
            nnx.LayerNorm(WIDTH, epsilon=1e-12, rngs=rngs) for _ in range(2)
        )

    def __call__(self, x, mask):
        x = self.attention_norm(x + self.out(attend(self.query(x), self.key(x), self.value(x), mask, jx.tap)))
        return self.output_norm(x + self.down(nnx.gelu(self.up(x), approximate=False)))


class NnxBert(nnx.Module):
    def __init__(self, rngs):
        self.words, self.positions, self.types = (nnx.Embed(rows, WIDTH, rngs=rngs) for rows in (330, 64, 2))
        self.embedding_norm = nnx.LayerNorm(WIDTH, epsilon=1e-12, rngs=rngs)
        self.block0, self.block1 = NnxBlock(rngs), NnxBlock(rngs)
        self.pool, self.classifier = nnx.Linear(WIDTH, WIDTH, rngs=rngs), nnx.Linear(WIDTH, 3, rngs=rngs)

    def __call__(self, batch):
        x = jx.tap("embeddings", self.words(batch["input_ids"]))
        x = self.embedding_norm(
            x + self.positions(jnp.arange(x.shape[1])) + self.types(batch["token_type_ids"])
        )
        for block in (self.block0, self.block1):
            x = block(jx.tap("hidden", x), batch["attention_mask"])
        return self.classifier(jnp.tanh(self.pool(jx.tap("hidden", x)[:, 0])))


def nnx_bert():
    graph, state = nnx.split(nnx.eval_shape(lambda: NnxBert(nnx.Rngs(0))))
    nnx.replace_by_pure_dict(state, weights())
    return nnx.merge(graph, state)
