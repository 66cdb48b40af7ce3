"""The files that sentence-transformers keeps beside a checkpoint. Their class names are read, never imported."""

from pathlib import Path
from typing import Any, get_args

import msgspec

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.limits import LARGEST_COUNT
from jaxplain.inputs.text.embedder import Dense, Embedder, Formatting, Pooling
from jaxplain.models.checkpoints.hub import BODY_FILE, MODEL_FILE, MODULES_FILE, WEIGHT_FILES, fetch
from jaxplain.models.checkpoints.json_file import between, corrupt, read_json
from jaxplain.models.checkpoints.parts import Part
from jaxplain.models.checkpoints.weights import Stored, stored_tensors
from jaxplain.models.config import Config
from jaxplain.models.families.family import Json, unreproducible
from jaxplain.models.similarity import SimilarityHead

_POOLING_FLAGS: dict[str, Pooling] = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Identity": None, "Tanh": "tanh", "ReLU": "relu", "GELU": "gelu", "SiLU": "silu"}
# Settings that we can reproduce at this one value.
_ONLY = {
    "model_type": "SentenceTransformer",
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    **dict.fromkeys(("truncate_dim", "query_length", "document_length", "query_expansion", "use_residual")),
    **dict.fromkeys(("processing_kwargs", "model_args", "tokenizer_args", "config_args")),
}
_TYPES = {"prompts": dict[str, str | None], "modality_config": dict[str, dict]}
_TYPES |= dict.fromkeys(("max_seq_length", "out_features"), between(1, LARGEST_COUNT))


class _Step(msgspec.Struct):
    type: str
    path: str


def _class_of(path: Any) -> str:
    return str(path).rpartition(".")[2]


def _usual_steps(dense: int, normalises: bool) -> list[str]:
    return ["Transformer", "Pooling", *["Dense"] * dense, *["Normalize"] * normalises]


def _default_prompt(settings: Json) -> str:
    return (settings.get("prompts") or {}).get(str(settings.get("default_prompt_name"))) or ""


def _prompts(settings: Json) -> tuple[str, str]:
    """A text is a query and its pair a document, where the model tells those apart."""
    prompts, default = settings.get("prompts") or {}, _default_prompt(settings)
    query = prompts.get("query") or ""
    document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or ""
    return (query, document) if query or document else (default, default)


class Modules:
    """A checkpoint's steps from text to embedding, which a plain checkpoint lacks."""

    def __init__(self, name: str | Path, revision: str | None) -> None:
        self._name, self._revision = name, revision
        self._steps: list[tuple[str, str]] = []  # the class and the folder of each
        if (path := fetch(name, revision, MODULES_FILE)).exists():
            try:
                steps = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=list[_Step])
            except (OSError, ValueError, msgspec.DecodeError) as error:
                raise corrupt(path, error) from error
            self._steps = [(_class_of(own.type), own.path) for own in steps]
            if any(Path(own.path).is_absolute() or ".." in Path(own.path).parts for own in steps):
                raise corrupt(path, "it names a module outside its folder")

    @property
    def pools(self) -> bool:
        return bool(self._folders("Pooling"))

    def _folders(self, kind: str) -> list[str]:
        return [folder for own, folder in self._steps if own == kind]

    def _settings(self, file: str, needed: bool = False) -> dict[str, Any]:
        path = fetch(self._name, self._revision, file, surely=self.pools)
        return read_json(path, _TYPES) if needed or path.exists() else {}

    def _followed(self, file: str, needed: bool = False) -> dict[str, Any]:
        settings = self._settings(file, needed)
        for option, expected in _ONLY.items():
            if (value := settings.get(option)) and value != expected:
                raise self._unreproducible(option, value)
        return settings

    def _unreproducible(self, option: str, value: Any) -> JaxplainError:
        return JaxplainError(f"{self._name} {unreproducible(option, value)}")

    def scored_tokens(self) -> tuple[int, int | None] | None:
        """Of a language model that reranks: the token that means yes, and any that means no."""
        if not (folders := self._folders("LogitScore")):
            return None
        if [kind for kind, _ in self._steps] != ["Transformer", "LogitScore"]:
            raise self._unreproducible("modules", [kind for kind, _ in self._steps])
        settings = self._settings(f"{folders[0]}/config.json", needed=True)
        return settings.get("true_token_id", -1), settings.get("false_token_id")

    def embedder(self) -> Embedder:
        if not self._steps:
            return Embedder()
        kinds, normalises = [kind for kind, _ in self._steps], bool(self._folders("Normalize"))
        if kinds != _usual_steps(len(self._folders("Dense")), normalises) or self._steps[0][1]:
            raise self._unreproducible("modules", [folder or kind for kind, folder in self._steps])
        model, body = self._followed(MODEL_FILE), self._followed(BODY_FILE)
        pooling = self._followed(f"{self._folders('Pooling')[0]}/config.json", needed=True)
        if (similarity := model.get("similarity_fn_name") or "cosine") not in ("cosine", "dot"):
            raise self._unreproducible("similarity_fn_name", similarity)
        return Embedder(
            pooling=self._poolings(pooling),
            dense=tuple(map(self._dense, self._folders("Dense"))),
            normalises=normalises,
            similarity=similarity,
            prompts=_prompts(model),
            pools_prompt=bool(pooling.get("include_prompt", True)),
            lowers_case=bool(body.get("do_lower_case")),
            max_length=body.get("max_seq_length"),
        )

    def formatting(self) -> Formatting:
        if not self._steps:
            return Formatting()
        model, body = self._settings(MODEL_FILE), self._settings(BODY_FILE)
        for option in ("processing_kwargs", "do_lower_case"):
            if body.get(option) and not self.pools:
                raise self._unreproducible(option, body[option])
        modalities = body.get("modality_config") or {"text": {}}
        as_messages = "message" in modalities
        used = modalities.get("message" if as_messages else "text")
        if (
            used is None
            or used.get("method", "forward") != "forward"
            or used.get("method_output_name", "logits") not in ("last_hidden_state", "logits")
        ):
            raise self._unreproducible("modality_config", modalities)
        return Formatting("" if self.pools else _default_prompt(model), as_messages)

    def _poolings(self, settings: Json) -> tuple[Pooling, ...]:
        flagged = [own for flag, own in _POOLING_FLAGS.items() if settings.get(f"pooling_mode_{flag}")]
        given: Any = settings.get("pooling_mode") or flagged or "mean"
        poolings = tuple(given) if isinstance(given, list) else (given,)
        if any(own not in get_args(Pooling) for own in poolings):
            raise self._unreproducible("pooling_mode", given)
        return poolings

    def _dense(self, folder: str) -> Dense:
        settings = self._followed(f"{folder}/config.json", needed=True)
        if (activation := _class_of(settings.get("activation_function", "Tanh"))) not in _ACTIVATIONS:
            raise self._unreproducible("activation_function", activation)
        if not (width := settings.get("out_features")):
            raise self._unreproducible("out_features", width)
        return Dense(width, _ACTIVATIONS[activation], bool(settings.get("bias", True)))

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
            self._settings(MODEL_FILE).get("activation_fn")
            or (isinstance(nested, dict) and nested.get("activation_fn"))
            or raw.get("sbert_ce_default_activation_function")
        )
        if (activation := _class_of(declared or "Sigmoid")) not in ("Identity", "Sigmoid"):
            raise self._unreproducible("activation_fn", activation)
        return activation != "Sigmoid"


