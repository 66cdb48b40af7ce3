"""Against PyTorch `transformers` and Captum, where they are installed."""

import shutil

import jax
import numpy as np
import pytest

import jaxplain as jx
from jaxplain.cli.options import DEFAULT_MODEL
from tests.families import FAMILIES, checkpoint, model, on_the_left, tokenizer
from tests.support import MINILM, error, exhaustive

pytestmark = pytest.mark.peer
torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
classes = pytest.importorskip("tests.peers.classes")
TEXTS, PAIRS = (
    ["Where does Ann live?", "A fine film."],
    ["Ann lives in Paris, by the river.", "It isn't dull."],
)


def outputs(peer, inputs, **settings):
    with torch.no_grad():
        out = peer(**inputs, **settings)
    return out, (
        torch.stack([out.start_logits, out.end_logits], -1) if "start_logits" in out else out.logits
    )[0]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (DEFAULT_MODEL, "SequenceClassification"),
        (MINILM, "SequenceClassification"),
        ("google-bert/bert-base-uncased", "MaskedLM"),
        ("deepset/roberta-base-squad2", "QuestionAnswering"),
        ("openai-community/gpt2", "CausalLM"),
    ],
)
def test_real_checkpoints(name, kind):
    own = jx.load_tokenizer(name)
    peer = getattr(hf, f"AutoModelFor{kind}").from_pretrained(name, attn_implementation="eager").eval()
    batch = on_the_left(jx.encode(own, TEXTS, PAIRS))
    ours = jax.tree.map(np.asarray, jx.intermediates(jx.load_model(name), batch))
    for row, real in enumerate(batch["attention_mask"].astype(bool)):
        inputs = own(TEXTS[row], PAIRS[row], return_tensors="pt")
        out, logits = outputs(peer, inputs, output_attentions=True, output_hidden_states=True)
        assert error(ours.logits[row][real if logits.ndim > 1 else ...], logits) < 1e-4
        assert error(ours.attentions[row][:, :, real][..., real], torch.cat(out.attentions)) < 1e-4
        assert error(ours.hidden_states[row][:, real], torch.cat(out.hidden_states)) < 1e-4


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_model_bin(tmp_path, zipped, dtype):
    folder = shutil.copytree(checkpoint("roberta", "lm"), tmp_path / "model")
    weights = hf.AutoModelForMaskedLM.from_pretrained(folder, dtype=getattr(torch, dtype)).state_dict()
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / "model.safetensors").unlink()
    for ours, expected in zip(
        jax.tree.leaves(jx.load_model(folder)), jax.tree.leaves(model("roberta", "lm")), strict=True
    ):
        assert error(ours, expected) <= (0 if dtype == "float32" else 1e-2)


@pytest.mark.parametrize(
    ("family", "task"),
    [
        *(
            (pytest.param if family in ("bert", "gpt2", "llama") else exhaustive)(
                family, "SequenceClassification"
            )
            for family in FAMILIES
            if family not in classes.WITHOUT_CLASSIFIER
        ),
        ("bert", "QuestionAnswering"),
    ],
)
def test_pytorch_loads_what_finetune_saves(family, task, tmp_path):
    gold = {"labels": ["no", "yes"]} if task == "SequenceClassification" else {"answers": ["Paris", "dull"]}
    trained = jx.finetune(
        checkpoint(family, "lm"),
        TEXTS,
        pairs=PAIRS,
        **gold,
        output=tmp_path,
        epochs=1,
        learning_rate=0.01,
        progress=False,
    )
    peer, loading = getattr(hf, f"AutoModelFor{task}").from_pretrained(
        tmp_path, output_loading_info=True, experts_implementation="eager"
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    inputs = hf.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[0], PAIRS[0], return_tensors="pt")
    assert (
        error(
            jx.logits(trained, jx.encode(tokenizer(family), TEXTS[0], PAIRS[0]))[0],
            outputs(peer.eval(), inputs)[1],
        )
        < 1e-4
    )


def test_captum():
    attr = pytest.importorskip("captum.attr")
    peer = hf.AutoModelForSequenceClassification.from_pretrained(checkpoint("distilbert")).eval()
    params, batch = model("distilbert"), jx.encode(tokenizer(), "the film is not good")
    ids, layer = torch.tensor(batch["input_ids"]).long(), peer.distilbert.embeddings
    blank = ids * torch.tensor(batch["special_tokens_mask"])

    def forward(ids):
        return peer(ids).logits

    expected = {
        "integrated_gradients:steps=7": attr.LayerIntegratedGradients(forward, layer)
        .attribute(ids, blank, 1, n_steps=7)
        .sum(-1),
        "gradient_x_input": attr.LayerGradientXActivation(forward, layer).attribute(ids, 1).sum(-1),
        "occlusion:window=2": attr.Occlusion(forward).attribute(ids, (2,), target=1),
    }
    for name, scores in jx.attribute(params, batch, list(expected), 1).items():
        assert error(scores, expected[name].detach()) < 1e-4, name


def test_attcat_of_each_state_after_its_norm():
    peer = hf.AutoModelForSequenceClassification.from_pretrained(
        checkpoint("gpt2"), attn_implementation="eager"
    )
    states, batch = [], jx.encode(tokenizer("gpt2"), TEXTS[:1])
    for block in peer.eval().transformer.h:
        block.ln_1.register_forward_hook(lambda module, inputs, state: states.append(state))
    out = peer(torch.tensor(batch["input_ids"]), output_attentions=True)
    gradients = torch.autograd.grad(out.logits[0, 1], states)
    terms = zip(states, gradients, out.attentions, strict=True)
    expected = sum(
        (state * gradient).sum(-1) * attention.mean((1, 2)) for state, gradient, attention in terms
    )
    assert error(jx.attcat(model("gpt2"), batch, 1, hidden="normalized"), expected.detach()) < 1e-4
