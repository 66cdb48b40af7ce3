"""Weights in bfloat16, spread over devices, with adapters, and beside a SentencePiece file."""

import io
import json
import shutil

import jax
import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file, save_file

import jaxplain as jx
from tests.families import PAIRS, TEXTS, checkpoint, explainer, model, sentences, tokenizer
from tests.support import error


def test_weights_in_bfloat16_are_kept_once_and_score_as_rounded_products_do(tmp_path):
    halved = jx.Explainer(checkpoint("llama"), dtype="bfloat16", weight_dtype="bfloat16")
    running = jax.tree.leaves(halved._pipeline.engine._running)
    assert sum(leaf.nbytes for leaf in running) < 0.52 * sum(
        leaf.nbytes for leaf in jax.tree.leaves(model("llama"))
    )
    (ours,), (exact,) = (
        own.explain(TEXTS[1], target=0, checkpoint=tmp_path / own.params.config.dtype)
        for own in (halved, explainer("llama"))
    )
    assert 1e-5 < error(ours.scores["gradsam"], exact.scores["gradsam"]) < 0.1
    jx.save_model(halved.params, tmp_path)
    assert str(load_file(tmp_path / "model.safetensors")["score.weight"].dtype) == "bfloat16"


@pytest.mark.slow
@pytest.mark.skipif(jax.local_device_count() < 2, reason="needs two devices")
def test_weights_spread_over_devices_give_the_same_scores():
    spread, methods = jx.load_model(checkpoint("qwen3"), shard=True), ["gradsam", "attn_lrp"]
    held = sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(spread))
    assert held < 0.52 * sum(leaf.nbytes for leaf in jax.tree.leaves(spread))
    own = jx.Explainer(spread.configured(tile=7), tokenizer("qwen3"))
    assert not own._pipeline.engine.model.blocks[0].branches[0].qkv.kernel[...].is_fully_replicated
    batch = jx.encode(tokenizer("qwen3"), TEXTS, PAIRS)
    expected = jx.attribute(model("qwen3"), batch, methods)
    assert error(jx.gradsam(spread, batch), expected["gradsam"]) < 1e-4
    for row, result in enumerate(own.explain(TEXTS, methods, pairs=PAIRS)):
        assert all(error(result.scores[m], expected[m][row, : len(result.tokens)]) < 1e-4 for m in methods)


@pytest.mark.skipif(jax.local_device_count() < 2, reason="needs two devices")
@pytest.mark.parametrize(("memory", "is_whole"), [(1e9, True), (5e4, False)])
def test_weights_are_spread_only_where_they_would_crowd_a_device(memory, is_whole, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxplain.models.sharding.total_bytes", lambda: memory)
    assert jx.load_model(checkpoint("llama")).words.embedding[...].is_fully_replicated == is_whole


@pytest.mark.skipif(jax.local_device_count() < 2, reason="needs two devices")
def test_the_rounded_copy_counts_when_weights_would_crowd_a_device(monkeypatch):
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(model("llama")))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxplain.models.sharding.total_bytes", lambda: 2 * size)
    loaded = (jx.load_model(checkpoint("llama"), dtype) for dtype in ("float32", "bfloat16"))
    assert [own.words.embedding[...].is_fully_replicated for own in loaded] == [True, False]


@pytest.fixture
def adapter(tmp_path):
    def write(tensors=(), **settings):
        usual = {"peft_type": "LORA", "task_type": "SEQ_CLS", "lora_alpha": 4}
        usual["base_model_name_or_path"] = str(checkpoint("llama", "lm"))
        (tmp_path / "adapter_config.json").write_text(json.dumps(usual | settings))
        module = "model.layers.1.self_attn.o_proj"
        shapes = {
            f"{module}.lora_A.weight": (2, 24),
            f"{module}.lora_B.weight": (16, 2),
            "score.weight": (3, 16),
        }
        arrays = {
            f"base_model.model.{name}": np.ones(shape, "f")
            for name, shape in (shapes | dict(tensors)).items()
        }
        save_file(arrays, tmp_path / "adapter_model.safetensors")
        return tmp_path

    return write


