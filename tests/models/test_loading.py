"""Checkpoints in the forms that people have, and the ones to refuse."""

import json
import pickle
import shutil
import zipfile
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file

import jaxplain as jx
from tests.families import FAMILIES, TEXTS, WITHOUT_PEER, checkpoint, model, tokenizer
from tests.support import error


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(checkpoint(), tmp_path / "model")


def same_weights(first, second, tolerance=0):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(error(a, b) <= tolerance for a, b in pairs)


def change_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def change_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def test_shards(folder):
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert same_weights(jx.load_model(folder), model())


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision(folder, dtype):
    change_weights(folder, lambda tensors: {name: tensor.astype(dtype) for name, tensor in tensors.items()})
    loaded = jx.load_model(folder)
    assert same_weights(loaded, model(), 1e-2)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(loaded)} == {"float32"}


def test_tensors_of_other_types_do_not_shift_the_weights(folder):
    types = np.int64, np.complex64, np.uint16, np.int8, np.bool_, jnp.float8_e4m3fn
    others = {f"other{index}": np.ones(3, dtype) for index, dtype in enumerate(types)}
    change_weights(
        folder, lambda tensors: tensors | others | {"empty": np.ones(0), "scalar": np.ones((), "e")}
    )
    assert same_weights(jx.load_model(folder), model())


def test_old_names_of_layer_norm(folder):
    def old(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    change_weights(folder, lambda tensors: {old(name): tensor for name, tensor in tensors.items()})
    assert same_weights(jx.load_model(folder), model())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_runs_no_code(folder, zipped):
    class Touch:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    (folder / "model.safetensors").unlink()
    if zipped:
        with zipfile.ZipFile(folder / "pytorch_model.bin", "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(Touch()))
    else:
        (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(jx.JaxplainError, match="runs no code"):
        jx.load_model(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "xlnet"}, "'xlnet'"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "mish"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"is_causal": True}, "is_causal"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"per_layer_config": {"0": {"hidden_act": "relu"}}}, "per_layer_config"),
        ({"problem_type": "ranking"}, "problem_type"),
        ({"num_attention_heads": 0}, "num_attention_heads in .*config.json cannot be 0.* >= 1. Correct"),
        ({"num_hidden_layers": "2"}, "num_hidden_layers .* Expected `int`, got `str`"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers .* <= 10000"),
        ({"layer_norm_eps": "small"}, "layer_norm_eps"),
        ({"hidden_dropout_prob": float("nan")}, "hidden_dropout_prob"),
        ({"id2label": ["a", "b", "c"]}, "id2label"),
        ({"num_hidden_layers": 1}, "layer.1.* has no place"),
        ({"num_hidden_layers": 3}, "layer.2.* is missing"),
        ({"intermediate_size": 8}, "has shape"),
        ({"architectures": ["BertForMultipleChoice"]}, "MultipleChoice"),
    ],
)
def test_a_config_that_cannot_be_reproduced_is_refused_by_name(folder, changes, named):
    change_config(folder, **changes)
    with pytest.raises(jx.JaxplainError, match=named):
        jx.load_model(folder)


@pytest.mark.parametrize(
    ("dropped", "named"), [("classifier", "no task head"), ("bert.pooler", "pooler.dense.weight is missing")]
)
def test_nothing_is_filled_at_random(folder, dropped, named):
    change_weights(folder, lambda tensors: {k: v for k, v in tensors.items() if not k.startswith(dropped)})
    with pytest.raises(jx.JaxplainError, match=named):
        jx.load_model(folder)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_cut_file_is_named(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:100])
    with pytest.raises(jx.JaxplainError, match=f"Cannot read .*{file}"):
        jx.load_model(folder)


def test_without_a_tokenizer_only_work_that_needs_an_id_is_refused(folder):
    (folder / "tokenizer.json").unlink()
    params, batch = jx.load_model(folder), jx.encode(tokenizer(), TEXTS)
    assert error(jx.logits(params, batch), jx.logits(model(), batch)) == 0
    with pytest.raises(jx.JaxplainError, match="no vocabulary"):
        jx.load_tokenizer(folder)
    with pytest.raises(jx.JaxplainError, match="mask token's id is unknown"):
        jx.occlusion(params, batch, filler="mask")


