"""From a user's padded batch to checked rows."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped

from jaxplain.basics.arrays import as_array, is_traced, namespace
from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.token_fields import MASKS, TOKEN_FIELDS
from jaxplain.models.config import Config
from jaxplain.models.row import Row, Widths

Batch = Mapping[str, Any]
_MASKS = ("attention_mask", *MASKS)
# Inputs that change what a model of `transformers` computes, and that ours have no place for.
_NOT_FOLLOWED = frozenset({
    "head_mask", "cross_attn_head_mask", "global_attention_mask", "sliding_window_mask", "attention_bias",
    "past_key_values", "cache_position", "mems", "perm_mask", "target_mapping", "relative_pos",
    "encoder_hidden_states", "encoder_attention_mask", "encoder_outputs",
    "decoder_input_ids", "decoder_attention_mask", "decoder_inputs_embeds", "decoder_head_mask",
    "cu_seqlens", "cu_seq_lens_q", "cu_seq_lens_k", "seq_idx", "segment_ids", "input_mask",
    "langs", "lang_ids", "task_type_ids", "adapter_names", "entity_ids", "bbox", "pixel_values", "input_features",
})  # fmt: skip


def is_single(batch: Batch) -> bool:
    """Whether the batch is one text with no batch axis."""
    return len(token_shape(batch)) == 1


def token_shape(batch: Batch) -> tuple[int, ...]:
    if not isinstance(batch, Mapping) or not ({"input_ids", "inputs_embeds"} & set(batch)):
        raise JaxplainError(
            "A batch is a dict with 'input_ids' and 'attention_mask'. Make one with jaxplain.encode."
        )
    if "input_ids" in batch:
        return as_array("input_ids", batch["input_ids"]).shape
    return np.shape(batch["inputs_embeds"])[:-1]


def read_batch(batch: Batch, config: Config) -> Row:
    """One row a text, stacked as [B, ...]. A bad value is refused, or if it is traced gives NaN.

    A row that is all padding only fills the batch up, and stays without a text.
    """
    shape, fields = token_shape(batch), _token_fields(batch)
    _check_followed(batch)
    _check_sides(fields, config)
    widths = _widths(batch) if "decoder_mask" in fields else None
    sound = _check_values(fields, _position_ids(batch), widths, config)[:, None]
    # They were checked on the host, but stay on the devices where the user put them.
    fields |= {
        name: batch[name].reshape(own.shape)
        for name, own in fields.items()
        if isinstance(batch[name], jax.Array)
    }
    arrays = {name: jnp.asarray(own, bool if name in _MASKS else jnp.int32) for name, own in fields.items()}
    real = arrays.pop("attention_mask") | ~sound  # or a faulty mask could pass for padding, which scores 0
    arrays.setdefault("key_mask", real)
    arrays.setdefault("token_type_ids", jnp.zeros_like(real, jnp.int32))
    if (ids := arrays.get("input_ids")) is not None:
        arrays |= {} if "special_tokens_mask" in arrays else _special_tokens(ids, config)
        arrays["input_ids"] = jnp.where(sound, ids, -1)  # whose embedding is NaN
    if batch.get("inputs_embeds") is not None:
        embeds = jnp.asarray(batch["inputs_embeds"], config.float_type)
        if embeds.shape != (*shape, config.input_width):
            raise JaxplainError(
                f"inputs_embeds has shape {embeds.shape}. Give {(*shape, config.input_width)}."
            )
        arrays["inputs_embeds"] = jnp.where(sound[..., None], embeds.reshape(*real.shape, -1), jnp.nan)
    count = jnp.cumsum(real, -1, dtype=jnp.int32)
    rows = Row(
        segments=jnp.where(real, 0, -1).astype(jnp.int32),
        positions=jnp.where(real, count - 1, 0),
        readout=jnp.argmax(count if config.layout.reads_last else real, -1, keepdims=True).astype(jnp.int32),
        widths=widths,
        **arrays,
    )
    if config.readout_skips is None:
        return rows
    return jax.vmap(lambda row: row.reading_before(config.readout_skips))(rows)


def _token_fields(batch: Batch) -> dict[str, Shaped[Array, "B T"]]:
    shape = token_shape(batch)
    if len(shape) not in (1, 2) or shape[-1] == 0:
        raise JaxplainError(f"The batch's tokens have shape {shape}. Give [B, T] or [T], with T at least 1.")
    if batch.get("attention_mask") is None:
        raise JaxplainError("The batch has no 'attention_mask'. Add one: 1 on real tokens, 0 on padding.")
    given = [name for name in (*TOKEN_FIELDS, "attention_mask") if batch.get(name) is not None]
    fields = {name: as_array(name, batch[name]) for name in given}
    for name, value in fields.items():
        if value.shape != shape:
            raise JaxplainError(f"{name} has shape {value.shape} and the tokens {shape}. Make them equal.")
        if name not in _MASKS and not jnp.issubdtype(value.dtype, jnp.integer):
            raise JaxplainError(f"{name} has type {value.dtype}. Give integers.")
    return {name: value.reshape(-1, shape[-1]) for name, value in fields.items()}


def _widths(batch: Batch) -> Widths:
    """From shapes alone, since all else may be traced. At most two tokens come before a response."""
    tokens, positions = token_shape(batch)[-1], batch.get("response_positions")
    return Widths(tokens, tokens if positions is None else min(tokens, np.shape(positions)[-1] + 2))


def _check_followed(batch: Batch) -> None:
    if given := [name for name in batch if name in _NOT_FOLLOWED and batch[name] is not None]:
        raise JaxplainError(
            f"The batch holds {given[0]!r}, a model input that jaxplain does not follow, so it would explain "
            "another prediction. Leave it out."
        )


def _position_ids(batch: Batch) -> Int[Array, "B_or_1 T"] | None:
    if batch.get("position_ids") is None:
        return None
    ids, shape = as_array("position_ids", batch["position_ids"]), token_shape(batch)
    if ids.shape not in (shape, shape[-1:], (1, shape[-1])):
        raise JaxplainError(f"position_ids has shape {ids.shape} and the tokens {shape}. Leave it out.")
    return ids.reshape(-1, shape[-1])


def _check_sides(fields: Mapping[str, Any], config: Config) -> None:
    if config.embedder and "side_ids" not in fields:
        raise JaxplainError(
            f"{config.name} embeds two texts apart, and the batch has no 'side_ids'. Make it with "
            "encode(load_tokenizer(NAME, task='similarity'), texts, pairs)."
        )
    if ("decoder_mask" in fields) != (config.layout.encoder_decoder and config.predicts_next_token):
        raise JaxplainError(
            f"A batch has a 'decoder_mask' just for an encoder-decoder that writes. This does not fit {config.name}. "
            f"Make it with encode(load_tokenizer(NAME, task={config.task!r}), texts)."
        )
    if "side_ids" in fields and not config.embedder:
        raise JaxplainError(
            f"The batch holds texts to be embedded apart, which {config.name} does not do. Load its own tokenizer."
        )


def _special_tokens(ids: Int[Array, "B T"], config: Config) -> dict[str, Bool[Array, "B T"]]:
    """The mask that the ids imply, where the model knows the tokens that frame a text."""
    known = dict(config.special_ids)
    if not config.layout.framed:
        return {"special_tokens_mask": ids == known["cls"] if "cls" in known else jnp.zeros_like(ids, bool)}
    if {"cls", "sep"} <= set(known):
        return {"special_tokens_mask": (ids == known["cls"]) | (ids == known["sep"])}
    return {}


def _check_values(
    fields: dict[str, Any], position_ids: Int[Array, "B_or_1 T"] | None, widths: Widths | None, config: Config
) -> Bool[Array, " B"]:
    """Refuse a fault that can be seen, and say which texts have no traced one."""
    faulty: list[Any] = []

    def refuse(texts: Bool[Array, " B"], message: Callable[[int], str]) -> None:
        if not is_traced(texts) and texts.any():
            raise JaxplainError(message(int(texts.argmax())))
        faulty.append(texts)

    def check_mask(name: str) -> None:
        odd = (fields[name] != 0) & (fields[name] != 1)
        refuse(odd.any(-1), lambda _: f"{name} holds values other than 0 and 1. Use only those.")

    def check_ids(name: str, size: int) -> None:
        outside = real & ((fields[name] < 0) | (fields[name] >= size))
        refuse(
            outside.any(-1),
            lambda _: (
                f"{name} holds {fields[name][outside][0]}, and the model knows 0 to {size - 1}. "
                "Use the model's own tokenizer."
            ),
        )

    for name in fields:
        if name in _MASKS:
            check_mask(name)
    real, limit = fields["attention_mask"].astype(bool), config.max_length
    lengths, stretches = real.sum(-1), real[:, 0] + (real[:, 1:] & ~real[:, :-1]).sum(-1)
    if "side_ids" in fields:
        check_ids("side_ids", 2)
        second = (real & (fields["side_ids"] == 1)).sum(-1)
        lengths = namespace(second).maximum(lengths - second, second)
    if widths:
        written = (real & (fields["decoder_mask"] == 1)).sum(-1)
        lengths = namespace(written).maximum(lengths - written, written)
        refuse(
            written > widths.decoder,
            lambda _: "'response_positions' is cut. Choose tokens with at() instead.",
        )
    elif config.layout.encoder_decoder and "input_ids" in fields:
        is_last = real & (real.cumsum(-1) == lengths[:, None])
        unended = (is_last & (fields["input_ids"] != config.special_id("sep"))).any(-1)
        refuse(unended, lambda text: f"Text {text} lacks the end token, at which it is classified. Add that.")
    if not (is_traced(real) or real.any()):
        raise JaxplainError("The batch has no tokens. Its attention_mask must be 1 on real tokens.")
    refuse(
        lengths > limit,
        lambda text: (
            f"Text {text} has {lengths[text]} tokens, and the model takes {limit}{config.limit_reason}. "
            f"Cut it with encode(..., max_length={limit})."
        ),
    )
    refuse(
        stretches > 1,
        lambda text: (
            f"The attention_mask of text {text} has a 0 between real tokens. "
            "It marks padding only; to hide real tokens, pass 'key_mask'."
        ),
    )
    if position_ids is not None:
        usual = real.cumsum(-1) - 1 + config.position_offset
        refuse(
            (real & (position_ids != usual)).any(-1),
            lambda text: (
                f"The position_ids of text {text} do not count its real tokens from {config.position_offset}, "
                "and jaxplain follows no others. Leave them out, and give each text its own row."
            ),
        )
    for name, size in (("input_ids", config.vocabulary_size), ("token_type_ids", config.token_types)):
        if name in fields and size:
            check_ids(name, size)
    return ~namespace(*faulty).stack(faulty).any(0)
