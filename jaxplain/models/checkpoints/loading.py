"""From a Hugging Face checkpoint to a model."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.basics.platforms import platform
from jaxplain.models.checkpoints.adapters import Adapter
from jaxplain.models.checkpoints.choosing_head import (
    fresh_head,
    noting_fresh_head,
    stored_task,
    with_fresh_task,
    with_stored_labels,
)
from jaxplain.models.checkpoints.config_file import FRESH_WEIGHT_KEY, read_config
from jaxplain.models.checkpoints.dequantising import dequantised
from jaxplain.models.checkpoints.generation_file import (
    decoder_start,
    generation_settings,
    read_decoding,
    stop_ids,
)
from jaxplain.models.checkpoints.hub import GENERATION_FILE, MODULES_FILE, WEIGHT_FILES, fetch, locate, origin
from jaxplain.models.checkpoints.parts import Part, block_of, block_parts, body_parts, head_parts
from jaxplain.models.checkpoints.sentence_transformers import Modules, dense_parts
from jaxplain.models.checkpoints.tokenizer import tokenizer_folder
from jaxplain.models.checkpoints.vocabulary import describe_vocabulary
from jaxplain.models.checkpoints.weights import Stored, stored_tensors
from jaxplain.models.config import Config, Precision, WeightType
from jaxplain.models.encoder_decoder import EncoderDecoder
from jaxplain.models.families.family import Family, Json
from jaxplain.models.families.table import BASE_MODELS, FAMILIES
from jaxplain.models.heads import LMHead, TaskHead
from jaxplain.models.sharding import placed, weights_mesh
from jaxplain.models.similarity import SimilarityHead
from jaxplain.models.targets.task import all_tasks
from jaxplain.models.transformer import Transformer

# Older checkpoints store GPT-2's causal mask, and rotary frequencies.
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")
# These are small, and their rounding would count for much.
_NEVER_QUANTISED = (
    "router",
    "shared_gate",
    "positions",
    "token_types",
    "offset_bias",
    "offsets",
    "pool",
    "output",
)


def load_model(
    name_or_folder: str | Path,
    dtype: Precision = "float32",
    *,
    special_ids: Mapping[str, int] | None = None,
    num_labels: int | None = None,
    label_names: Sequence[str] | None = None,
    task: str | None = None,
    key: PRNGKeyArray | None = None,
    revision: str | None = None,
    save_memory: bool = False,
    weight_dtype: WeightType | None = None,
    shard: bool | None = None,
) -> Transformer:
    """Load a checkpoint by its Hub name or from a folder.

    `dtype` sets the inputs of matrix products. `label_names` names the classes. `task` overrides what the
    checkpoint says its classifier is for. `num_labels` or `key` asks for a fresh head in place of the
    checkpoint's; for question answering pass `task="question_answering"` and `key`. With `save_memory`,
    backward passes compute each block again instead of keeping its values.

    `weight_dtype="bfloat16"` keeps matrices in two bytes a weight, and "int8" in one. `shard` spreads them over
    the local devices, which by default happens only where they would crowd one.
    """
    if dtype == "int8":
        raise JaxplainError("int8 is a way to store weights. Give it as weight_dtype (--weight-dtype).")
    check_choice("dtype", dtype, get_args(Precision))
    if dtype == "float64" and not jax.config.read("jax_enable_x64"):
        raise JaxplainError(
            "dtype 'float64' needs 64-bit JAX. Call jax.config.update('jax_enable_x64', True)."
        )
    if dtype == "float64" and platform().name == "tpu":
        raise JaxplainError("A TPU has no 64-bit floats. Use float32, or a CPU or GPU.")
    check_choice("weight_dtype", weight_dtype, (None, *get_args(WeightType)))
    if weight_dtype and dtype == "float64":
        raise JaxplainError("dtype 'float64' keeps its weights in float64. Leave out weight_dtype.")
    if task is not None:
        check_choice("task", task, all_tasks())
    config, raw = read_config(name_or_folder, revision)
    family, adapter = FAMILIES[config.family], Adapter.at(name_or_folder, revision)
    base = adapter.base if adapter else (name_or_folder, revision)
    folder = locate(*base, WEIGHT_FILES)
    tensors = {family.with_prefix(name): tensor for name, tensor in stored_tensors(folder).items()}
    tensors = dequantised(tensors, raw, family)
    if adapter:
        raw, tensors = adapter.applied(raw, tensors, family, task)
        config = replace(
            config, vocabulary_size=raw["vocab_size"], base_model=config.base_model or origin(base[0])
        )
    tensors = family.as_listed(config, tensors)
    vocabulary = describe_vocabulary(
        tokenizer_folder(name_or_folder, revision), config, raw, special_ids or {}
    )
    config = replace(config, dtype=dtype, save_memory=bool(save_memory), **vocabulary)

    if is_fresh := num_labels is not None or key is not None:
        config = with_fresh_task(config, raw, all_tasks()[task or config.task], num_labels, label_names)
        tensors |= fresh_head(config, tensors, jax.random.key(0) if key is None else key)
        config = noting_fresh_head(config, tensors)
    else:
        modules = Modules(name_or_folder, revision)
        if scored := modules.scored_tokens():
            raw, tensors = _as_reranker(config, raw, tensors, *scored)
        kind = stored_task(config, raw, tensors, task, modules.pools)
        if kind.head is SimilarityHead:
            fetch(name_or_folder, revision, MODULES_FILE, surely=True)  # or else it pools by a mean
            config, tensors = replace(config, embedder=modules.embedder()), tensors | modules.dense_tensors()
        config = with_stored_labels(config, raw, tensors, kind, label_names)
        config = replace(config, fresh_weight=raw.get(FRESH_WEIGHT_KEY))
        if len(config.labels) == 1 and kind.has_probabilities and not config.reads_every_token:
            config = replace(config, reports_logit=modules.reports_logit(raw))
    if config.layout.encoder_decoder and (config.embedder or config.reads_every_token and config.labels):
        raise JaxplainError(
            f"{config.name} is an encoder-decoder, which can only write or classify. Choose another."
        )
    end = dict(config.special_ids).get("sep")
    if config.layout.encoder_decoder and config.labels and end not in (None, raw.get("eos_token_id", end)):
        raise JaxplainError(
            f"{config.name} classifies at its eos_token_id, which is not its tokenizer's. Correct it."
        )
    if config.layout.causal and not config.reads_every_token:
        # A fresh head gets the id that saving will write, so that it reads the same token afterwards.
        pad = raw.get("pad_token_id")
        pad = dict(config.special_ids).get("pad") if pad is None and is_fresh else pad
        config = replace(config, readout_skips=pad)
    if config.predicts_next_token:
        settings = generation_settings(folder, raw)
        decoding, raw = read_decoding(settings, config.vocabulary_size), {**raw, GENERATION_FILE: settings}
        config = replace(config, stop_ids=stop_ids(settings, config.name), decoding=decoding)
        config = replace(config, decoder_start=decoder_start(settings, config))
    config = replace(config, checkpoint_config=json.dumps(raw))
    tied = _tie(tensors, family, raw, predicts_words=all_tasks()[config.task].head is LMHead)
    groups = [body_parts(config), dense_parts(config) if config.embedder else head_parts(config, tied)]
    groups += [block_parts(config, layer) for layer in range(config.layers)]
    _check_tensors(config, tensors, [part for group in groups for part in group.values()])
    return _built(config, groups, tensors, weight_dtype or config.float_type, shard)


def _as_reranker(
    config: Config, raw: Json, tensors: Mapping[str, Stored], true: int, false: int | None
) -> tuple[dict[str, Any], dict[str, Stored]]:
    """A language model whose score is one token's logit, less another's, is a classifier with those rows."""
    family = FAMILIES[config.family]
    table = tensors.get(family.decoder_weight) or tensors[family.words_weight]
    if (
        config.logit_cap
        or config.logit_scale != 1
        or not all(own in range(table.shape[0]) for own in (true, false or 0))
    ):
        raise JaxplainError(
            "This reranker scales or caps its logits, or names a token that it lacks. Choose another."
        )
    rows = table.read()[[true, false or 0]].astype(np.float64)
    score = {f"{family.classifier['output']}.weight": Stored.of(rows[:1] - (false is not None) * rows[1:])}
    head = {
        "architectures": [f"{family.architecture}ForSequenceClassification"],
        "id2label": None,
        "pad_token_id": None,
    }
    return {**raw, **head}, {**tensors, **score}


def _tie(tensors: dict[str, Stored], family: Family, raw: Json, predicts_words: bool) -> bool:
    """Whether the embeddings are the output matrix too. What is stored under either of two names gets ours."""
    head = family.language_model
    if "bias" in head and (bias := tensors.get(f"{head['decoder']}.bias")):
        tensors[f"{head['bias']}.bias"] = bias
    tied = family.always_ties or raw.get("tie_word_embeddings", family.ties_by_default)
    if not (tied and (decoder := tensors.get(family.decoder_weight))):
        return tied
    words = tensors.setdefault(family.words_weight, decoder)
    return not predicts_words or words.equals(decoder)  # transformers leaves two different matrices untied


def _built(
    config: Config,
    groups: list[dict[str, Part]],
    tensors: Mapping[str, Stored],
    matrix_type: Any,
    shard: bool | None,
) -> Transformer:
    """A part at a time, so that the host holds little beside the model."""
    weights = sum(
        math.prod(shape) for group in groups for part in group.values() for shape in part.shapes().values()
    )
    rounded = 2 if config.dtype == "bfloat16" and np.dtype(matrix_type) == np.float32 else 0  # a copy's bytes
    mesh = weights_mesh(weights * (np.dtype(matrix_type).itemsize + rounded), shard)

    def type_of(name: str) -> Any:
        is_small = name.removeprefix("encoder_") in _NEVER_QUANTISED
        return config.float_type if matrix_type == "int8" and is_small else matrix_type

    body, head, *blocks = (
        {
            name: part.build(tensors, config, type_of(name), partial(placed, mesh, name))
            for name, part in group.items()
        }
        for group in groups
    )
    return assembled(config, body, head, blocks)


def assembled(
    config: Config, body: dict[str, Any], head: dict[str, Any], blocks: list[dict[str, Any]]
) -> Transformer:
    body["words"].factor = config.word_scale
    built = [block_of(config, layer, parts) for layer, parts in enumerate(blocks)]
    kind = EncoderDecoder if config.layout.encoder_decoder else Transformer
    return kind(config, **body, blocks=built, head=_head(config, head))


def _head(config: Config, parts: dict[str, Any]) -> TaskHead | LMHead | SimilarityHead:
    if config.embedder:
        return SimilarityHead(list(parts.values()))
    if all_tasks()[config.task].head is LMHead:
        return LMHead(config, FAMILIES[config.family].language_model_activation(config), **parts)
    return TaskHead(**parts)


def load_lm_head(base: str | Path, dtype: Precision = "float32", *, revision: str | None = None) -> LMHead:
    """The language-model head of a pre-trained checkpoint, for `decoded_grad_cam`."""
    return _standing_alone(load_model(base, dtype, task="language_model", revision=revision))


def _standing_alone(model: Transformer) -> LMHead:
    """Its head, with what that borrows from the body."""
    head = model.head
    assert isinstance(head, LMHead)
    return LMHead(
        model.config,
        head.activation,
        dense=head.dense,
        norm=head.norm,
        input_norm=model.norm if model.config.layout.pre_norm else None,
        decoder=head.decoder or model.words,
        bias=None if head.bias is None else head.bias[...],
    )


def find_lm_head(model: Transformer) -> LMHead:
    """The model's own; or that of the checkpoint which it records as its base, or of the usual one of its size."""
    if isinstance(model.head, LMHead):
        return _standing_alone(model)
    config, remedy = model.config, "Name it, as in decoded_grad_cam:lm_head=BASE."
    size = (config.family, config.vocabulary_size, config.width, config.layers)
    if (base := config.base_model or BASE_MODELS.get(size)) is None:
        raise JaxplainError(f"The checkpoint that {config.name} was fine-tuned from is unknown. {remedy}")
    head = load_lm_head(base, config.dtype)
    head.check_fits(config)
    if config.base_model is None and head.decoder is not None:
        # Fine-tuning barely moves the embeddings, while those of unrelated models do not correlate.
        sample = (
            np.asarray(table(np.arange(0, config.vocabulary_size, 50)))
            for table in (head.decoder, model.words)
        )
        if np.corrcoef([(rows - rows.mean(0)).ravel() for rows in sample])[0, 1] < 0.5:
            raise JaxplainError(
                f"{config.name} was not fine-tuned from {base}, so its base is unknown. {remedy}"
            )
    return head


def _check_tensors(config: Config, tensors: Mapping[str, Stored], parts: list[Part]) -> None:
    family = FAMILIES[config.family]
    shapes = {name: shape for part in parts for name, shape in part.shapes().items()}
    problems = []
    for name, shape in shapes.items():
        if name not in tensors:
            problems.append(f"{name} is missing")
        elif tensors[name].shape != shape:
            problems.append(f"{name} has shape {tensors[name].shape}, not {shape}")
        elif not tensors[name].holds_floats:
            problems.append(f"{name} holds quantised or whole numbers, not floats")
    problems += [
        f"{name} has no place in the model"
        for name in tensors
        if name.startswith(family.prefix + family.blocks)
        and name not in shapes
        and not name.endswith(_BUFFERS)
    ]
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise JaxplainError(
            f"The weights of {config.name} do not fit its config.json: {'; '.join(problems[:3])}{more}. "
            "Download or save the checkpoint again."
        )