def test_an_adapter_is_merged_and_brings_its_head(adapter):
    merged, base = jx.Explainer(adapter()).params, model("llama", "lm")
    changes = [
        a.branches[0].out.kernel[...] - b.branches[0].out.kernel[...]
        for a, b in zip(merged.blocks, base.blocks, strict=True)
    ]
    assert not changes[0].any() and np.allclose(changes[1], 4 / 2 * 2, atol=1e-5)
    assert (merged.head.output.kernel[...] == 1).all() and len(merged.config.labels) == 3


def test_an_adapter_that_names_no_task_is_not_guessed_to_classify(adapter):
    folder = adapter(task_type=None)
    with pytest.raises(jx.JaxplainError, match="classifies texts or tags words.*--task"):
        jx.load_model(folder)
    assert jx.load_model(folder, task="classification").config.task == "classification"
    assert (
        jx.load_model(adapter({"score.bias": (3,)}, task_type=None), task="tagging").config.task == "tagging"
    )


def test_a_config_beside_an_adapter_names_its_classes(adapter):
    folder = adapter()
    (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate("abc"))}))
    assert jx.load_model(folder).config.labels == ("a", "b", "c")


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"peft_type": "IA3"}, "peft_type='IA3'"),
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"task_type": "SEQ_2_SEQ_LM"}, "SEQ_2_SEQ_LM"),
        ({"kasa_config": {"beta": 1}}, "kasa_config"),
        ({"lora_alpha": "4"}, "lora_alpha in .*adapter_config.json"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"tensors": {"model.norm.lora_magnitude_vector": (4,)}}, "lora_magnitude_vector"),
        ({"tensors": {"model.layers.1.self_attn.o_proj.lora_A.weight": (2, 9)}}, "fits no weight"),
    ],
)
def test_other_adapters_are_refused_by_name(adapter, given, named):
    with pytest.raises(jx.JaxplainError, match=named):
        jx.load_model(adapter(**given))


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, "rope_type='longrope'"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, "no 'factor'"),
        ("llama", {"rope_parameters": 3}, "wrong form"),
        ("llama", {"num_key_value_heads": 3}, "key heads"),
        ("qwen2", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma3_text", {"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ("deberta-v2", {"conv_kernel_size": 3}, "conv_kernel_size"),
        ("deberta-v2", {"share_att_key": False}, "share_att_key"),
        ("modernbert", {"classifier_pooling": "max"}, "classifier_pooling"),
    ],
)
def test_a_recent_familys_option_is_refused_by_name(family, changes, named, tmp_path):
    settings = json.loads((checkpoint(family) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | changes))
    with pytest.raises(jx.JaxplainError, match=named):
        jx.load_model(tmp_path)


@pytest.mark.parametrize(
    ("family", "file", "settings"),
    [
        ("llama", "tokenizer.model", {"model_type": "bpe", "normalization_rule_name": "identity"}),
        (
            "deberta-v2",
            "spm.model",
            {
                "pad_id": 0,
                "bos_id": 1,
                "eos_id": 2,
                "unk_id": 3,
                "pad_piece": "[PAD]",
                "bos_piece": "[CLS]",
                "eos_piece": "[SEP]",
                "unk_piece": "[UNK]",
            },
        ),
    ],
)
def test_a_folder_with_only_a_sentencepiece_file(family, file, settings, tmp_path):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(200)), model_writer=trained, vocab_size=36, minloglevel=2, **settings
    )
    (tmp_path / file).write_bytes(trained.getvalue())
    for name in ("config.json", "model.safetensors"):
        shutil.copy(checkpoint(family) / name, tmp_path)
    (result,) = jx.Explainer(tmp_path).explain("the film is good", "random")
    pieces = [token for token, text in zip(result.tokens, result.sequence_ids, strict=True) if text == 0]
    assert pieces == sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()).encode(
        "the film is good", out_type=str
    )
