"""generation_config.json. Each setting that changes what greedy decoding writes is followed, or refused by name."""

import sys
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import msgspec

from jaxplain.basics.errors import check_count
from jaxplain.models.checkpoints.hub import GENERATION_FILE
from jaxplain.models.checkpoints.json_file import between, read_json
from jaxplain.models.config import Config, Decoding
from jaxplain.models.families.family import Json
from jaxplain.models.families.table import FAMILIES

FOLLOWED = ("eos_token_id", *(field.name for field in fields(Decoding) if field.name != "refused"))
# Each with the value at which it does nothing, as it does when it is null.
REFUSED: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("penalty_alpha", "encoder_no_repeat_ngram_size", "token_healing", "is_assistant"), 0),
    **dict.fromkeys(("constraints", "force_words_ids", "dola_layers", "assistant_ensemble_weight")),
    **dict.fromkeys(("exponential_decay_length_penalty", "watermarking_config")),
    "stop_strings": [],
}
WITHOUT_EFFECT = (
    # The caller's max_new_tokens takes their place.
    "max_length", "max_new_tokens", "max_time",
    # Sampling
    "do_sample", "temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff",
    # Several beams
    "early_stopping", "length_penalty", "num_beam_groups", "diversity_penalty", "low_memory",
    # They keep the order of finite logits.
    "renormalize_logits", "remove_invalid_values",
    # Faster ways to the same tokens, but for a quantised cache
    "use_cache", "cache_implementation", "cache_config", "max_cache_len", "prefill_chunk_size", "compile_config",
    "disable_compile", "continuous_batching_config", "use_mtp", "speculation_type", "prompt_lookup_num_tokens",
    "max_matching_ngram_size", "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_early_exit",
    "assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind",
    # What else is returned
    "num_return_sequences", "output_attentions", "output_hidden_states", "output_scores", "output_logits",
    "return_dict_in_generate",
    # For padding, and for starting without a prompt
    "pad_token_id", "bos_token_id", "decoder_start_token_id",
)  # fmt: skip


def generation_settings(folder: Path, raw: Json) -> dict[str, Any]:
    """As in `transformers`, those in config.json count only where there is no file of their own."""
    if (path := folder / GENERATION_FILE).exists():
        return read_json(path)
    if family := FAMILIES.get(str(raw.get("model_type"))):
        raw = {**family.defaults, **raw}
    return {key: raw[key] for key in (*FOLLOWED, *REFUSED, *WITHOUT_EFFECT) if raw.get(key) is not None}


def stop_ids(settings: Json, name: str) -> tuple[int, ...]:
    """The tokens that end a response."""
    ids = _listed(settings.get("eos_token_id"))
    for own in ids:
        check_count(f"eos_token_id of {name}", own, least=0)
    return tuple(ids)


def decoder_start(settings: Json, config: Config) -> int | None:
    if not config.layout.encoder_decoder:
        return None
    given = (settings.get("decoder_start_token_id"), settings.get("bos_token_id"), config.decoder_start)
    start = next(own for own in given if own is not None)
    check_count(f"decoder_start_token_id of {config.name}", start, least=0, most=config.vocabulary_size - 1)
    return int(start)


def read_decoding(settings: Json, vocabulary_size: int) -> Decoding:
    """What cannot be followed is only noted here, since a given response is explained without it."""
    given = {key: value for key, value in settings.items() if value is not None}
    refused = [key for key, neutral in REFUSED.items() if given.get(key, neutral) != neutral]
    refused += ["cache_implementation"] * (given.get("cache_implementation") == "quantized")
    if "min_new_tokens" in given:  # it wins, even at 0
        given.pop("min_length", None)
    followed, stops = {}, _listed(given.get("eos_token_id"))
    for key in (key for key in FOLLOWED if key in given and key != "eos_token_id"):
        try:
            followed[key] = _followed(key, given[key], vocabulary_size, stops)
        except msgspec.ValidationError:
            refused.append(key)
    return Decoding(**followed, refused=tuple(f"{key}={given[key]!r:.60}" for key in refused))


def _followed(key: str, value: Any, vocabulary_size: int, stops: list[Any]) -> Any:
    count: Any = between(0, 2**30 - 1)
    token: Any = between(0, vocabulary_size - 1)
    ids: Any = Annotated[tuple[token, ...], msgspec.Meta(min_length=1)]
    match key:
        case "repetition_penalty":
            return msgspec.convert(value, between(sys.float_info.min, sys.float_info.max, float))
        case "suppress_tokens" | "begin_suppress_tokens":
            return tuple(own for own in msgspec.convert(value, list[count]) if own < vocabulary_size)
        case "forced_bos_token_id" | "forced_eos_token_id":
            return msgspec.convert(_listed(value), ids)
        case "bad_words_ids":  # transformers never bans an end of text in this way
            return tuple(own for own in msgspec.convert(value, list[ids]) if own[1:] or own[0] not in stops)
        case "sequence_bias":
            return tuple(dict(msgspec.convert(value, list[tuple[ids, float]])).items())
    return msgspec.convert(value, count)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]
