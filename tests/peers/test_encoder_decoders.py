"""T5, BART and Marian against `transformers`: their text, probabilities, gradients and attention."""

import json
import shutil

import numpy as np
import pytest

import jaxplain as jx
from tests.families import ENCODER_DECODERS, checkpoint
from tests.support import error, exhaustive

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::jaxplain.basics.errors.JaxplainWarning")

TEXTS = ["the film is good and the cast was not dull, a fine plot", ">>de<< who lives in paris"]
RESPONSES = ["it was not dull", "ann lives in paris. the plot is bad"]
STEERING = {"forced_bos_token_id": 2, "no_repeat_ngram_size": 2, "min_length": 4, "repetition_penalty": 1.5}


def peer_of(folder, kind=hf.AutoModelForSeq2SeqLM):
    return kind.from_pretrained(folder, attn_implementation="eager").eval()


def gradient_x_input(peer, scalar):
    """Of the word embeddings, at each of their look-ups in turn."""
    seen, tables = [], {own.embed_tokens for own in (peer.get_encoder(), peer.get_decoder())}
    hooks = [own.register_forward_hook(lambda _, __, words: seen.append(words)) for own in tables]
    gradients = torch.autograd.grad(scalar(), seen)
    for hook in hooks:
        hook.remove()
    return [(words * own).sum(-1)[0].detach().numpy() for words, own in zip(seen, gradients, strict=True)]


def check_writer(folder, texts, responses):
    explainer, peer = jx.Explainer(folder, progress=False), peer_of(folder)
    tokenizer, method = explainer.tokenizer, "gradient_x_input"
    written = explainer.predict(texts, max_new_tokens=12)
    given = explainer.explain(
        texts, f"{method}:wrt=word_embedding", responses=responses, statements="paragraph"
    )
    for text, response, ours, explained in zip(texts, responses, written, given, strict=True):
        inputs = tokenizer(text, return_tensors="pt")
        (ids,) = peer.generate(**inputs, max_new_tokens=12, do_sample=False, use_cache=False).tolist()
        ids = inputs.input_ids[0].tolist() + (ids[:-1] if ids[-1] == tokenizer.eos_token_id else ids)
        known = tokenizer.convert_ids_to_tokens([own for own in ids if own < len(tokenizer)])
        assert list(filter(None, ours.tokens)) == known

        labels = tokenizer(text_target=response, return_tensors="pt").input_ids
        terms = [place for place, own in enumerate(labels[0, :-1]) if own != tokenizer.bos_token_id]

        def logits(inputs=inputs, labels=labels, terms=terms):
            return peer(**inputs, labels=labels).logits[0, terms]

        chosen = range(len(terms)), labels[0, terms]
        expected = logits().log_softmax(-1)[chosen].sum().item()
        assert np.log(explained.probability) == pytest.approx(expected, abs=2e-4)
        expected = np.concatenate(gradient_x_input(peer, lambda chosen=chosen: logits()[chosen].sum()))
        assert error(*explained.scores.values(), expected) < 1e-3


def check_classifier(folder, text, pair):
    params, peer = jx.load_model(folder), peer_of(folder, hf.AutoModelForSequenceClassification)
    inputs = hf.AutoTokenizer.from_pretrained(folder)(text, pair, return_tensors="pt")
    batch = jx.encode(jx.load_tokenizer(folder), text, pair)
    assert error(jx.logits(params, batch), peer(**inputs).logits.detach()) < 1e-4
    read, copied = gradient_x_input(peer, lambda: peer(**inputs).logits[0, 1])
    ours = jx.gradient_x_input(params, batch, 1, wrt="word_embedding")[0]
    assert error(ours, read + np.append(copied[1:], 0)) < 1e-3


