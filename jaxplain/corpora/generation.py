"""The pipeline for a model that writes: a prompt, then a response, then its statements."""

from collections.abc import Sequence
from dataclasses import replace

from jaxplain.corpora.parts import PartsPipeline
from jaxplain.corpora.pipeline import Long, Usable
from jaxplain.devices.engine import Engine
from jaxplain.errors import JaxplainError
from jaxplain.passes.generating import generate
from jaxplain.records import Item
from jaxplain.text.encoding import Encoded, Tokenizer, length
from jaxplain.text.prompts import PromptEncoder

USUAL_NEW_TOKENS = 256


class GenerationPipeline(PartsPipeline):
    """Nothing is ever cut. A text that does not fit is skipped, with the reason."""

    encoder: PromptEncoder
    cpu_chunk = 16

    def __init__(self, engine: Engine, tokenizer: Tokenizer, max_length: int, long: Long) -> None:
        if long == "window":
            raise JaxplainError(
                "A response depends on its whole prompt, so it has no windows. Leave out long."
            )
        super().__init__(engine, PromptEncoder(tokenizer), max_length, long)
        own = () if tokenizer.eos_token_id is None else (tokenizer.eos_token_id,)
        self._stop_ids = self.config.stop_ids or own

    def prepared(self, items: Sequence[Item]) -> Sequence[Item]:
        return items

    def _tokenised(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        prompts, skipped = [], {}
        too_long = f"it has more than {self.max_length:,} tokens with its response. Shorten its context"
        for item in items:
            prompt = self.encoder.prompt(item)
            if not (item.text.strip() and 0 in prompt.tokens["sequence_ids"]):
                skipped[item.row] = "the text is empty"
            elif length(prompt.tokens) >= self.max_length:
                skipped[item.row] = too_long
            else:
                prompts.append((item, prompt))
        usable, prompts = [], self._fitting(prompts)
        for (item, _), text in zip(prompts, self._answered(prompts), strict=True):
            if not (text.response or "").strip():
                skipped[item.row] = "the response is empty"
            elif length(text.tokens) > self.max_length:
                skipped[item.row] = too_long
            else:
                usable.append((item, text))
        return self._fitting(usable), skipped

    def _answered(self, prompts: Usable) -> list[Encoded]:
        open_ids, rooms = {}, {}
        for item, prompt in prompts:
            if item.response is None:
                open_ids[item.row] = prompt.tokens["input_ids"]
                rooms[item.row] = min(
                    item.max_new_tokens or USUAL_NEW_TOKENS, self.max_length - length(prompt.tokens)
                )
        written = generate(self.engine, list(open_ids.values()), list(rooms.values()), self._stop_ids)
        generated, texts = dict(zip(open_ids, written, strict=True)), []
        for item, prompt in prompts:
            text = self.encoder.answered(
                prompt, generated[item.row] if item.response is None else item.response
            )
            if item.response is None and len(generated[item.row]) == rooms[item.row]:
                text = replace(text, notes=(self._unfinished_note(text),))
            texts.append(text)
        return texts

    def _unfinished_note(self, text: Encoded) -> str:
        if length(text.tokens) == self.max_length:
            return f"A response stops at the limit of {self.max_length:,} tokens in all. Shorten its context."
        return "A response stops before the model has ended it. Raise --max-new-tokens (max_new_tokens) for more."
