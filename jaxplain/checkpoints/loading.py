"""From a Hugging Face checkpoint to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxplain.checkpoints.config_file import USUAL_PROBLEM_TYPE, read_config
from jaxplain.checkpoints.hub import locate
from jaxplain.checkpoints.parts import Part, block_parts, body_parts, head_parts
from jaxplain.checkpoints.vocabulary import describe_vocabulary
from jaxplain.checkpoints.weights import read_tensors
from jaxplain.errors import JaxplainError, check_choice
from jaxplain.families import BASE_MODELS, FAMILIES, Json
from jaxplain.models.attention.mask import Reach
from jaxplain.models.block import Block
from jaxplain.models.config import Config, Precision
from jaxplain.models.heads import LMHead, TaskHead
from jaxplain.models.transformer import Transformer
from jaxplain.tasks.labels import named_classes
from jaxplain.tasks.task import Task, all_tasks

INITIAL_DEVIATION = 0.02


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
) -> Transformer:
    """Load a checkpoint by its Hub name or from a folder.

    `dtype` sets the inputs of matrix products. `label_names` names the classes. `task` overrides what the
    checkpoint says its classifier is for. `num_labels` or `key` asks for a fresh head in place of the
    checkpoint's; for question answering pass `task="question_answering"` and `key`. With `save_memory`,
    backward passes compute each block again instead of keeping its values.
    """
    check_choice("dtype", dtype, get_args(Precision))
    if dtype == "float64" and not jax.config.read("jax_enable_x64"):
        raise JaxplainError(
            "dtype 'float64' needs 64-bit JAX. Call jax.config.update('jax_enable_x64', True)."
        )
    if dtype == "float64" and jax.default_backend() == "tpu":
        raise JaxplainError("A TPU has no 64-bit floats. Use float32, or a CPU or GPU.")
    if task is not None:
        check_choice("task", task, all_tasks())
    config, raw = read_config(name_or_folder, revision)
    folder = locate(name_or_folder, revision, weights=True)
    vocabulary = describe_vocabulary(folder, config, raw, special_ids or {})
    config = replace(config, dtype=dtype, save_memory=bool(save_memory), **vocabulary)
    tensors = _with_prefix(read_tensors(folder), config)

    if is_fresh := num_labels is not None or key is not None:
        config = _with_fresh_task(config, raw, all_tasks()[task or config.task], num_labels, label_names)
        tensors |= _fresh_head(config, tensors, jax.random.key(0) if key is None else key)
    else:
        config = _with_stored_labels(
            config, raw, tensors, _stored_task(config, raw, tensors, task), label_names
        )
    if config.layout.reads_last and not config.reads_every_token:
        # A fresh head gets the id that saving will write, so that it reads the same token afterwards.
        pad = raw.get("pad_token_id")
        pad = dict(config.special_ids).get("pad") if pad is None and is_fresh else pad
        config = replace(config, readout_skips=pad)
    tied, family = raw.get("tie_word_embeddings", True), FAMILIES[config.family]
    predicts_words = all_tasks()[config.task].is_pretraining
    if tied and (decoder := f"{family.language_model['decoder']}.weight") in tensors:
        # Tied weights are stored once, under either name.
        words = tensors.setdefault(f"{family.prefix}{family.body['words']}.weight", tensors[decoder])
        # transformers leaves two different matrices untied.
        tied = not predicts_words or np.array_equal(words, tensors[decoder])
    groups = [body_parts(config), head_parts(config, tied)]
    groups += [block_parts(config, layer) for layer in range(config.layers)]
    _check_tensors(config, tensors, [part for group in groups for part in group.values()])
    body, head, *blocks = ({name: p.build(tensors, config) for name, p in group.items()} for group in groups)
    activation = family.language_model_activation or config.activation
    return Transformer(
        config,
        **body,
        blocks=[Block.from_parts(Reach(causal=config.layout.causal), **block) for block in blocks],
        head=LMHead(config, activation, **head) if predicts_words else TaskHead(**head),
    )


def load_lm_head(base: str | Path, dtype: Precision = "float32", *, revision: str | None = None) -> LMHead:
    """The language-model head of a pre-trained checkpoint, for `decoded_grad_cam`."""
    model = load_model(base, dtype, task="language_model", revision=revision)
    head = model.head
    assert isinstance(head, LMHead)
    return LMHead(
        model.config,
        head.activation,
        dense=head.dense,
        norm=model.norm if model.config.layout.pre_norm else head.norm,
        decoder=head.decoder or model.words,
        bias=None if head.bias is None else head.bias[...],
    )


def find_lm_head(model: Transformer) -> LMHead:
    """The head of the checkpoint that the model records as its base, or else of the usual one of its size."""
    config, remedy = model.config, "Name it, as in decoded_grad_cam:lm_head=BASE."
    size = (config.family, config.vocabulary_size, config.width, config.layers)
    if (base := config.base_model or BASE_MODELS.get(size)) is None:
        raise JaxplainError(f"The checkpoint that {config.name} was fine-tuned from is unknown. {remedy}")
    head = load_lm_head(base, config.dtype)
    head.check_fits(config)
    if config.base_model is None and head.decoder is not None:
        # Fine-tuning barely moves the embeddings, while those of unrelated models do not correlate.
        sample = (np.asarray(table.embedding[::50]) for table in (head.decoder, model.words))
        if np.corrcoef([(rows - rows.mean(0)).ravel() for rows in sample])[0, 1] < 0.5:
            raise JaxplainError(
                f"{config.name} was not fine-tuned from {base}, so its base is unknown. {remedy}"
            )
    return head


def _with_prefix(tensors: dict[str, np.ndarray], config: Config) -> dict[str, np.ndarray]:
    """A bare body's names, as a checkpoint with a head would spell them."""
    family = FAMILIES[config.family]
    roots = tuple(f"{name.split('.')[0]}." for name in (*family.body.values(), family.blocks, "pooler"))
    return {family.prefix + name if name.startswith(roots) else name: t for name, t in tensors.items()}


