"""Logits, gradients and relevance of the recent families, against PyTorch on the same folders."""

import json
from contextlib import contextmanager
from unittest import mock

import pytest

import jaxplain as jx
from jaxplain.models.families.positions import deberta_buckets, t5_buckets
from tests.families import HEADS, PAIRS, RECENT_FAMILIES, TEXTS, WITHOUT_PEER, checkpoint, model, tokenizer
from tests.generation.writing import response_tokens, writer
from tests.support import error, exhaustive

pytestmark = pytest.mark.peer
torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
classes = pytest.importorskip("tests.peers.classes")
METHODS = {"gradsam": "gradsam", "saliency": "gradient_x_input:wrt=word_embedding"}


@contextmanager
def wholly_in_float64(folder):
    """transformers takes norms, rotations and softmaxes in float32, whatever the model's type."""
    loaded, usual = classifier(folder), torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    with (
        mock.patch.multiple(torch, float32=torch.float64, float=torch.float64),
        mock.patch.object(torch.Tensor, "float", torch.Tensor.double),
        mock.patch("transformers.models.deberta_v2.modeling_deberta_v2.scaled_size_sqrt", root_of_size),
    ):
        try:
            loaded.config.dtype = torch.float64
            peer = type(loaded)(loaded.config).eval()  # made here, for its rotary frequencies
            peer.load_state_dict(loaded.state_dict())
            yield peer
        finally:
            torch.set_default_dtype(usual)


def root_of_size(queries, factor):
    return torch.tensor(queries.size(-1) * factor * 1.0).sqrt()


def classifier(folder):
    return classes.load_classifier(
        folder, attn_implementation="eager", experts_implementation="eager", dtype=torch.float32
    ).eval()


def by_autograd(peer, batch):
    inputs = {name: torch.tensor(batch[name]).long() for name in ("input_ids", "token_type_ids")}
    ids = inputs.pop("input_ids")
    ways_in = {"inputs_embeds": peer.get_input_embeddings()(ids)}
    if hasattr(peer.base_model, "embed_tokens_per_layer"):
        ways_in["per_layer_inputs"] = peer.base_model.get_per_layer_inputs(ids)
    out = peer(**ways_in, **inputs if inputs["token_type_ids"].any() else {}, output_attentions=True)
    to_attention = torch.autograd.grad(out.logits[0, 0], out.attentions, retain_graph=True)
    to_ways = torch.autograd.grad(out.logits[0, 0], list(ways_in.values()))
    maps = torch.cat([a * g.relu() for a, g in zip(out.attentions, to_attention, strict=True)])
    found = {
        "logits": out.logits,
        "gradsam": maps.mean((0, 1, 2))[None],
        "saliency": sum((x * g).flatten(2).sum(-1) for x, g in zip(ways_in.values(), to_ways, strict=True)),
    }
    return {name: value.detach().numpy() for name, value in found.items()}


def errors(params, batch, expected):
    ours = jx.attribute(params, batch, METHODS, 0) | {"logits": jx.logits(params, batch)}
    return {name: error(ours[name], expected[name]) for name in expected}