def test_a_decoder_is_read_at_its_last_token_that_is_not_the_pad(tmp_path):
    folder, own = shutil.copytree(checkpoint("gpt2"), tmp_path / "model"), tokenizer("gpt2")
    batch = jx.encode(own, ["the film!!", "the film"])
    change_config(folder, pad_token_id=own.convert_tokens_to_ids("!"))
    params = jx.load_model(folder)
    assert error(*jx.logits(params, batch)) < 1e-5 < error(*jx.logits(model("gpt2"), batch))
    explainer = jx.Explainer(params, own)
    longer, shorter = explainer.explain(["the film!!", "the film"], "random")
    assert longer.probability == pytest.approx(shorter.probability)
    mean = jx.aopc(params, batch, jx.random(params, batch)).mean().item()
    assert explainer.evaluate(["the film!!", "the film"], "random").results["random"]["aopc"][
        "mean"
    ] == pytest.approx(mean, abs=1e-5)
    change_config(folder, is_causal=False)
    with pytest.raises(jx.JaxplainError, match="is_causal"):
        jx.load_model(folder)


def test_float64_needs_x64():
    with pytest.raises(jx.JaxplainError, match="jax_enable_x64"):
        jx.load_model(checkpoint(), "float64")


@pytest.mark.parametrize(
    ("family", "head"),
    [own for own in product(FAMILIES, ["classifier", "regression", "qa", "lm"]) if own not in WITHOUT_PEER],
)
def test_saving_keeps_everything(family, head, tmp_path):
    jx.save_model(original := model(family, head), tmp_path)
    loaded = jx.load_model(tmp_path)
    assert (loaded.config.task, loaded.config.labels) == (original.config.task, original.config.labels)
    assert all(
        np.array_equal(a, b) for a, b in zip(jax.tree.leaves(loaded), jax.tree.leaves(original), strict=True)
    )


def test_a_fresh_head_follows_its_key_and_records_its_base():
    first, again, other = (
        jx.load_model(checkpoint("bert", "lm"), num_labels=4, key=jax.random.key(k)) for k in (0, 0, 1)
    )
    assert same_weights(first, again) and not same_weights(first.head, other.head)
    assert same_weights(first.blocks, model("bert", "lm").blocks)
    assert first.config.base_model == str(checkpoint("bert", "lm").resolve())


@pytest.mark.parametrize("fresh", [True, False])
def test_a_saved_model_holds_no_path_of_this_machine(fresh, tmp_path, monkeypatch):
    base = shutil.copytree(checkpoint("bert", "lm" if fresh else "classifier"), tmp_path / "private" / "base")
    change_config(base, _name_or_path="private/base", trained_on=str(base / "data.csv"))
    if not fresh:  # as an earlier release saved it
        change_config(base, jaxplain_base_model=str(base))
    path = base / "tokenizer_config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"cache_dir": str(base), "source_file": str(base)})
    )
    monkeypatch.chdir(tmp_path)
    params = jx.load_model("private/base", num_labels=2 if fresh else None)
    assert params.config.base_model == str(base)
    jx.save_model(params, "saved", jx.load_tokenizer(base))
    assert not [own.name for own in (tmp_path / "saved").iterdir() if b"private" in own.read_bytes()]
    assert same_weights(jx.load_model("saved"), params)


def zeroed(*names):
    return lambda tensors: tensors | {name: 0 * tensors[name] for name in names}