def _is_fine_tuned(raw: Json) -> bool:
    return any(
        kind in name for name in raw.get("architectures") or () for kind in ("Classification", "Answering")
    )


def _with_fresh_task(
    config: Config, raw: Json, task: type[Task], count: int | None, labels: Sequence[str] | None
) -> Config:
    if task.is_pretraining:
        raise JaxplainError("A fresh head cannot be a language model's. Leave out num_labels and key.")
    if not (config.base_model or _is_fine_tuned(raw)):
        folder = Path(config.name).expanduser()
        config = replace(config, base_model=str(folder.resolve()) if folder.is_dir() else config.name)
    return task.configure(config, task.fixed_labels or named_classes(count or len(labels or ()), labels))


def _fresh_head(config: Config, tensors: Mapping[str, Any], key: PRNGKeyArray) -> dict[str, np.ndarray]:
    fresh = {}
    for index, part in enumerate(head_parts(config, tied=True).values()):
        for name, shape in part.shapes().items():
            # BERT's pooler is pre-trained, so it stays.
            if not (name.startswith(FAMILIES[config.family].prefix) and name in tensors):
                draw = INITIAL_DEVIATION * jax.random.normal(jax.random.fold_in(key, index), shape, "float32")
                fresh[name] = np.asarray(draw) if name.endswith("weight") else np.zeros(shape, np.float32)
    return fresh


def _stored_task(config: Config, raw: Json, tensors: Mapping[str, Any], wanted: str | None) -> type[Task]:
    """The wanted task, or of those whose head is there the one that config.json speaks for."""
    architecture = str((raw.get("architectures") or [""])[0])
    stored = [
        task
        for task in all_tasks().values()
        if task.is_stored(FAMILIES[config.family], architecture, tensors)
    ]
    is_known = any(architecture.endswith(task.architecture) for task in all_tasks().values())
    if not is_known and architecture.endswith(
        ("ForTokenClassification", "ForMultipleChoice", "DoubleHeadsModel")
    ):
        raise JaxplainError(
            f"{config.name} is a {architecture}. Choose a model for sequence classification or question answering."
        )
    if wanted:
        stored = [task for task in stored if task.name == wanted]
    elif _is_fine_tuned(raw):
        stored = [task for task in stored if not task.is_pretraining]
    if not stored:
        remedy = (
            "Name the pre-trained checkpoint that it was fine-tuned from."
            if wanted and all_tasks()[wanted].is_pretraining
            else "Choose a fine-tuned checkpoint, or add a fresh head with load_model(..., num_labels=N, key=KEY)."
        )
        raise JaxplainError(f"{config.name} has no {(wanted or 'task').replace('_', '-')} head. {remedy}")

    def claim(task: type[Task]) -> tuple[bool, ...]:
        is_declared = task.problem_type == (raw.get("problem_type") or USUAL_PROBLEM_TYPE)
        return not task.is_pretraining, architecture.endswith(task.architecture), is_declared

    return max(stored, key=claim)


def _with_stored_labels(
    config: Config, raw: Json, tensors: Mapping[str, Any], task: type[Task], labels: Sequence[str] | None
) -> Config:
    if task.fixed_labels is not None:
        return task.configure(config, task.fixed_labels)
    classifier = tensors[f"{task.head_names(FAMILIES[config.family])['output']}.weight"]
    if labels is None and (named := raw.get("id2label")):
        if sorted(named) != sorted(map(str, range(len(classifier)))):
            raise JaxplainError(
                f"id2label of {config.name} does not number its {len(classifier)} outputs from 0. "
                "Correct config.json, or pass load_model(..., label_names=[...])."
            )
        labels = [named[str(index)] for index in range(len(named))]
    return task.configure(config, named_classes(len(classifier), labels))


def _check_tensors(config: Config, tensors: Mapping[str, np.ndarray], parts: list[Part]) -> None:
    family = FAMILIES[config.family]
    shapes = {name: shape for part in parts for name, shape in part.shapes().items()}
    problems = []
    for name, shape in shapes.items():
        if name not in tensors:
            problems.append(f"{name} is missing")
        elif tensors[name].shape != shape:
            problems.append(f"{name} has shape {tensors[name].shape}, not {shape}")
        elif tensors[name].dtype.kind in "iub":
            problems.append(f"{name} holds {tensors[name].dtype}, not floats")
    problems += [
        f"{name} has no place in the model"
        for name in tensors
        if name.startswith(family.prefix + family.blocks)
        and name not in shapes
        and not name.endswith((".attn.bias", ".attn.masked_bias"))  # GPT-2's stored causal mask
    ]
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise JaxplainError(
            f"The weights of {config.name} do not fit its config.json: {'; '.join(problems[:3])}{more}. "
            "Download or save the checkpoint again."
        )