@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_logits_and_gradients_in_float64(family, x64):
    batch = jx.encode(tokenizer(family), TEXTS[1], PAIRS[1])
    with wholly_in_float64(checkpoint(family)) as peer:
        expected = by_autograd(peer, batch)
    assert max(errors(model(family, dtype="float64"), batch, expected).values()) < 1e-8


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "answerdotai/ModernBERT-base",
        exhaustive("sentence-transformers/all-mpnet-base-v2"),
        exhaustive("HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_real_weights_under_a_fresh_head(name, tmp_path):
    """The text outgrows ModernBERT's window and MPNet's buckets."""
    params, own = jx.load_model(name, num_labels=2), jx.load_tokenizer(name)
    jx.save_model(params, tmp_path)
    peer, original = (
        classifier(tmp_path),
        hf.AutoModel.from_pretrained(name, dtype=torch.float32),
    )
    assert all(
        torch.equal(weight, original.get_parameter(key)) for key, weight in peer.base_model.named_parameters()
    )
    batch = jx.encode(own, "Ann lives in Paris, by the river, and finds the films there rather dull. " * 9)
    assert max(errors(params, batch, by_autograd(peer, batch)).values()) < 1e-3


@pytest.mark.filterwarnings("ignore:A response stops")
@pytest.mark.parametrize("family", ["phi3", "smollm3", "olmo3", "granite"])
def test_a_response_is_the_one_that_transformers_writes(family):
    prompt, explainer = "who lives in paris and is not dull", writer(family)
    peer = hf.AutoModelForCausalLM.from_pretrained(checkpoint(family, "lm"), attn_implementation="eager")
    ids = torch.tensor([explainer.tokenizer(prompt)["input_ids"]])
    written = peer.generate(ids, do_sample=False, max_new_tokens=12)[0, ids.shape[1] :].tolist()
    (result,) = explainer.predict(prompt, max_new_tokens=12, statements="paragraph")
    assert response_tokens(result) == [
        own or "" for own in explainer.tokenizer.convert_ids_to_tokens(written)
    ]


def test_the_buckets_of_published_sizes():
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position
    from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

    assert list(t5_buckets()) == MPNetEncoder.relative_position_bucket(torch.arange(-128, 129)).tolist()
    for positions, buckets in [(512, 256), (1024, 256), (512, 64)]:
        expected = make_log_bucket_position(-torch.arange(-positions, positions + 1), buckets, positions)
        assert (
            list(deberta_buckets(positions, buckets, positions))
            == (expected + buckets).clip(0, 2 * buckets - 1).tolist()
        )


@pytest.mark.parametrize("family", RECENT_FAMILIES)
def test_transformers_finds_every_weight_of_a_saved_model(family, tmp_path):
    for head in (own for own in ("classifier", *HEADS[-2:]) if (family, own) not in WITHOUT_PEER):
        jx.save_model(model(family, head), folder := tmp_path / head)
        (name,) = json.loads((folder / "config.json").read_text())["architectures"]
        kind = getattr(hf, name, None) or classes.classifier_class(hf.AutoConfig.from_pretrained(folder))
        saved, original = (
            kind.from_pretrained(own).state_dict() for own in (folder, checkpoint(family, head))
        )
        assert all(torch.allclose(saved[name], original[name], atol=1e-6) for name in original)


@pytest.mark.parametrize(
    ("family", "task", "settings"),
    [
        ("llama", "SEQ_CLS", {"target_modules": ["q_proj", "v_proj", "up_proj", "embed_tokens"]}),
        (
            "gpt2",
            "SEQ_CLS",
            {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "use_rslora": True},
        ),
        (
            "roberta",
            "SEQ_CLS",
            {"bias": "all", "rank_pattern": {"value": 2}, "alpha_pattern": {"1.attention.self.query": 3}},
        ),
        ("mistral", "QUESTION_ANS", {}),
        ("qwen2", "QUESTION_ANS", {}),
    ],
)
def test_an_adapter_gives_pefts_logits(family, task, settings, tmp_path):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    kind = hf.AutoModelForSequenceClassification if task == "SEQ_CLS" else hf.AutoModelForQuestionAnswering
    # transformers finds no weights for Qwen's question answering in a language model's checkpoint.
    base = kind.from_pretrained(checkpoint(family, "qa" if family == "qwen2" else "lm"), num_labels=2)
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type=task, r=4, lora_alpha=6, **settings)).eval()
    with torch.no_grad():
        for weight in (own for own in adapted.parameters() if own.requires_grad):
            weight.normal_(std=0.3)
        batch = jx.encode(tokenizer(family), TEXTS[1], PAIRS[1])
        out = adapted(input_ids=torch.tensor(batch["input_ids"]))
    adapted.save_pretrained(tmp_path)
    expected = out.logits if task == "SEQ_CLS" else torch.stack([out.start_logits, out.end_logits], -1)
    assert error(jx.logits(jx.Explainer(tmp_path).params, batch), expected) < 1e-4