@pytest.mark.peer
@pytest.mark.parametrize("family", [exhaustive(own) if own == "mt5" else own for own in ENCODER_DECODERS])
def test_text_probability_and_gradient(family, tmp_path):
    folder = shutil.copytree(checkpoint(family, "lm"), tmp_path / family)
    if family == "bart":
        settings = STEERING | {"decoder_start_token_id": 3, "eos_token_id": 3, "forced_eos_token_id": 3}
        (folder / "generation_config.json").write_text(json.dumps(settings))
    check_writer(folder, TEXTS, RESPONSES)
    jx.save_model(params := jx.load_model(folder), tmp_path / "saved", tokenizer := jx.load_tokenizer(folder))
    ids = {"input_ids": torch.tensor([[5, 6, 1]]), "decoder_input_ids": torch.tensor([[0, 7]])}
    assert torch.equal(peer_of(tmp_path / "saved")(**ids).logits, peer_of(folder)(**ids).logits)
    assert jx.load_model(tmp_path / "saved").config.logit_scale == params.config.logit_scale
    assert jx.load_tokenizer(tmp_path / "saved").get_vocab() == tokenizer.get_vocab()


@pytest.mark.peer
@pytest.mark.parametrize("family", ["bart", exhaustive("t5"), exhaustive("mt5")])
def test_a_classifiers_token_counts_in_both_stacks(family):
    check_classifier(checkpoint(family), TEXTS[0], RESPONSES[0])


@pytest.mark.peer
def test_attention_methods_read_all_three_kinds():
    folder = checkpoint("mt5", "lm")
    params, tokenizer, peer = jx.load_model(folder), jx.load_tokenizer(folder), peer_of(folder)
    labels = tokenizer(RESPONSES[0], return_tensors="pt").input_ids
    out = peer(**tokenizer(TEXTS[0], return_tensors="pt"), labels=labels, output_attentions=True)
    terms, size = labels.shape[1] - 1, out.encoder_attentions[0].shape[-1]
    source, response = slice(size), slice(size, None)
    blocks = [(own, source, source) for own in out.encoder_attentions]
    for own, across in zip(out.decoder_attentions, out.cross_attentions, strict=True):
        blocks += [(own, response, response), (across, response, source)]
    scalar = out.logits[0, range(terms), labels[0, :-1]].sum()
    gradients, tokens = torch.autograd.grad(scalar, [own[0] for own in blocks]), size + terms + 1
    gradsam, rollout = np.zeros(tokens), np.eye(tokens)
    for (attention, queries, keys), gradient in zip(blocks, gradients, strict=True):
        gradsam[keys] += (
            (attention * gradient.relu())[0].mean(0).sum(0).detach().numpy() / tokens / len(blocks)
        )
        step = np.eye(tokens)
        step[queries, keys] += attention[0].mean(0).detach().numpy()
        rollout = step / step.sum(-1, keepdims=True) @ rollout
    batch = jx.encode(tokenizer, TEXTS[0], responses=RESPONSES[0])
    ours = jx.attribute(params, batch, ["gradsam", "attention_rollout", "raw_attention"])
    assert error(ours["gradsam"][0], gradsam) < 1e-4
    assert error(ours["attention_rollout"][0], rollout[size:-1].mean(0)) < 1e-4
    assert error(ours["raw_attention"][0, source], blocks[-1][0][0, :, :-1].mean((0, 1)).detach()) < 1e-4


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google/flan-t5-small", exhaustive("google-t5/t5-small")])
def test_a_real_t5(name):
    check_writer(name, ["translate English to German: The house is not very old."], ["Das Haus ist schön."])


@pytest.mark.hub
@pytest.mark.exhaustive
def test_the_real_zero_shot_classifier():
    name, text, labels = "facebook/bart-large-mnli", "One day I will see the world.", ["cooking", "travel"]
    check_classifier(name, text, "This example is travel.")
    (ours,) = jx.Explainer(name, progress=False).explain(text, candidates=labels)
    theirs = hf.pipeline("zero-shot-classification", name, device="cpu")(text, labels)
    assert (ours.label, ours.probability) == (
        theirs["labels"][0],
        pytest.approx(theirs["scores"][0], abs=1e-4),
    )
