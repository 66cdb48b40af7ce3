"""Experts, recurrent blocks, image towers and quantised weights, as `transformers` itself saves and reads them."""

import json
import shutil

import numpy as np
import pytest

import jaxplain as jx
from jaxplain.runtime.engine import Engine
from jaxplain.tasks.generation.decoding import generate
from tests.embedders import embedder_folder, write
from tests.families import PAIRS, TEXTS, checkpoint, draw
from tests.methods.matrix import WITH_NEW_BRANCHES
from tests.support import error, exhaustive

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore::jaxplain.JaxplainWarning")]
torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
IDS = np.random.default_rng(0).integers(5, 250, 150, np.int32)


def settings(family, **changes):
    return json.loads((checkpoint(family, "lm") / "config.json").read_text()) | changes


def saved(kind, config, folder):
    peer = kind.from_config(config, experts_implementation="eager")
    weights = {name: torch.tensor(draw(name, own.shape)) for name, own in peer.named_parameters()}
    peer.load_state_dict(weights, strict=False)
    peer.save_pretrained(folder)
    return peer.eval()


def logit_error(folder, peer, **loading):
    ours = jx.logits(
        jx.load_model(folder, **loading), {"input_ids": IDS[:12], "attention_mask": np.ones(12, int)}
    )
    with torch.no_grad():
        return error(ours, peer(input_ids=torch.tensor(IDS[None, :12]).long()).logits[0].float())


@pytest.mark.parametrize(
    "family",
    [(pytest.param if own in WITH_NEW_BRANCHES[-2:] else exhaustive)(own) for own in WITH_NEW_BRANCHES],
)
def test_greedy_text_from_the_files_that_transformers_writes(family, tmp_path):
    """It writes each expert apart. The first prompt outgrows a chunk of the walk, and the second a convolution's."""
    config = hf.AutoConfig.for_model(**settings(family, max_position_embeddings=256, eos_token_id=None))
    peer, prompts = saved(hf.AutoModelForCausalLM, config, tmp_path), [IDS, IDS[:2]]
    written = generate(Engine(jx.load_model(tmp_path)), prompts, [8, 8], ())
    for prompt, ours in zip(prompts, written, strict=True):
        ids = torch.tensor(prompt[None]).long()
        expected = peer.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, do_sample=False)
        assert ours.ids == expected[0, len(prompt) :].tolist()


_TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
_QWEN_TOWER = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 16}
_GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 6}


@pytest.mark.parametrize(
    ("whole", "tower", "changes"),
    [
        ("gemma3", _TOWER, {}),
        ("gemma4", _TOWER, _GEMMA_EXPERTS | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": False}),
        ("qwen3_5", _QWEN_TOWER, {}),
        exhaustive("gemma4", _TOWER, {"attention_bias": True}),
        exhaustive("qwen3_5_moe", _QWEN_TOWER, {}),
    ],
)
def test_the_text_model_of_a_checkpoint_that_reads_images(whole, tower, changes, tmp_path):
    text = settings(f"{whole}_text", pad_token_id=0, **changes)
    config = hf.AutoConfig.for_model(whole, text_config=text, vision_config=tower)
    assert logit_error(tmp_path, saved(hf.AutoModelForImageTextToText, config, tmp_path)) < 1e-4


def test_fp8_with_a_scale_for_each_block(tmp_path):
    from safetensors.torch import load_file, save_file

    saved(hf.AutoModelForCausalLM, hf.AutoConfig.for_model(**settings("qwen3_moe")), tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    for name in [own for own in tensors if own.endswith("_proj.weight")]:
        tensors[name] = (100 * tensors[name]).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.tensor(abs(draw(name, np.array(tensors[name].shape) // 2))) / 30
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [2, 2]}
    write(tmp_path / "config.json", settings("qwen3_moe", quantization_config=scheme))
    peer = hf.AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.float32, experts_implementation="eager"
    )
    assert logit_error(tmp_path, peer.float()) < 1e-4


@pytest.mark.parametrize(
    ("family", "kind", "nested"), [("llama", "nf4", True), exhaustive("gpt2", "fp4", False)]
)
def test_four_bits_and_an_adapter_on_them(family, kind, nested, tmp_path):
    peft, _ = pytest.importorskip("peft"), pytest.importorskip("bitsandbytes")
    scheme = hf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested
    )
    load = hf.AutoModelForCausalLM.from_pretrained
    load(checkpoint(family, "lm"), quantization_config=scheme, device_map="cpu").save_pretrained(
        tmp_path / "base"
    )
    peer = load(tmp_path / "base", device_map="cpu").eval()
    for module in peer.modules():
        module.support_avx512bf16_for_cpu = False  # that kernel rounds, and takes only large matrices
    assert logit_error(tmp_path / "base", peer) < 1e-4 < 1e-2 < logit_error(checkpoint(family, "lm"), peer)
    adapted = peft.get_peft_model(peer, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    assert logit_error(tmp_path / "adapter", adapted.eval()) < 1e-4


@pytest.mark.parametrize(
    ("family", "pooling", "changes"),
    [
        ("gemma3_text", "mean_tokens", {"use_bidirectional_attention": True, "sliding_window": 5}),
        ("qwen3", "lasttoken", {}),
    ],
)
def test_embedders_that_were_decoders(family, pooling, changes):
    library = pytest.importorskip("sentence_transformers")
    folder = embedder_folder(family, [pooling], dense=[(8, "Identity", False)])
    write(folder / "config.json", json.loads((folder / "config.json").read_text()) | changes)
    peer, own = library.SentenceTransformer(str(folder), device="cpu"), jx.load_tokenizer(folder)
    peer.tokenizer.pad_token = own.eos_token
    expected = peer.similarity_pairwise(peer.encode(list(TEXTS)), peer.encode(list(PAIRS)))
    assert (
        error([each.probability for each in jx.Explainer(folder).predict(TEXTS, pairs=PAIRS)], expected)
        < 1e-4
    )


def test_a_language_model_that_reranks_by_its_yes_and_no(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.base.modules import Transformer
    from sentence_transformers.cross_encoder.modules import LogitScore

    base, own = (
        shutil.copytree(checkpoint("qwen3", "lm"), tmp_path / "base"),
        jx.load_tokenizer(checkpoint("qwen3")),
    )
    own.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}fine?"
    own.pad_token = own.eos_token
    own.save_pretrained(base)
    modules = [Transformer(str(base), transformer_task="text-generation"), LogitScore(7, 9)]
    (peer := library.CrossEncoder(modules=modules, device="cpu")).save(str(tmp_path / "reranker"))
    results = jx.Explainer(tmp_path / "reranker").predict(TEXTS, pairs=PAIRS)
    assert (
        error([each.probability for each in results], peer.predict(list(zip(TEXTS, PAIRS, strict=True))))
        < 1e-4
    )
