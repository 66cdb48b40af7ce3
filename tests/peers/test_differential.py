"""From one folder, jaxplain and `transformers` make the same ids and the same prediction.

Each seed draws tokenizer and config settings for a tiny checkpoint. A new family in `tests/families.py` joins
by itself; give it a line in CONFIGS for the options that only it has.
"""

import json
import random
import shutil

import jax
import pytest

import jaxplain as jx
from tests.families import FAMILIES, FIRST_FAMILIES, VOCABULARY_SIZE, checkpoint, model
from tests.support import error, exhaustive

pytestmark = pytest.mark.peer
torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
classes = pytest.importorskip("tests.peers.classes")

ACTIVATIONS = ["gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu", "silu"]
_BERT = {"hidden_act": ACTIVATIONS, "layer_norm_eps": [1e-12, 1e-2], "num_attention_heads": [1, 4]}
_ROTARY = {
    "rope_theta": [20.0],
    "rope_parameters": [None],
    "rope_scaling": [
        {"type": "linear", "factor": 2.0},
        {"rope_type": "yarn", "factor": 2.0, "beta_fast": 4, "truncate": False, "attention_factor": 1.5},
    ],
}
_HYBRID = {
    "hidden_act": ACTIVATIONS,
    "rope_parameters": [
        None,
        {
            "rope_type": "yarn",
            "rope_theta": 20.0,
            "factor": 2.0,
            "partial_rotary_factor": 0.75,
            "mrope_section": [1, 1, 1],
        },
    ],
}
CONFIGS = {
    "bert": _BERT | {"is_causal": [False]},
    "roberta": _BERT | {"pad_token_id": [1]},
    "xlm-roberta": _BERT,
    "distilbert": {"activation": ACTIVATIONS, "sinusoidal_pos_embds": [True], "num_attention_heads": [1, 4]},
    "camembert": _BERT,
    "electra": _BERT,
    "mpnet": {"hidden_act": ACTIVATIONS, "layer_norm_eps": [1e-2]},
    "deberta-v2": _BERT
    | {
        "pos_att_type": ["c2p", "p2c|c2p", ["p2c"], None],
        "norm_rel_ebd": ["none"],
        "max_relative_positions": [-1, 20],
        "pooler_hidden_act": ["tanh"],
    },
    "modernbert": {
        "hidden_activation": ACTIVATIONS,
        "classifier_pooling": ["cls"],
        "local_attention": [3, 20],
        "layer_types": [None, ["sliding_attention", "full_attention"]],
        "rope_parameters": [None],
        "global_rope_theta": [30.0],
        "norm_eps": [1e-2],
    },
    "llama": {"hidden_act": ACTIVATIONS} | _ROTARY,
    "mistral": {"sliding_window": [None, 1, 9]} | _ROTARY,
    "qwen2": {"layer_types": [None], "max_window_layers": [0, 2]} | _ROTARY,
    "qwen3": _ROTARY,
    "gemma3_text": {
        "layer_types": [None],
        "rope_parameters": [None],
        "rope_local_base_freq": [20.0],
        "query_pre_attn_scalar": [3],
    },
    "phi3": {
        "sliding_window": [None, 2],
        "rope_theta": [20.0],
        "rope_parameters": [None],
        "partial_rotary_factor": [0.75],
        "original_max_position_embeddings": [32],
        "rope_scaling": [
            {"type": "su", "partial_rotary_factor": 0.5, "short_factor": [1, 3], "long_factor": [4, 9]},
            {
                "type": "longrope",
                "partial_rotary_factor": 0.25,
                "short_factor": [2],
                "long_factor": [5],
                "factor": 7.0,
            },
        ],
        "auto_map": [{"AutoConfig": "configuration_phi3.Phi3Config"}],
    },
    "smollm3": {"no_rope_layers": [None, [0, 1], [1, 1]], "layer_types": [None]} | _ROTARY,
    "olmo3": {"layer_types": [None, ["full_attention", "sliding_attention"]]} | _ROTARY,
    "granite": {"attention_multiplier": [1.0], "residual_multiplier": [1.0, 1.7]} | _ROTARY,
    "mixtral": {"sliding_window": [None, 2], "num_experts_per_tok": [1, 4]} | _ROTARY,
    "granitemoe": {"residual_multiplier": [1.7], "num_experts_per_tok": [1, 5]} | _ROTARY,
    "qwen3_moe": {"norm_topk_prob": [True], "use_sliding_window": [False], "num_experts_per_tok": [4]}
    | _ROTARY,
    "qwen3_5_text": _HYBRID,
    "qwen3_5_moe_text": _HYBRID | {"num_experts_per_tok": [1, 4]},
    "gemma4_text": {
        "hidden_activation": ACTIVATIONS,
        "sliding_window": [1, 9],
        "use_bidirectional_attention": ["vision"],
        "rope_parameters": [
            None,
            {
                "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
                "full_attention": {
                    "rope_type": "proportional",
                    "partial_rotary_factor": 0.75,
                    "rope_theta": 30.0,
                    "factor": 2.0,
                },
            },
        ],
    },
    "t5": {
        "dense_act_fn": ACTIVATIONS,
        "relative_attention_max_distance": [5, 128],
        "layer_norm_epsilon": [1e-2],
    },
    "mt5": {"dense_act_fn": ACTIVATIONS, "decoder_start_token_id": [5]},
    "bart": {"activation_function": ACTIVATIONS, "scale_embedding": [True], "decoder_start_token_id": [0]},
    "gpt2": {
        "activation_function": ACTIVATIONS,
        "layer_norm_epsilon": [1e-2],
        "scale_attn_weights": [False],
        "scale_attn_by_inverse_layer_idx": [True],
        "reorder_and_upcast_attn": [True],
        "num_attention_heads": [1, 4],
    },
}
PROBLEMS = {"problem_type": ["regression", "multi_label_classification", "single_label_classification"]}
TOKENIZERS = {
    "truncation_side": ["left"],
    "padding_side": ["left"],
    "model_max_length": [9, 14, 10_000],
    "model_input_names": [["input_ids", "attention_mask"]],
    "do_lower_case": [False],
    "strip_accents": [False],
    "add_prefix_space": [True, False],
    "add_bos_token": [True],
    "add_eos_token": [True],
    "split_special_tokens": [True],
}
WORDS = ["the", "Film", "is", "good", "café", "not", "dull", "[E1]", "zigzag", "isn't", "😀", " "]


