"""From a model to a Hugging Face folder."""

import json
import re
import tempfile
from pathlib import Path, PureWindowsPath
from typing import Any

import jax
from safetensors import SafetensorError
from safetensors.numpy import save_file

from jaxplain.basics.atomic import replacing
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.places import as_place, cannot_write, writing_to
from jaxplain.inputs.text.readers import formatting_of
from jaxplain.models.checkpoints.choosing_head import is_as_drawn
from jaxplain.models.checkpoints.config_file import BASE_MODEL_KEY, FRESH_WEIGHT_KEY, USUAL_PROBLEM_TYPE
from jaxplain.models.checkpoints.hub import ADAPTER_FILE, GENERATION_FILE, is_hub_name
from jaxplain.models.checkpoints.json_file import read_json
from jaxplain.models.checkpoints.parts import block_parts, body_parts, head_parts
from jaxplain.models.checkpoints.sentence_transformers import module_files
from jaxplain.models.config import Config
from jaxplain.models.families.family import Json
from jaxplain.models.families.table import FAMILIES
from jaxplain.models.heads import CustomHead, LMHead
from jaxplain.models.running import check_loaded
from jaxplain.models.targets.task import all_tasks
from jaxplain.models.transformer import Transformer

_PATH_KEY = re.compile("_(path|file|dir)$")


def save_model(params: Transformer, folder: str | Path, tokenizer: Any = None) -> None:
    """Write config.json and model.safetensors, and the tokenizer's files if one is given."""
    check_loaded(params, "save_model")
    if isinstance(params.head, CustomHead):
        raise JaxplainError("The Hugging Face layout has no place for a custom head. Save it with Orbax.")
    config, folder = params.config, as_place(folder)
    tied = isinstance(params.head, LMHead) and params.head.decoder is None
    groups: list[Any] = [(vars(params), body_parts(config)), (vars(params.head), head_parts(config, tied))]
    groups += [(block.parts, block_parts(config, layer)) for layer, block in enumerate(params.blocks)]
    tensors: dict[str, Any] = {}
    for modules, parts in groups:
        for name, part in parts.items():
            tensors |= part.tensors(modules[name])
    family = FAMILIES[config.family]
    head = family.language_model
    if family.decoder_weight in tensors and (bias := tensors.get(f"{head.get('bias')}.bias")) is not None:
        tensors[f"{head['decoder']}.bias"] = bias  # untied, transformers reads the decoder's own
    prefix = all_tasks()[config.task].saved_prefix(family)
    tensors = {
        re.sub(f"^{re.escape(family.prefix)}", prefix, name): tensor for name, tensor in tensors.items()
    }
    tensors = family.as_stored(config, tensors)
    files = {} if tokenizer is None else _tokenizer_files(tokenizer)
    files["model.safetensors"] = tensors
    files |= module_files(params.head, config, formatting_of(tokenizer))
    if config.predicts_next_token:
        files[GENERATION_FILE] = _generation_config(config)
    files["config.json"] = _checkpoint_config(params)  # last, since it makes the folder pass for a model
    with writing_to(folder):
        if (folder / ADAPTER_FILE).exists():
            raise JaxplainError(
                f"{folder} holds an adapter, which would change this model. Choose another folder."
            )
        for name, content in files.items():
            _write(folder / name, content)


def _write(place: Path, content: Any) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    with replacing(place) as scratch:
        if isinstance(content, bytes):
            scratch.write_bytes(content)
        elif place.suffix == ".json":
            scratch.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")
        else:
            try:
                save_file(content, scratch, metadata={"format": "pt"})
            except SafetensorError as error:
                raise cannot_write(place, error) from error


def _without_paths(settings: Json) -> dict[str, Any]:
    """A model is saved to be shared, and other tools note where its files once lay."""

    def is_path(key: str, value: Any) -> bool:
        if not isinstance(value, str) or key.endswith(("_token", "template")):
            return False
        path = PureWindowsPath(value)  # which reads both kinds of separator
        return bool(_PATH_KEY.search(key) or (path.root and len(path.parts) > 2))

    return {key: value for key, value in settings.items() if not is_path(key, value)}


def _generation_config(config: Config) -> dict[str, Any]:
    settings = _without_paths(json.loads(config.checkpoint_config).get(GENERATION_FILE, {}))
    return settings | {"eos_token_id": config.stop_ids} if config.stop_ids else settings


def _tokenizer_files(tokenizer: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="jaxplain-") as staged, writing_to(staged):
        tokenizer.save_pretrained(staged)
        if (path := Path(staged) / "tokenizer_config.json").exists():
            # Not sorted: the order of named special tokens may decide their ids.
            settings = json.dumps(_without_paths(read_json(path)), indent=2, ensure_ascii=False)
            path.write_text(settings + "\n", encoding="utf-8")
        files = filter(Path.is_file, Path(staged).rglob("*"))
        return {file.relative_to(staged).as_posix(): file.read_bytes() for file in files}


def _checkpoint_config(params: Transformer) -> dict[str, Any]:
    config, family = params.config, FAMILIES[params.config.family]
    outdated = ("id2label", "label2id", "num_labels", "problem_type", "torch_dtype", "quantization_config")
    outdated_own = (BASE_MODEL_KEY, FRESH_WEIGHT_KEY, GENERATION_FILE)
    read = _without_paths(json.loads(config.checkpoint_config))
    raw = {key: value for key, value in read.items() if key not in outdated + outdated_own}
    task = all_tasks()[config.task]
    raw |= {
        "model_type": config.family,
        "architectures": [task.class_name(family)],
        "dtype": str(jax.eval_shape(lambda: params.words.array).dtype),
    }
    if task.fixed_labels is None:
        raw["id2label"] = dict(enumerate(config.labels))
        raw["label2id"] = {label: index for index, label in enumerate(config.labels)}
    # transformers refuses one logit as a single-label problem, which is also what no word on it means.
    if task.problem_type and (len(config.labels) > 1 or task.problem_type != USUAL_PROBLEM_TYPE):
        raw["problem_type"] = task.problem_type
    if config.reports_logit:
        raw["sentence_transformers"] = {"activation_fn": "torch.nn.modules.linear.Identity"}
    if config.base_model and is_hub_name(config.base_model):
        raw[BASE_MODEL_KEY] = config.base_model
    if is_as_drawn(params):
        raw[FRESH_WEIGHT_KEY] = config.fresh_weight
    if isinstance(params.head, LMHead) and params.head.decoder is not None and not family.always_ties:
        raw["tie_word_embeddings"] = False
    # This id moves a readout at the last token, so there it must be the one that the model used.
    has_readout = config.layout.causal and not config.reads_every_token
    pad = config.readout_skips if has_readout else dict(config.special_ids).get("pad")
    if pad is not None and raw.get("pad_token_id") is None:
        raw["pad_token_id"] = pad
    return raw
