"""Every registered method, with the options that it needs on a tiny model."""

from itertools import product

import numpy as np

import jaxplain as jx
from jaxplain.methods.scoring.registry import all_methods
from tests.families import FIRST_FAMILIES, RECENT_FAMILIES, checkpoint, model
from tests.support import exhaustive, slow

# Those that split a similarity are in test_similarity.py.
METHODS = [
    name for name, own in all_methods().items() if own.source != "registered" and not own.splits_similarity
]
TRACEABLE = [name for name in METHODS if not all_methods()[name].on_host]
DIVIDING = [name for name in TRACEABLE if all_methods()[name].full_precision]
# Each stands for one kind of pass.
KINDS = ["attcat", "transformer_attribution", "attn_lrp", "integrated_gradients", "occlusion", "decompx"]
TASKS = ("classifier", "qa", "one_logit", "regression", "multi_label")
REFUSED = {("beam_search", "qa"): "needs a classifier's class"}
GATED = (
    "modernbert",
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma3_text",
    "phi3",
    "smollm3",
    "olmo3",
    "granite",
)
WITH_NEW_BRANCHES = tuple(RECENT_FAMILIES)[-6:]
_WITHOUT_RULES = ["deep_lift_shap", "full_lrp", "partial_lrp", "transformer_attribution", "mask_lrp"]
_ROLLING = ["attention_flow", "attention_rollout", "attention_tracing", "generic_attention"]
UNDEFINED = {("alti", family): "alti is not defined .* branch_norms" for family in ("gemma3_text", "olmo3")}
UNDEFINED |= {("decompx", family): "decompx is not defined for a model with" for family in GATED}
UNDEFINED |= dict.fromkeys(product(["alti", "decompx"], WITH_NEW_BRANCHES), "is not defined for a")
UNDEFINED |= dict.fromkeys(product(_WITHOUT_RULES, WITH_NEW_BRANCHES[:-1]), "states no rule")
UNDEFINED |= dict.fromkeys(product(_ROLLING, ["qwen3_5_text", "qwen3_5_moe_text"]), "has no attention")
# CI's cases: each family once, and each method once. Those that share a pass stand together, and compile it once.
COVERING = {
    ("bert", "classifier"): ["decompx", "beam_search"],
    ("roberta", "one_logit"): ["fresh_gradient"],
    ("xlm-roberta", "regression"): ["lime", "shapley_sampling"],
    ("distilbert", "multi_label"): ["wu_ong_lrp"],
    ("gpt2", "qa"): ["cat", "attcat", "layer_grad_cam", "decoded_grad_cam"],
    ("camembert", "classifier"): ["context_cite", "random"],
    ("electra", "classifier"): ["iterative_removal", "iterative_lrp"],
    ("mpnet", "classifier"): ["raw_attention", "cls_attention", "attention_flow"],
    ("deberta-v2", "classifier"): ["attention_gradient", "attention_cam", "attention_grad_cam"],
    ("modernbert", "classifier"): ["attention_x_gradient", "generic_attention"],
    ("llama", "classifier"): ["full_lrp", "partial_lrp", "transformer_attribution", "mask_lrp"],
    ("mistral", "classifier"): ["attention_rollout", "at2"],
    ("qwen2", "classifier"): ["integrated_gradients", "gradient_shap", "smooth_grad"],
    ("qwen3", "classifier"): ["deep_lift_shap"],
    ("gemma3_text", "classifier"): ["gradsam"],
    ("phi3", "classifier"): ["occlusion"],
    ("smollm3", "classifier"): ["gradient_sensitivity"],
    ("olmo3", "classifier"): ["simple_gradient"],
    ("mixtral", "classifier"): ["leave_one_out"],
    ("granitemoe", "classifier"): ["cp_lrp"],
    ("qwen3_moe", "classifier"): ["attention_tracing"],
    ("qwen3_5_text", "classifier"): ["mask_gradient"],
    ("qwen3_5_moe_text", "classifier"): ["attn_lrp"],
    ("gemma4_text", "classifier"): ["gradient_x_input"],
    ("granite", "classifier"): ["alti"],
}
_SMALL = {
    "integrated_gradients": {"steps": 3},
    "smooth_grad": {"samples": 2},
    "gradient_shap": {"samples": 2},
    "shapley_sampling": {"samples": 2},
    "lime": {"samples": 6},
    "iterative_removal": {"rounds": 3, "tries": 2},
    "iterative_lrp": {"passes": 3},
    "beam_search": {"width": 2},
    "context_cite": {"samples": 6},
}
_FOR_TWO_HEADS = {"mask_lrp": ("head_mask", [[1, 0], [0, 1]]), "at2": ("head_weights", [[1, -2], [0.5, 3]])}


def options(name, family="bert", dtype="float32"):
    if name == "decoded_grad_cam":
        return {"lm_head": jx.load_lm_head(checkpoint(family, "lm"), dtype)}
    if name in _FOR_TWO_HEADS:
        option, values = _FOR_TWO_HEADS[name]
        return {option: np.tile(values, (model(family).config.layers // 2, model(family).config.heads // 2))}
    return _SMALL.get(name, {})


def cases():
    """(family, task, methods, the side of attention's tiles in packed rows)."""
    for (family, task), names in COVERING.items():
        yield slow(family, task, names, 7 if family == "gemma3_text" else None, id=f"{family}-covering")
    rest = [name for name in METHODS if name not in KINDS]
    groups = {"kinds": KINDS, "first": rest[: len(rest) // 2], "second": rest[len(rest) // 2 :]}
    models = [*product(FIRST_FAMILIES, TASKS, [None]), *product(RECENT_FAMILIES, TASKS[:1], [7])]
    for (family, task, tile), (label, names) in product(models, groups.items()):
        defined = [name for name in names if (name, task) not in REFUSED and (name, family) not in UNDEFINED]
        yield exhaustive(family, task, defined, tile, id=f"{family}-{task}-{label}")