@pytest.mark.parametrize(
    ("family", "head", "biases", "is_untrained"),
    [
        ("bert", "one_logit", ["classifier"], False),
        ("roberta", "one_logit", ["classifier.out_proj"], False),
        ("roberta", "one_logit", ["classifier.out_proj", "classifier.dense"], True),
        ("bert", "classifier", ["classifier"], True),
    ],
)
def test_a_rerankers_bias_of_zero_does_not_make_it_untrained(
    family, head, biases, is_untrained, tmp_path, recwarn
):
    folder = shutil.copytree(checkpoint(family, head), tmp_path / "model")
    change_weights(folder, zeroed(*(f"{name}.bias" for name in biases)))
    jx.Explainer(folder)
    assert any("never trained" in str(own.message) for own in recwarn) == is_untrained


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_fresh_head_with_one_output_is_known_after_saving_until_it_moves(family, tmp_path, recwarn):
    jx.save_model(jx.load_model(checkpoint(family, "lm"), num_labels=1), tmp_path)
    params = jx.load_model(tmp_path)
    with pytest.warns(jx.JaxplainWarning, match="never trained"):
        jx.Explainer(params, tokenizer(family))
    ranked = jax.tree.map(lambda weight: weight + 1e-4 * (weight.size > 1), params)  # all but the lone bias
    jx.Explainer(ranked, tokenizer(family))
    assert not recwarn


@pytest.mark.parametrize(
    ("family", "dropped"),
    [("bert", ["architectures"]), ("bert", ["type_vocab_size"]), ("roberta", []), ("gpt2", [])],
)
def test_a_config_without_a_model_type(family, dropped, tmp_path):
    folder = shutil.copytree(checkpoint(family), tmp_path / "model")
    change_config(folder, **dict.fromkeys(["model_type", *dropped]))
    batch = jx.encode(tokenizer(family), TEXTS)
    assert error(jx.logits(jx.load_model(folder), batch), jx.logits(model(family), batch)) == 0
    (folder / "tokenizer_config.json").unlink()
    assert jx.load_tokenizer(folder).vocab_size == tokenizer(family).vocab_size


def test_a_custom_head_reads_the_readout_vector():
    head, batch = nnx.Linear(16, 5, rngs=nnx.Rngs(0)), jx.encode(tokenizer(), TEXTS)
    params = jx.with_head(model(), head)
    assert (
        error(jx.logits(params, batch), head(jx.intermediates(model(), batch).hidden_states[:, -1, 0])) < 1e-5
    )
    assert jx.gradsam(params, batch, 4).any()
    with pytest.raises(jx.JaxplainError, match="no rules for a custom head"):
        jx.attn_lrp(params, batch)
    with pytest.raises(jx.JaxplainError, match="rules='cp' needs a rule .* Give rules='gradient'"):
        jx.mask_gradient(params, batch, rules="cp")


def test_label_names_name_the_classes():
    fresh = jx.load_model(checkpoint("bert", "lm"), label_names=["no", "yes"], key=jax.random.key(0))
    custom = jx.with_head(model(), nnx.Linear(16, 2, rngs=nnx.Rngs(0)), label_names=["no", "yes"])
    assert fresh.config.labels == custom.config.labels == ("no", "yes")


def test_dropout_needs_a_key():
    batch = jx.encode(tokenizer(), TEXTS)
    first, again, other = (jx.logits(model(), batch, jax.random.key(seed)) for seed in (0, 0, 1))
    assert error(first, again) == 0
    assert error(first, other) > 1e-3 < error(first, jx.logits(model(), batch))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_ids": [[2, 999, 3]]}, "holds 999"),
        ({"input_ids": [[2.0, 5.0, 3.0]]}, "Give integers"),
        ({"attention_mask": [[1, 0, 1]]}, "key_mask"),
        ({"attention_mask": [[0, 0, 0]]}, "no tokens"),
        ({"attention_mask": [[1, 1]]}, "Make them equal"),
        ({"input_ids": [[5] * 65], "attention_mask": [[1] * 65]}, "takes 64"),
    ],
)
def test_a_bad_batch_is_refused(changes, message):
    with pytest.raises(jx.JaxplainError, match=message):
        jx.logits(model(), {"input_ids": [[2, 5, 3]], "attention_mask": [[1, 1, 1]]} | changes)