def dense_parts(config: Config) -> dict[str, Part]:
    assert config.embedder
    rows, parts = config.width * len(config.embedder.pooling), {}
    for number, dense in enumerate(config.embedder.dense):
        outputs = {f"Dense {number}: linear": dense.width}
        parts[f"dense{number}"] = Part("linear", outputs, rows, transposed=True, has_bias=dense.has_bias)
        rows = dense.width
    return parts


def module_files(head: object, config: Config, formatting: Formatting) -> dict[str, Any]:
    """What `Modules` reads, in the form that every version of sentence-transformers takes, where there is one."""
    files = _embedder_files(head, config) if isinstance(head, SimilarityHead) else {}
    if formatting == Formatting():
        return files
    call = {"method": "forward", "method_output_name": "last_hidden_state" if config.embedder else "logits"}
    if not config.embedder:
        files[MODULES_FILE] = _listed(["Transformer"])
        files[BODY_FILE] = {"transformer_task": "sequence-classification"}
        files[MODEL_FILE] = {
            "model_type": "CrossEncoder",
            "prompts": {"default": formatting.prompt},
            "default_prompt_name": "default",
            "activation_fn": f"torch.nn.{'Identity' if config.reports_logit else 'Sigmoid'}",
        }
    files[BODY_FILE] |= {
        "modality_config": {"text": call} | ({"message": call} if formatting.as_messages else {}),
        "module_output_name": "token_embeddings" if config.embedder else "scores",
    }
    return files


def _listed(kinds: list[str]) -> list[Json]:
    return [
        {
            "idx": number,
            "name": str(number),
            "path": f"{number}_{kind}" if number else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for number, kind in enumerate(kinds)
    ]


def _embedder_files(head: SimilarityHead, config: Config) -> dict[str, Any]:
    embedder = config.embedder
    assert embedder
    query, document = embedder.prompts
    files: dict[str, Any] = {
        MODULES_FILE: _listed(_usual_steps(len(embedder.dense), embedder.normalises)),
        MODEL_FILE: {
            "prompts": {"query": query, "document": document},
            "default_prompt_name": "query" if query and query == document else None,
            "similarity_fn_name": embedder.similarity,
        },
        BODY_FILE: {"max_seq_length": embedder.max_length, "do_lower_case": embedder.lowers_case},
        "1_Pooling/config.json": {
            "word_embedding_dimension": config.width,
            "pooling_mode": embedder.pooling if len(embedder.pooling) > 1 else embedder.pooling[0],
            "include_prompt": embedder.pools_prompt,
        },
    }
    classes = {ours: f"torch.nn.{theirs}" for theirs, ours in _ACTIVATIONS.items()}
    layers = zip(embedder.dense, head.dense, dense_parts(config).values(), strict=True)
    for number, (dense, layer, part) in enumerate(layers, 2):
        sizes = {"in_features": part.rows, "out_features": dense.width, "bias": dense.has_bias}
        files[f"{number}_Dense/config.json"] = sizes | {"activation_function": classes[dense.activation]}
        tensors = {name.rpartition(" ")[2]: own for name, own in part.tensors(layer).items()}
        files[f"{number}_Dense/model.safetensors"] = tensors
    return files
