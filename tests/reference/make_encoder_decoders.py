"""Add T5, BART and Marian to checkpoints.json, with the settings and the shapes that `transformers` gives them."""

import io
import json
import string

import sentencepiece
import transformers as hf

from tests.families import ENCODER_DECODERS, FOLDER, VOCABULARY_SIZE
from tests.reference.make_families import WORDS

_T5 = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_heads": 2, "num_layers": 2, "decoder_start_token_id": 0}
_BART = {
    "d_model": 16,
    "max_position_embeddings": 64,
    **{f"{stack}_attention_heads": 2 for stack in ("encoder", "decoder")},
    **{"encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 20},
}
SETTINGS = {
    "t5": _T5
    | {"num_decoder_layers": 1, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 12},
    "mt5": _T5 | {"num_layers": 1, "num_decoder_layers": 2},
    "bart": _BART
    | {
        "pad_token_id": 0,
        "bos_token_id": 2,
        "eos_token_id": 3,
        "decoder_start_token_id": 3,
        "forced_eos_token_id": 3,
    },
    "marian": _BART
    | {
        "scale_embedding": True,
        "activation_function": "swish",
        "pad_token_id": 2,
        "decoder_start_token_id": 2,
    },
}


def _write_marian_tokenizer(folder):
    """The two languages divide the same words differently."""
    folder.mkdir()
    pieces = ["</s>", "<unk>", "<pad>", ">>de<<"]
    for name, words, size in (("source", WORDS, 60), ("target", [own[::-1] for own in WORDS], 50)):
        written, corpus = io.BytesIO(), [" ".join(words)] * 9 + [string.ascii_lowercase + ".,:CQ"]
        options = {"vocab_size": size, "hard_vocab_limit": False, "normalization_rule_name": "identity"}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus), model_writer=written, **options
        )
        (folder / f"{name}.spm").write_bytes(written.getvalue())
        own = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
        pieces += own.id_to_piece(list(range(3, len(own))))
    (folder / "vocab.json").write_text(
        json.dumps({own: n for n, own in enumerate(dict.fromkeys(pieces))}) + "\n"
    )


def main():
    if not (FOLDER / "t5").exists():
        unigrams = [*(f"▁{word}" for word in WORDS), "▁", *string.ascii_letters, *string.punctuation]
        vocabulary = [(own, 0.0) for own in ("<pad>", "</s>", "<unk>")] + [(own, -2.0) for own in unigrams]
        hf.T5Tokenizer(vocab=vocabulary, extra_ids=2).save_pretrained(FOLDER / "t5")
        path = FOLDER / "t5" / "tokenizer.json"
        path.write_text(json.dumps(json.loads(path.read_text())) + "\n")
        _write_marian_tokenizer(FOLDER / "marian")
    checkpoints = json.loads((FOLDER / "checkpoints.json").read_text())
    kinds = {"lm": hf.AutoModelForSeq2SeqLM, "classifier": hf.AutoModelForSequenceClassification}
    for family in ENCODER_DECODERS:
        for head in list(kinds)[: 1 + (family != "marian")]:
            size = len(json.loads((FOLDER / "marian" / "vocab.json").read_text()))
            settings = SETTINGS[family] | {
                "vocab_size": size if family == "marian" else VOCABULARY_SIZE,
                "num_labels": 3,
            }
            model = kinds[head].from_config(hf.AutoConfig.for_model(family, **settings))
            weights = [*model.named_parameters(), *model.named_buffers()]
            shapes = {name: list(own.shape) for name, own in weights if own.requires_grad or "bias" in name}
            shapes |= {"lm_head.weight": [VOCABULARY_SIZE, 16]} if (family, head) == ("mt5", "lm") else {}
            stored = model.config.to_diff_dict() | {"architectures": [type(model).__name__]}
            checkpoints[f"{family}/{head}"] = {"config": stored, "shapes": shapes}
    (FOLDER / "checkpoints.json").write_text(json.dumps(checkpoints) + "\n")


if __name__ == "__main__":
    main()
