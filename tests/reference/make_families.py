"""Write `families/`: tiny tokenizers, and what PyTorch `transformers` gives for tiny random models.

Run `python -m tests.reference.make_families`, with PyTorch installed.
"""

import json
import string

import numpy as np
import torch
import transformers as hf

from tests.families import FAMILIES, FOLDER, HEADS, PAIRS, TEXTS, VOCABULARY_SIZE, draw

WORDS = "the a film is was good bad fine dull not and plot cast who what where in of it ann paris lives cue".split()  # noqa: SIM905
CLASSES = {"qa": "ForQuestionAnswering", "lm": "ForMaskedLM"}
SETTINGS = {
    "classifier": {"id2label": {0: "bad", 1: "plain", 2: "good"}},
    "multi_label": {"num_labels": 3, "problem_type": "multi_label_classification"},
    "one_logit": {"num_labels": 1},
    "regression": {"num_labels": 1, "problem_type": "regression"},
}


def tokenizers():
    letters = [*string.ascii_lowercase, *string.digits]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *string.punctuation, "很"]
    pieces = {
        piece: index for index, piece in enumerate(dict.fromkeys([*pieces, *(f"##{x}" for x in letters)]))
    }
    corpus = [" " + " ".join(WORDS)] * 4
    unigrams = [
        *(f"▁{word}" for word in WORDS),
        "▁",
        *string.ascii_letters,
        *string.digits,
        *string.punctuation,
        "é",
        "很",
    ]
    controls = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    return {
        "bert": hf.BertTokenizer(vocab=pieces),
        "distilbert": hf.DistilBertTokenizer(vocab=pieces),
        "roberta": hf.RobertaTokenizer().train_new_from_iterator(corpus, VOCABULARY_SIZE),
        "gpt2": hf.GPT2Tokenizer().train_new_from_iterator(corpus, VOCABULARY_SIZE),
        "xlm-roberta": hf.XLMRobertaTokenizer(
            vocab=[*controls, *((piece, -2.0) for piece in unigrams), ("<mask>", 0.0)]
        ),
    }


def configured(family, head, tokenizer):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": VOCABULARY_SIZE,
    }
    own = {"distilbert": {"hidden_dim": 24}, "gpt2": {"n_inner": 24}}.get(family, {"intermediate_size": 24})
    own["max_position_embeddings"] = 64 + (tokenizer.pad_token_id + 1 if "roberta" in family else 0)
    own |= {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")}
    return hf.AutoConfig.for_model(family, **sizes, **own, **SETTINGS.get(head, {}))


def main():
    checkpoints, outputs = {}, {}
    for family, tokenizer in tokenizers().items():
        assert family in FAMILIES and len(tokenizer) <= VOCABULARY_SIZE
        tokenizer.save_pretrained(FOLDER / family)
        path = FOLDER / family / "tokenizer.json"
        path.write_text(json.dumps(json.loads(path.read_text())) + "\n")
        for head in HEADS:
            kind = (
                "ForCausalLM"
                if (family, head) == ("gpt2", "lm")
                else CLASSES.get(head, "ForSequenceClassification")
            )
            model = getattr(hf, f"AutoModel{kind}").from_config(
                configured(family, head, tokenizer), attn_implementation="eager"
            )
            shapes = {name: list(weight.shape) for name, weight in model.named_parameters()}
            model.load_state_dict(
                {name: torch.tensor(draw(name, shape)) for name, shape in shapes.items()}, strict=False
            )
            config = model.config.to_diff_dict() | {"architectures": [type(model).__name__]}
            checkpoints[f"{family}/{head}"] = {"config": config, "shapes": shapes}
            for row, (text, pair) in enumerate(zip(TEXTS, PAIRS, strict=True)):
                inputs = tokenizer(text, pair, return_tensors="pt")
                with torch.no_grad():
                    out = model.double().eval()(**inputs, output_attentions=True, output_hidden_states=True)
                found = {
                    "input_ids": inputs["input_ids"][0],
                    "logits": (
                        torch.stack([out.start_logits, out.end_logits], -1) if head == "qa" else out.logits
                    )[0],
                    "attentions": torch.cat(out.attentions),
                    "hidden_states": torch.cat(out.hidden_states),
                }
                outputs |= {
                    f"{family}/{head}/{row}/{name}": value.float().numpy() for name, value in found.items()
                }
    (FOLDER / "checkpoints.json").write_text(json.dumps(checkpoints) + "\n")
    np.savez_compressed(FOLDER / "outputs.npz", **outputs)


if __name__ == "__main__":
    main()
