"""The classes of `transformers` that read our tiny checkpoints."""

from functools import cache

import transformers as hf
from transformers.modeling_layers import GenericForSequenceClassification

# transformers has no classifier for these. It makes its other decoders' in just this way.
WITHOUT_CLASSIFIER = {
    "granite": ("Granite", "Granite"),
    "granitemoe": ("GraniteMoe", "GraniteMoe"),
    "qwen3_5_moe_text": ("Qwen3_5MoeText", "Qwen3_5Moe"),
    "gemma4_text": ("Gemma4Text", "Gemma4"),
}


@cache
def _generic_classifier(family):
    name, base = WITHOUT_CLASSIFIER[family]
    bases = GenericForSequenceClassification, getattr(hf, f"{base}PreTrainedModel")
    return type(f"{name}ForSequenceClassification", bases, {"config_class": getattr(hf, f"{name}Config")})


def classifier_class(config):
    if config.model_type in WITHOUT_CLASSIFIER:
        return _generic_classifier(config.model_type)
    return hf.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]


def load_classifier(folder, **settings):
    return classifier_class(hf.AutoConfig.from_pretrained(folder)).from_pretrained(folder, **settings)