def drawn(generator, choices):
    return {key: generator.choice(values) for key, values in choices.items() if generator.random() < 0.4}


def update(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.filterwarnings("ignore::jaxplain.basics.errors.JaxplainWarning")
@pytest.mark.parametrize(
    ("family", "seed"),
    [
        (pytest.param if seed < (2 if family in FIRST_FAMILIES else 1) else exhaustive)(family, seed)
        for family in (*FAMILIES, "t5", "mt5", "bart")
        for seed in range(16)
    ],
)
def test_the_prediction_is_that_of_transformers(family, seed, tmp_path):
    generator, folder = (
        random.Random(f"{family} {seed}"),
        shutil.copytree(checkpoint(family), tmp_path / "model"),
    )
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["[E1]"], special_tokens=generator.random() < 0.7)
    tokenizer.save_pretrained(folder)
    assert len(tokenizer) <= VOCABULARY_SIZE
    update(folder / "tokenizer_config.json", drawn(generator, TOKENIZERS))
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    words = WORDS + [tokenizer.mask_token] * (tokenizer.mask_token is not None)
    texts, pairs = ([" ".join(["a", *generator.choices(words, k=n)]) for n in (1, 4, 40)] for _ in range(2))
    pairs = generator.choice([pairs[::-1], pairs, None])
    changes = drawn(generator, CONFIGS.get(family, {}) | PROBLEMS)
    if model(family).config.layout.causal:
        last_id = tokenizer(texts[0], pairs and pairs[0])["input_ids"][-1]
        changes["pad_token_id"] = generator.choice([None, tokenizer.eos_token_id, last_id])
    update(folder / "config.json", changes)

    explainer = jx.Explainer(folder, progress=False)
    results = explainer.explain(texts, "random", pairs=pairs)
    logits = jax.device_get(jx.logits(explainer.params, jx.encode(explainer.tokenizer, texts, pairs)))
    peer = classes.load_classifier(folder, attn_implementation="eager", experts_implementation="eager").eval()
    pipeline = hf.pipeline("text-classification", peer, tokenizer=tokenizer, device="cpu")
    cutting = {
        "truncation": True,
        "max_length": min(tokenizer.model_max_length, explainer.params.config.max_length),
    }
    for row, result in enumerate(results):
        given = {"text": texts[row]} | ({"text_pair": pairs[row]} if pairs else {})
        inputs = tokenizer(**given, **cutting, return_tensors="pt")
        assert result.tokens == tokenizer.convert_ids_to_tokens(inputs["input_ids"][0].tolist())
        with torch.no_grad():
            assert error(logits[row], peer(**inputs).logits[0]) < 1e-4
        served = pipeline(given, **cutting)
        assert (result.label, result.probability) == (
            served["label"],
            pytest.approx(served["score"], abs=1e-4),
        )
