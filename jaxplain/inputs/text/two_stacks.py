"""An encoder-decoder's tokens: the prompt with its frame, then the decoder's start, then the response."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, takewhile
from types import SimpleNamespace
from typing import Any

import numpy as np
import tokenizers
from jaxtyping import Float

from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import Tokenizer
from jaxplain.inputs.text.prompts import PromptEncoder, followed_by
from jaxplain.inputs.text.tokens import Encoded, length

_MOST_WORD_SOURCES = 64


class TwoStackEncoder(PromptEncoder):
    def __init__(self, tokenizer: Tokenizer, start: int) -> None:
        super().__init__(tokenizer)
        frame = self._frames[1]
        self._start, self._begin = start, [index for _, index, _ in takewhile(lambda own: own[0] < 0, frame)]
        self._end = [index for _, index, _ in frame[len(self._begin) + 1 :]]

    def prompt(self, item: Item) -> Encoded:
        """A given response has the tokens of a label in training, but for the one that ends it."""
        text = followed_by(super().prompt(replace(item, response=None)), self._end)
        tokens = text.tokens | {"decoder_mask": 0 * text.tokens["input_ids"]}
        text = followed_by(replace(text, tokens=tokens, prompt=""), [self._start])
        if item.response is None:
            return text
        ids, offsets = self.bare(item.response)
        return self._continued(followed_by(text, self._begin), self._checked(ids), item.response, offsets)

    def answered(
        self, prompt: Encoded, ids: Sequence[int], log_probabilities: Float[np.ndarray, " n"]
    ) -> Encoded:
        """A token that only begins the response is no part of it."""
        lead = len(self._begin) * (list(ids[: len(self._begin)]) == self._begin)
        return super().answered(followed_by(prompt, ids[:lead]), ids[lead:], log_probabilities[lead:])

    def longest_side(self, text: Encoded) -> int:
        written = int(text.tokens["decoder_mask"].sum())
        return max(length(text.tokens) - written, written)

    def _usual_division(self, text: Encoded) -> str:
        return "sentence" if len(text.word_spans) > _MOST_WORD_SOURCES else super()._usual_division(text)


class _MarianEncoder(TwoStackEncoder):
    """Its tokenizer gives no offsets, but the SentencePiece model of each language does."""

    def __init__(self, tokenizer: Tokenizer, start: int) -> None:
        from transformers import PreTrainedTokenizerFast

        backend = tokenizers.Tokenizer(
            tokenizers.models.WordLevel(tokenizer.get_vocab(), tokenizer.unk_token)
        )
        backend.pre_tokenizer, backend.decoder = (
            tokenizers.pre_tokenizers.Metaspace(),
            tokenizers.decoders.Metaspace(),
        )
        end = tokenizer.eos_token, tokenizer.eos_token_id
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            f"$A {end[0]}", special_tokens=[end]
        )
        self._pieces_of, self._vocabulary = (
            (tokenizer.spm_source, tokenizer.spm_target),
            tokenizer.get_vocab(),
        )
        self._for_spelling = PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map)
        super().__init__(self._for_spelling, start)

    def _found(self, text: str, is_response: bool = False) -> Any:
        language = "".join(re.findall(r"\A>>.*?<<", text, re.DOTALL))
        found = self._pieces_of[is_response].encode(text[len(language) :], out_type="offset_mapping")
        pieces, shift = [language] * bool(language) + found["pieces"], len(language)
        return SimpleNamespace(
            ids=[self._vocabulary.get(own, self._for_spelling.unk_token_id) for own in pieces],
            offsets=[(0, shift)] * bool(language) + [(a + shift, b + shift) for a, b in found["offsets"]],
            word_ids=list(accumulate(own.startswith("▁") + 0 for own in pieces)),
        )


def two_stack_encoder(tokenizer: Tokenizer, start: int) -> TwoStackEncoder:
    return (_MarianEncoder if hasattr(tokenizer, "spm_source") else TwoStackEncoder)(tokenizer, start)
