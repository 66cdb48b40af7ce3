"""A tokenizer's settings are followed, or refused by name."""

import json
import shutil

import pytest

import jaxplain as jx
from tests.families import checkpoint

TEXT = "the film is good and the plot is not bad"


def folder_with(tmp_path, family="bert", **settings):
    folder = shutil.copytree(checkpoint(family), tmp_path / "model")
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return folder


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_markers_and_the_mask_token_get_their_ids(family):
    tokenizer = jx.load_tokenizer(checkpoint(family))
    tokenizer.add_tokens(["[E1]"], special_tokens=True)
    text = f"[E1] a {tokenizer.mask_token} film {tokenizer.unk_token}"
    batch = jx.encode(tokenizer, text)
    assert batch["input_ids"][0].tolist() == tokenizer(text)["input_ids"]
    assert batch["special_tokens_mask"].sum() == 2


def test_the_side_and_the_length_of_a_cut(tmp_path):
    tokenizer = jx.load_tokenizer(folder_with(tmp_path, truncation_side="left", model_max_length=6))
    with pytest.warns(jx.JaxplainWarning, match="more than 6 tokens"):
        batch = jx.encode(tokenizer, TEXT)
    assert tokenizer.decode(batch["input_ids"][0]) == "[CLS] plot is not bad [SEP]"
    assert jx.encode(tokenizer, TEXT, max_length=40)["input_ids"].shape == (1, 12)


def test_token_types_are_fed_only_if_the_tokenizer_does(tmp_path):
    tokenizer = jx.load_tokenizer(folder_with(tmp_path, model_input_names=["input_ids", "attention_mask"]))
    assert not jx.encode(tokenizer, "a", "film")["token_type_ids"].any()
    tokenizer.model_input_names.append("token_type_ids")
    assert jx.encode(tokenizer, "a", "film")["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("gpt2", {"model_input_names": ["input_ids", "token_type_ids"]}, "lists token_type_ids"),
        ("bert", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "sets auto_map"),
        ("bert", {"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}, "sets fast_tokenizer_files"),
        ("roberta", {"tokenizer_class": "BertweetTokenizer"}, "BertweetTokenizer is no fast tokenizer"),
    ],
)
def test_what_cannot_be_followed_is_named(family, settings, message, tmp_path):
    with pytest.raises(jx.JaxplainError, match=message):
        jx.Explainer(folder_with(tmp_path, family, **settings))


def test_a_damaged_sentencepiece_file_is_refused(tmp_path):
    folder = folder_with(tmp_path, "xlm-roberta")
    (folder / "tokenizer.json").rename(folder / "sentencepiece.bpe.model")
    with pytest.raises(jx.JaxplainError, match="Cannot read .*its tokenizer"):
        jx.load_tokenizer(folder)
