"""LoRA adapters (Hu et al. 2021) as PEFT saves them, merged into their base's tensors as those are read."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxplain.checkpoints.hub import ADAPTER_FILE, ADAPTER_WEIGHTS, WEIGHT_FILES, locate, read_json
from jaxplain.checkpoints.weights import Stored, stored_tensors
from jaxplain.errors import JaxplainError
from jaxplain.families.family import Family, Json

_PREFIX = "base_model.model."
_ARCHITECTURES = {"SEQ_CLS": "ForSequenceClassification", "QUESTION_ANS": "ForQuestionAnswering"}
_OTHER_TASKS = (None, "CAUSAL_LM", "FEATURE_EXTRACTION")
# Each makes something other than a sum of two matrices' product and the base's own weights.
_VARIANTS = (
    "use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication", "trainable_token_indices",
    "target_parameters", "alora_invocation_tokens", "arrow_config",
)  # fmt: skip
_KEEPING_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")  # values of init_lora_weights
_FACTORS = {".lora_A.weight": ".lora_B.weight", ".lora_embedding_A": ".lora_embedding_B"}


class Adapter:
    def __init__(self, name: str | Path, revision: str | None) -> None:
        self._name, self._revision, self._folder = name, revision, locate(name, revision)
        self._settings = settings = read_json(self._folder / ADAPTER_FILE)
        refused = [option for option in _VARIANTS if settings.get(option)]
        refused += ["init_lora_weights"] * (settings.get("init_lora_weights", True) not in _KEEPING_THE_BASE)
        refused += ["task_type"] * (settings.get("task_type") not in (*_ARCHITECTURES, *_OTHER_TASKS))
        if settings.get("peft_type") != "LORA" or refused:
            option = refused[0] if settings.get("peft_type") == "LORA" else "peft_type"
            raise self._refusal(f"{option}={settings.get(option)!r}")

    @classmethod
    def at(cls, name: str | Path, revision: str | None) -> "Adapter | None":
        return cls(name, revision) if (locate(name, revision) / ADAPTER_FILE).exists() else None

    def _refusal(self, what: str) -> JaxplainError:
        return JaxplainError(
            f"{self._name} holds a PEFT adapter with {what}, which jaxplain does not apply. Merge it into its "
            "base with PEFT's merge_and_unload(), and save the result in a folder of its own."
        )

    @property
    def base(self) -> tuple[str | Path, str | None]:
        """Its name and revision. As in `transformers`, a model in the adapter's own folder comes first."""
        if all(
            any((self._folder / name).exists() for name in own) for own in (["config.json"], WEIGHT_FILES)
        ):
            return self._name, self._revision
        if not isinstance(base := self._settings.get("base_model_name_or_path"), str) or not base:
            raise JaxplainError(
                f"{self._name} names no base. Set base_model_name_or_path in its {ADAPTER_FILE}."
            )
        if (locate(base, revision := self._settings.get("revision")) / ADAPTER_FILE).exists():
            raise self._refusal(f"another adapter as its base ({base})")
        return base, revision

    def settings_over(self, raw: Json) -> dict[str, Any]:
        """The base's config.json, as it would be for the merged model."""
        if (architecture := _ARCHITECTURES.get(self._settings.get("task_type") or "")) is None:
            return dict(raw)
        if not str((raw.get("architectures") or [""])[0]).endswith(
            architecture
        ):  # the head is the adapter's own
            raw = {
                key: value
                for key, value in raw.items()
                if key not in ("id2label", "label2id", "problem_type")
            }
        return {**raw, "architectures": [architecture]}

    def merged(
        self, base: Mapping[str, Stored], spelled: Callable[[str], str], family: Family
    ) -> dict[str, Stored]:
        """`spelled` gives a tensor's name as the base has it."""
        folder = locate(self._name, self._revision, weights=True)
        own = {
            name.removeprefix(_PREFIX): tensor
            for name, tensor in stored_tensors(folder, ADAPTER_WEIGHTS).items()
        }
        # Whole tensors, such as a trained head, replace the base's.
        whole = {name.replace(".base_layer.", "."): own[name] for name in own if ".lora_" not in name}
        tensors = {**base, **{spelled(name): tensor for name, tensor in whole.items()}}
        for name in (name for name in own if ".lora_" in name):
            module, suffix = name[: name.index(".lora_")], name[name.index(".lora_") :]
            if suffix in _FACTORS.values() and module + suffix.replace("_B", "_A") in own:
                continue
            if suffix not in _FACTORS or module + _FACTORS[suffix] not in own:
                raise self._refusal(f"the tensor {name}")
            target, down, up = spelled(f"{module}.weight"), own[name], own[module + _FACTORS[suffix]]
            is_transposed = "embedding" in suffix or (family.conv1d and family.blocks in target)
            shape = (down.shape[1], up.shape[0]) if is_transposed else (up.shape[0], down.shape[1])
            if target not in tensors or tensors[target].shape != shape:
                raise JaxplainError(
                    f"{name} of {self._name} fits no weight of {self.base[0]}. Check its base."
                )
            scale = self._scale(module, rank=down.shape[0])
            read = partial(_with_update, tensors[target], up, down, scale, is_transposed)
            tensors[target] = tensors[target]._replace(read=read)
        return tensors

    def _scale(self, module: str, rank: int) -> float:
        patterns = self._settings.get("alpha_pattern") or {}
        alphas = (
            alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module)
        )
        alpha = next(alphas, self._settings.get("lora_alpha", 8))
        return alpha / (math.sqrt(rank) if self._settings.get("use_rslora") else rank)


def _with_update(weight: Stored, up: Stored, down: Stored, scale: float, is_transposed: bool) -> np.ndarray:
    update = scale * up.read().astype(np.float64) @ down.read().astype(np.float64)
    return weight.read().astype(np.float64) + (update.T if is_transposed else update)
