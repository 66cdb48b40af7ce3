"""The settings of the text model in a checkpoint that also reads images."""

import re
from typing import Any

from jaxplain.models.families.family import Json
from jaxplain.models.families.table import FAMILIES

_WITH_IMAGES = ("gemma3", "gemma4", "qwen3_5", "qwen3_5_moe")
_OF_THE_WHOLE = ("eos_token_id", "id2label", "label2id", "problem_type", "quantization_config", "auto_map")


def text_settings(raw: Json) -> dict[str, Any]:
    """As the config.json of that model alone. Any other checkpoint's stay as they are."""
    if raw.get("model_type") not in _WITH_IMAGES:
        return dict(raw)
    name, text = f"{raw['model_type']}_text", dict(raw.get("text_config") or {})
    family, head = FAMILIES[name], re.search("For[A-Z].*", "".join(raw.get("architectures") or ()))
    if head and head[0] in ("ForConditionalGeneration", family.language_model_class):
        architecture = f"{family.language_model_architecture}{family.language_model_class}"
    else:
        architecture = family.architecture + (head[0] if head else "Model")
    if raw["model_type"] == "gemma3":  # there transformers caps the logits only of a model without images
        text["final_logit_softcapping"] = None
    if raw.get("tie_word_embeddings"):
        text["tie_word_embeddings"] = True
    whole = {key: raw[key] for key in _OF_THE_WHOLE if raw.get(key) is not None}
    return text | whole | {"model_type": name, "architectures": [architecture]}
