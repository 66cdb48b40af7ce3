"""Words are slices of the user's text, on WordPiece, byte-level BPE and SentencePiece."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import Metaspace

import jaxplain as jx
from jaxplain.inputs.text.encoding import encoder_for
from jaxplain.results.views.heat import cut_into_pieces
from tests.families import checkpoint, explainer, model, tokenizer

KINDS = ["bert", "roberta", "xlm-roberta", "gpt2"]
AWKWARD = [
    "很好 😀 café",
    "OAuth2  isn't fine",
    "סרט טוב مرحبا",
    "\U000e0fff☃ a",
    "cafe\u0301 👍🏽",
    " a\tfilm\r\n",
]


@pytest.mark.parametrize("family", KINDS)
def test_words_are_slices_and_their_scores_add_up(family):
    for text, result in zip(AWKWARD, explainer(family).explain(AWKWARD, "attcat"), strict=True):
        assert result.words == [text[start:end] for start, end in result.word_offsets]
        assert "".join(result.words).replace("\U000e0fff", "") == "".join(text.split()).replace(
            "\U000e0fff", ""
        )
        ids, scores = np.array(result.word_ids), result.scores["attcat"]
        assert ((ids < 0) == (np.array(result.sequence_ids) < 0)).all()
        assert result.word_scores["attcat"] == pytest.approx(
            np.bincount(ids[ids >= 0], scores[ids >= 0]), abs=1e-5
        )


@pytest.mark.parametrize("family", KINDS)
def test_a_stop_is_no_part_of_the_word_before_it(family):
    text = "a film, not good."
    (encoded,) = encoder_for(tokenizer(family))([text], [None])
    assert [text[start:end] for start, end in encoded.word_spans] == ["a", "film", ",", "not", "good", "."]


@pytest.mark.parametrize("family", KINDS)
@given(st.text(st.characters(codec="utf-8"), max_size=30))
def test_words_are_in_order_and_never_overlap(family, text):
    (encoded,) = encoder_for(tokenizer(family))([text], [None])
    edges = [edge for span in encoded.word_spans for edge in span]
    assert edges == sorted(edges) and all(0 <= edge <= len(text) for edge in edges)
    assert sorted(set(encoded.tokens["word_ids"]) - {-1}) == list(range(len(encoded.word_spans)))


@pytest.mark.parametrize("family", KINDS)
def test_a_literal_special_token_is_text(family):
    own = tokenizer(family)
    batch = jx.encode(own, "a " + " ".join(own.all_special_tokens[:3]))
    inner = batch["input_ids"][batch["special_tokens_mask"] == 0]
    assert len(inner) > 3 and not set(inner) & (
        set(own.all_special_ids) - {own.unk_token_id} | {own.eos_token_id}
    )


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.parametrize("max_length", [12, 13, 16])
def test_pairs_are_cut_as_transformers_cuts_them(family, max_length):
    texts, pairs = (
        ["a film is good and the plot is not bad at all", "a"],
        ["the cast was dull and not fine", "good " * 20],
    )
    with pytest.warns(jx.JaxplainWarning, match="2 of 2 texts"):
        ours = jx.encode(tokenizer(family), texts, pairs, max_length)
    assert (
        ours["input_ids"].tolist()
        == tokenizer(family)(texts, pairs, truncation=True, max_length=max_length)["input_ids"]
    )
    assert (
        ours["word_ids"][0, ours["sequence_ids"][0] == 1].min()
        > ours["word_ids"][0, ours["sequence_ids"][0] == 0].max()
    )


@pytest.mark.parametrize("family", KINDS)
def test_contractions_and_numbers_are_words_as_a_reader_sees_them(family):
    text = "it 's fine but isn't and does n't cost 3.50 or 1,000 we’ve"
    (encoded,) = encoder_for(tokenizer(family))([text], [None])
    assert [text[start:end] for start, end in encoded.word_spans] == text.split()


def test_words_end_at_white_space_where_the_tokenizer_has_no_words():
    own, text = jx.load_tokenizer(checkpoint("xlm-roberta")), "the film  is\ngood 很好"
    own.backend_tokenizer.pre_tokenizer = Metaspace(split=False)
    (encoded,) = encoder_for(own)([text], [None])
    assert [text[start:end] for start, end in encoded.word_spans][:4] == text.split()[:4]


@pytest.mark.filterwarnings("ignore:A text past")
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_cut_text_keeps_every_word_and_the_cut_ones_are_unread(side, tmp_path):
    own, words = jx.load_tokenizer(checkpoint()), "the film is good and the plot is bad".split()  # noqa: SIM905
    own.truncation_side = side
    results = jx.Explainer(model(), own, max_length=8).explain([" ".join(words)], "attcat", pairs=["a plot"])
    results.save(tmp_path / "cut.jsonl")
    (result,) = jx.load_results(tmp_path / "cut.jsonl")
    expected = own(" ".join(words), "a plot", truncation=True, max_length=8)["input_ids"]
    assert result.tokens == own.convert_ids_to_tokens(expected) and result.words == [*words, "a", "plot"]
    assert result.word_sequence_ids == [0] * 9 + [1] * 2
    read = sorted(set(result.word_ids) - {-1})
    assert (0 in read, 8 in read) == (side == "right", side == "left")
    assert np.flatnonzero(result.word_scores["attcat"]).tolist() == read
    unread = [
        piece.members[0] for piece in cut_into_pieces(result, "word")[0] if piece.unread and piece.members
    ]
    assert unread == sorted(set(range(9)) - set(read))
    assert {row.word for row in results.top_words()} <= {result.words[number] for number in read}
