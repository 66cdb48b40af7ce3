"""Every family, by its `model_type`."""

from dataclasses import replace

from jaxplain.models.families import decoders, encoder_decoders, encoders, gemma4, mixtures, qwen3_5

FAMILIES = {
    "bert": encoders.BERT,
    "roberta": encoders.ROBERTA,
    "xlm-roberta": replace(encoders.ROBERTA, architecture="XLMRoberta"),
    "camembert": replace(encoders.ROBERTA, architecture="Camembert"),
    "distilbert": encoders.DISTILBERT,
    "electra": encoders.ELECTRA,
    "mpnet": encoders.MPNET,
    "deberta-v2": encoders.DEBERTA,
    "modernbert": encoders.MODERNBERT,
    "gpt2": decoders.GPT2,
    "llama": decoders.LLAMA,
    "mistral": decoders.MISTRAL,
    "qwen2": decoders.QWEN2,
    "qwen3": decoders.QWEN3,
    "gemma3_text": decoders.GEMMA3,
    "phi3": decoders.PHI3,
    "smollm3": decoders.SMOLLM3,
    "olmo3": decoders.OLMO3,
    "granite": decoders.GRANITE,
    "mixtral": mixtures.MIXTRAL,
    "granitemoe": mixtures.GRANITE_MOE,
    "qwen3_moe": mixtures.QWEN3_MOE,
    "qwen3_5_text": qwen3_5.QWEN3_5,
    "qwen3_5_moe_text": qwen3_5.QWEN3_5_MOE,
    "gemma4_text": gemma4.GEMMA4,
    "t5": encoder_decoders.T5,
    "mt5": encoder_decoders.MT5,
    "bart": encoder_decoders.BART,
    "marian": encoder_decoders.MARIAN,
}

# The usual pre-trained checkpoint, by family, vocabulary size, width and depth.
BASE_MODELS = {
    ("bert", 30522, 768, 12): "google-bert/bert-base-uncased",
    ("bert", 28996, 768, 12): "google-bert/bert-base-cased",
    ("bert", 119547, 768, 12): "google-bert/bert-base-multilingual-cased",
    ("bert", 30522, 1024, 24): "google-bert/bert-large-uncased",
    ("distilbert", 30522, 768, 6): "distilbert/distilbert-base-uncased",
    ("distilbert", 28996, 768, 6): "distilbert/distilbert-base-cased",
    ("roberta", 50265, 768, 6): "distilbert/distilroberta-base",
    ("roberta", 50265, 768, 12): "FacebookAI/roberta-base",
    ("roberta", 50265, 1024, 24): "FacebookAI/roberta-large",
    ("xlm-roberta", 250002, 768, 12): "FacebookAI/xlm-roberta-base",
    ("modernbert", 50368, 768, 22): "answerdotai/ModernBERT-base",
    ("gpt2", 50257, 768, 6): "distilbert/distilgpt2",
    ("gpt2", 50257, 768, 12): "openai-community/gpt2",
}
