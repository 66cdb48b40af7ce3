"""The files that sentence-transformers keeps beside a checkpoint. Their class names are read, never imported."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from safetensors.numpy import save_file

from jaxplain.atomic import replacing
from jaxplain.checkpoints.hub import MODULES_FILE, WEIGHT_FILES, corrupt, fetch, read_json
from jaxplain.checkpoints.parts import Part
from jaxplain.checkpoints.weights import Stored, stored_tensors
from jaxplain.embedder import Dense, Embedder, Pooling
from jaxplain.errors import JaxplainError, check_count, warn
from jaxplain.families.family import Json, unreproducible
from jaxplain.models.config import Config
from jaxplain.models.similarity import SimilarityHead

_MODEL_FILE, _BODY_FILE = "config_sentence_transformers.json", "sentence_bert_config.json"
_POOLING_FLAGS = dict(
    zip(
        (
            "cls_token",
            "max_tokens",
            "mean_tokens",
            "mean_sqrt_len_tokens",
            "weightedmean_tokens",
            "lasttoken",
        ),
        get_args(Pooling),
        strict=True,
    )
)
_ACTIVATIONS = {"Identity": None, "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu"}
# Settings that we can reproduce at this one value.
_ONLY = {
    "model_type": "SentenceTransformer",
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    **dict.fromkeys(("truncate_dim", "query_length", "document_length", "query_expansion", "use_residual")),
    **dict.fromkeys(("processing_kwargs", "model_args", "tokenizer_args", "config_args")),
}


def _class_of(path: Any) -> str:
    return str(path).rpartition(".")[2]


class Modules:
    """A checkpoint's steps from text to embedding, which a plain checkpoint lacks."""

    def __init__(self, name: str | Path, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._steps: list[tuple[str, str]] = []  # the class and the folder of each
        if (path := fetch(name, revision, MODULES_FILE)).exists():
            try:
                self._steps = [(_class_of(own["type"]), own["path"]) for own in json.loads(path.read_bytes())]
                folders = [Path(folder) for _, folder in self._steps]
            except (OSError, ValueError, TypeError, KeyError) as error:
                raise corrupt(path, error) from error
            if any(own.is_absolute() or ".." in own.parts for own in folders):
                raise corrupt(path, "it names a module outside its folder")

    @property
    def pools(self) -> bool:
        return bool(self._folders("Pooling"))

    def _folders(self, kind: str) -> list[str]:
        return [folder for own, folder in self._steps if own == kind]

    def _settings(self, file: str, needed: bool = False) -> dict[str, Any]:
        path = fetch(self._name, self._revision, file, surely=self.pools)
        return read_json(path) if needed or path.exists() else {}

    def _followed(self, file: str, needed: bool = False) -> dict[str, Any]:
        settings = self._settings(file, needed)
        for option, expected in _ONLY.items():
            if (value := settings.get(option)) and value != expected:
                raise self._unreproducible(option, value)
        return settings

    def _unreproducible(self, option: str, value: Any) -> JaxplainError:
        return JaxplainError(f"{self._name} {unreproducible(option, value)}")

    def embedder(self) -> Embedder:
        if not self._steps:
            return Embedder()
        kinds, normalises = [kind for kind, _ in self._steps], bool(self._folders("Normalize"))
        usual = [
            "Transformer",
            "Pooling",
            *["Dense"] * len(self._folders("Dense")),
            *["Normalize"] * normalises,
        ]
        if kinds != usual or self._steps[0][1]:
            raise self._unreproducible("modules", [folder or kind for kind, folder in self._steps])
        model, body = self._followed(_MODEL_FILE), self._followed(_BODY_FILE)
        pooling = self._followed(f"{self._folders('Pooling')[0]}/config.json", needed=True)
        if (similarity := model.get("similarity_fn_name") or "cosine") not in ("cosine", "dot"):
            raise self._unreproducible("similarity_fn_name", similarity)
        if (max_length := body.get("max_seq_length")) is not None:
            check_count(f"max_seq_length of {self._name}", max_length)
        return Embedder(
            pooling=self._poolings(pooling),
            dense=tuple(map(self._dense, self._folders("Dense"))),
            normalises=normalises,
            similarity=similarity,
            prompts=self._prompts(model),
            pools_prompt=bool(pooling.get("include_prompt", True)),
            lowers_case=bool(body.get("do_lower_case")),
            max_length=max_length,
        )

    def _poolings(self, settings: Json) -> tuple[Pooling, ...]:
        flagged = [own for flag, own in _POOLING_FLAGS.items() if settings.get(f"pooling_mode_{flag}")]
        given = settings.get("pooling_mode") or flagged or "mean"
        poolings = tuple(given) if isinstance(given, list) else (given,)
        if any(own not in get_args(Pooling) for own in poolings):
            raise self._unreproducible("pooling_mode", given)
        return poolings

    def _dense(self, folder: str) -> Dense:
        settings = self._followed(f"{folder}/config.json", needed=True)
        if (activation := _class_of(settings.get("activation_function", "Tanh"))) not in _ACTIVATIONS:
            raise self._unreproducible("activation_function", activation)
        check_count(f"out_features in {folder} of {self._name}", settings.get("out_features"))
        return Dense(settings["out_features"], _ACTIVATIONS[activation], bool(settings.get("bias", True)))

    def _prompts(self, settings: Json) -> tuple[str, str]:
        """A text is a query and its pair a document, where the model tells those apart."""
        prompts = settings.get("prompts") or {}
        if not (isinstance(prompts, dict) and all(isinstance(own, str | None) for own in prompts.values())):
            raise self._unreproducible("prompts", prompts)
        query = prompts.get("query") or ""
        document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or ""
        default = prompts.get(str(settings.get("default_prompt_name"))) or ""
        return (query, document) if query or document else (default, default)

    def dense_tensors(self) -> dict[str, Stored]:
        """Under the names of `dense_parts`."""
        tensors: dict[str, Stored] = {}
        for number, folder in enumerate(self._folders("Dense")):
            for file in WEIGHT_FILES[::2]:
                if (path := fetch(self._name, self._revision, f"{folder}/{file}")).exists():
                    break
            tensors |= {f"Dense {number}: {name}": own for name, own in stored_tensors(path.parent).items()}
        return tensors

    def reports_logit(self, raw: Json) -> bool:
        """Whether a reranker declares that its score is the logit itself, and not its sigmoid."""
        nested = raw.get("sentence_transformers")
        declared = (
            self._settings(_MODEL_FILE).get("activation_fn")
            or (isinstance(nested, dict) and nested.get("activation_fn"))
            or raw.get("sbert_ce_default_activation_function")
        )
        if (activation := _class_of(declared or "Sigmoid")) not in ("Identity", "Sigmoid"):
            warn(
                f"{self._name} declares the activation {activation!r}, which jaxplain lacks. It shows the logit."
            )
        return activation != "Sigmoid"


def dense_parts(config: Config) -> dict[str, Part]:
    assert config.embedder
    rows, parts = config.width * len(config.embedder.pooling), {}
    for number, dense in enumerate(config.embedder.dense):
        outputs = {f"Dense {number}: linear": dense.width}
        parts[f"dense{number}"] = Part("linear", outputs, rows, transposed=True, has_bias=dense.has_bias)
        rows = dense.width
    return parts


def _files(head: SimilarityHead, config: Config) -> Iterator[tuple[str, Any]]:
    """In the form that every version of sentence-transformers reads, where there is one."""
    embedder = config.embedder
    assert embedder
    kinds = ["Transformer", "Pooling", *["Dense"] * len(embedder.dense), *["Normalize"] * embedder.normalises]
    folders = ["", *(f"{number}_{kind}" for number, kind in list(enumerate(kinds))[1:])]
    modules = [
        {
            "idx": number,
            "name": str(number),
            "path": folders[number],
            "type": f"sentence_transformers.models.{kind}",
        }
        for number, kind in enumerate(kinds)
    ]
    yield MODULES_FILE, modules
    prompts = dict(zip(("query", "document"), embedder.prompts, strict=True))
    default = "query" if prompts["query"] and prompts["query"] == prompts["document"] else None
    yield (
        _MODEL_FILE,
        {"prompts": prompts, "default_prompt_name": default, "similarity_fn_name": embedder.similarity},
    )
    yield _BODY_FILE, {"max_seq_length": embedder.max_length, "do_lower_case": embedder.lowers_case}
    mode = embedder.pooling if len(embedder.pooling) > 1 else embedder.pooling[0]
    pooling = {"word_embedding_dimension": config.width, "pooling_mode": mode}
    yield f"{folders[1]}/config.json", pooling | {"include_prompt": embedder.pools_prompt}
    classes = {ours: theirs for theirs, ours in _ACTIVATIONS.items()}
    for folder, dense, layer, part in zip(
        folders[2:], embedder.dense, head.dense, dense_parts(config).values(), strict=False
    ):
        sizes = {"in_features": part.rows, "out_features": dense.width, "bias": dense.has_bias}
        yield (
            f"{folder}/config.json",
            sizes | {"activation_function": f"torch.nn.{classes[dense.activation]}"},
        )
        yield (
            f"{folder}/model.safetensors",
            {name.rpartition(" ")[2]: own for name, own in part.tensors(layer).items()},
        )


def save_modules(head: SimilarityHead, config: Config, folder: Path) -> None:
    for file, content in _files(head, config):
        (folder / file).parent.mkdir(exist_ok=True)
        with replacing(folder / file) as scratch:
            if file.endswith(".json"):
                scratch.write_text(json.dumps(content, indent=2) + "\n")
            else:
                save_file(content, scratch, metadata={"format": "pt"})