def trained_adapter(base, folder, ids, **settings):
    """PEFT's logits, with every weight that it would train drawn at random."""
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    with torch.no_grad():
        for weight in (own for own in adapted.parameters() if own.requires_grad):
            weight.normal_(std=0.3)
        adapted.save_pretrained(folder)
        return adapted(input_ids=torch.tensor(ids))[0]


def logits_of(params, ids):
    return jx.logits(params, {"input_ids": ids, "attention_mask": [[1] * len(ids[0])]})


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("added", [0, 3])
@pytest.mark.parametrize(
    ("family", "ties", "settings"),
    [
        ("llama", True, {}),
        ("llama", True, {"target_modules": ["embed_tokens"]}),
        ("llama", True, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", True, {"target_modules": ["lm_head"]}),
        ("llama", True, {"modules_to_save": ["embed_tokens"]}),
        ("llama", True, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", True, {"modules_to_save": ["lm_head"]}),
        ("llama", True, {"trainable_token_indices": [7, 5]}),
        ("llama", False, {"trainable_token_indices": {"embed_tokens": [7, 5], "lm_head": [9]}}),
        ("llama", False, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("gpt2", True, {"target_modules": ["wte", "lm_head"]}),
        ("bert", True, {"modules_to_save": ["word_embeddings", "decoder"]}),
    ],
)
def test_an_adapter_of_the_vocabulary_gives_pefts_logits(family, ties, settings, added, tmp_path):
    torch.manual_seed(0)
    kind = hf.AutoModelForMaskedLM if family == "bert" else hf.AutoModelForCausalLM
    config = hf.AutoConfig.from_pretrained(
        checkpoint(family, "lm"), tie_word_embeddings=ties, initializer_range=0.3
    )
    kind.from_config(config).save_pretrained(tmp_path / "base")
    base = kind.from_pretrained(tmp_path / "base")
    if added:
        base.resize_token_embeddings(config.vocab_size + added, mean_resizing=False)
    ids = [[5, 7, 9, 20, config.vocab_size + added - 1]]
    task_type = None if family == "bert" else "CAUSAL_LM"
    expected = trained_adapter(base, tmp_path / "adapter", ids, task_type=task_type, **settings)
    params = jx.load_model(tmp_path / "adapter")
    assert error(logits_of(params, ids), expected) < 1e-4
    jx.save_model(params, tmp_path / "saved")
    assert error(kind.from_pretrained(tmp_path / "saved")(torch.tensor(ids)).logits.detach(), expected) < 1e-4


@pytest.mark.parametrize(("family", "head"), [("bert", "classifier"), ("llama", "score")])
@pytest.mark.parametrize("task_type", ["TOKEN_CLS", None])
def test_a_tagging_adapter_gives_pefts_logits(family, head, task_type, tmp_path):
    torch.manual_seed(0)
    base, ids = (
        hf.AutoModelForTokenClassification.from_pretrained(checkpoint(family, "lm"), num_labels=5),
        [[5, 7, 9]],
    )
    expected = trained_adapter(base, tmp_path, ids, task_type=task_type, modules_to_save=[head])
    params = jx.load_model(tmp_path)
    assert params.config.task == "tagging"
    assert error(logits_of(params, ids), expected) < 1e-4


@pytest.mark.parametrize("task_type", ["FEATURE_EXTRACTION", None])
def test_an_adapter_of_a_bare_body_does_not_get_its_bases_head(task_type, tmp_path):
    base, ids = hf.AutoModel.from_pretrained(checkpoint("bert", "lm")), [[5, 7, 9]]
    trained_adapter(base, tmp_path, ids, task_type=task_type)
    with pytest.raises(jx.JaxplainError, match="no task head.*--task similarity"):
        jx.load_model(tmp_path)
    assert jx.load_model(tmp_path, task="similarity").config.embedder
