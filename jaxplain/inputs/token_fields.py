"""What a batch may say of each token. `Row` has a field of each name."""

from typing import NamedTuple


class TokenField(NamedTuple):
    kind: type  # int or bool
    padding: int
    is_model_input: bool  # a text's logits or its windows depend on it


TOKEN_FIELDS = {
    "input_ids": TokenField(int, 0, is_model_input=True),
    "token_type_ids": TokenField(int, 0, is_model_input=True),
    "key_mask": TokenField(bool, 0, is_model_input=True),
    "sequence_ids": TokenField(int, -1, is_model_input=True),
    "side_ids": TokenField(int, 0, is_model_input=True),
    "pooling_mask": TokenField(bool, 0, is_model_input=True),
    "decoder_mask": TokenField(bool, 0, is_model_input=True),
    "special_tokens_mask": TokenField(bool, 1, is_model_input=False),
    "word_ids": TokenField(int, -1, is_model_input=False),
    "source_ids": TokenField(int, -1, is_model_input=False),
}
MODEL_INPUTS = tuple(name for name, own in TOKEN_FIELDS.items() if own.is_model_input)
MASKS = tuple(name for name, own in TOKEN_FIELDS.items() if own.kind is bool)
PADDING = {name: own.padding for name, own in TOKEN_FIELDS.items()}
