"""From a user's padded batch to checked rows."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxplain.errors import JaxplainError
from jaxplain.models.config import Config
from jaxplain.models.row import Row

Batch = Mapping[str, Any]
_TOKEN_FIELDS = (
    "input_ids",
    "attention_mask",
    "token_type_ids",
    "key_mask",
    "special_tokens_mask",
    "word_ids",
    "sequence_ids",
)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_array(name: str, value: Any) -> Any:
    """A NumPy array, unless `value` is traced."""
    if is_traced(value):
        return value
    try:
        return jnp.asarray(value) if any(map(is_traced, jax.tree.leaves(value))) else np.asarray(value)
    except ValueError as error:
        raise JaxplainError(f"{name} has rows of different lengths. Pad them to one width.") from error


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


def read_batch(batch: Batch, config: Config | None) -> Row:
    """One row a text, stacked as [B, ...]. A bad value is refused, or if it is traced gives NaN."""
    shape = token_shape(batch)
    if len(shape) not in (1, 2) or shape[-1] == 0:
        raise JaxplainError(f"The batch's tokens have shape {shape}. Give [B, T] or [T], with T at least 1.")
    if "attention_mask" not in batch:
        raise JaxplainError("The batch has no 'attention_mask'. Add one: 1 on real tokens, 0 on padding.")
    fields = {name: as_array(name, batch[name]) for name in _TOKEN_FIELDS if batch.get(name) is not None}
    for name, value in fields.items():
        if value.shape != shape:
            raise JaxplainError(f"{name} has shape {value.shape} and the tokens {shape}. Make them equal.")
        if name.endswith("_ids") and not jnp.issubdtype(value.dtype, jnp.integer):
            raise JaxplainError(f"{name} has type {value.dtype}. Give integers.")
    fields = {name: value.reshape(-1, shape[-1]) for name, value in fields.items()}
    if config is not None:
        _check_values({name: value for name, value in fields.items() if not is_traced(value)}, config)

    arrays = {
        name: jnp.asarray(value, bool if name.endswith("mask") else jnp.int32)
        for name, value in fields.items()
    }
    real, sound = arrays.pop("attention_mask"), None
    if config is not None and any(map(is_traced, fields.values())):
        sound = _are_sound(fields, config)[:, None]
        real |= ~sound  # or a text without tokens would score 0, as padding does
    arrays.setdefault("key_mask", real)
    arrays.setdefault("token_type_ids", jnp.zeros_like(real, jnp.int32))
    if config is not None and "special_tokens_mask" not in arrays and "input_ids" in arrays:
        arrays.update(_special_tokens(arrays["input_ids"], config))
    if config is not None and batch.get("inputs_embeds") is not None:
        embeds = jnp.asarray(batch["inputs_embeds"], config.float_type)
        if embeds.shape != (*shape, config.width):
            raise JaxplainError(f"inputs_embeds has shape {embeds.shape}. Give {(*shape, config.width)}.")
        arrays["inputs_embeds"] = embeds.reshape(*real.shape, config.width)
    if sound is not None and "input_ids" in arrays:
        arrays["input_ids"] = jnp.where(sound, arrays["input_ids"], -1)  # whose embedding is NaN
    if sound is not None and "inputs_embeds" in arrays:
        arrays["inputs_embeds"] = jnp.where(sound[..., None], arrays["inputs_embeds"], jnp.nan)
    rows = Row(**layout(real, reads_last=config is not None and config.is_decoder), **arrays)
    if config is None or config.readout_skips is None:
        return rows
    return jax.vmap(lambda row: row.reading_before(config.readout_skips))(rows)


def layout(real: Bool[Array, "*B T"], reads_last: bool) -> dict[str, Any]:
    """Segments, positions and the readout of rows that hold one text each."""
    count = jnp.cumsum(real, -1, dtype=jnp.int32)
    return {
        "segments": jnp.where(real, 0, -1).astype(jnp.int32),
        "positions": jnp.where(real, count - 1, 0),
        "readout": jnp.argmax(count if reads_last else real, -1, keepdims=True).astype(jnp.int32),
    }


def _special_tokens(ids: Int[Array, "B T"], config: Config) -> dict[str, Bool[Array, "B T"]]:
    """The mask that the ids imply, where the model knows the tokens that frame a text."""
    known = dict(config.special_ids)
    if config.is_decoder:
        return {"special_tokens_mask": jnp.zeros_like(ids, bool)}
    if {"cls", "sep"} <= set(known):
        return {"special_tokens_mask": (ids == known["cls"]) | (ids == known["sep"])}
    return {}


def _are_sound(fields: dict[str, Any], config: Config) -> Bool[Array, " B"]:
    """What `_check_values` asks, of values that cannot be looked at."""
    real = jnp.asarray(fields["attention_mask"], bool)
    stretches = (jnp.diff(real.astype(int), axis=-1, prepend=0) == 1).sum(-1)
    checks = [stretches == 1, real.sum(-1) <= config.max_length]
    checks += [((own == 0) | (own == 1)).all(-1) for name, own in fields.items() if name.endswith("mask")]
    for name, size in (("input_ids", config.vocabulary_size), ("token_type_ids", config.token_types)):
        if name in fields and size:
            checks.append((~real | ((fields[name] >= 0) & (fields[name] < size))).all(-1))
    return jnp.stack(checks).all(0)


def _check_values(fields: dict[str, np.ndarray], config: Config) -> None:
    for name in ("attention_mask", "key_mask", "special_tokens_mask"):
        if name in fields and not np.isin(fields[name], (0, 1)).all():
            raise JaxplainError(f"{name} holds values other than 0 and 1. Use only those.")
    if "attention_mask" not in fields:
        return
    real = fields["attention_mask"].astype(bool)
    lengths = real.sum(-1)
    if (lengths == 0).any():
        raise JaxplainError(f"Text {lengths.argmin()} of the batch has no tokens. Leave it out.")
    if (lengths > config.max_length).any():
        raise JaxplainError(
            f"Text {lengths.argmax()} has {lengths.max()} tokens, and the model takes {config.max_length}. "
            f"Cut it with encode(..., max_length={config.max_length})."
        )
    stretches = (np.diff(real.astype(int), axis=-1, prepend=0) == 1).sum(-1)
    if (stretches > 1).any():
        raise JaxplainError(
            f"The attention_mask of text {stretches.argmax()} has a 0 between real tokens. "
            "It marks padding only; to hide real tokens, pass 'key_mask'."
        )
    for name, size in (("input_ids", config.vocabulary_size), ("token_type_ids", config.token_types)):
        values = fields[name][real] if name in fields and size else np.zeros(0)
        if (outside := values[(values < 0) | (values >= size)]).size:
            raise JaxplainError(
                f"{name} holds {outside[0]}, and the model knows 0 to {size - 1}. Use the model's own tokenizer."
            )
