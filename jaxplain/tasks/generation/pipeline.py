"""The pipeline for a model that writes: a prompt, then a response, then its statements."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import RESPONSE, Item
from jaxplain.inputs.text.encoding import Tokenizer
from jaxplain.inputs.text.prompts import UNANSWERED_CALL, PromptEncoder, ends_in_a_call
from jaxplain.inputs.text.tokens import Encoded, EncodedTexts, length
from jaxplain.inputs.text.words import UNSPACED
from jaxplain.methods.scoring.dispatch import NOT_FINITE_NOTE
from jaxplain.models.targets.target import At, Contrast, Outputs, class_count
from jaxplain.models.targets.task import Prediction, check_range
from jaxplain.results.columns import Columns
from jaxplain.results.explanation import Output
from jaxplain.runtime.logit_cache import LogitCache
from jaxplain.tasks.form import PASSAGE, Form
from jaxplain.tasks.generation.citations import LEAST_SUPPORT, citations, support
from jaxplain.tasks.generation.decoding import Written, generate
from jaxplain.tasks.generation.likelihoods import with_all_sources, without_sources
from jaxplain.tasks.generation.statements import statements
from jaxplain.tasks.generation.task import FUNCTION_WITH_RESPONSE
from jaxplain.tasks.parts import Part, PartsPipeline, one_term
from jaxplain.tasks.pipeline import Asked, Pipeline, Usable
from jaxplain.tasks.recording import score_columns

USUAL_NEW_TOKENS = 256
# A text's last character and the next word's first, where a writer puts a space between them.
_SPACED = re.compile(rf"(?!\d\d)[^\s(\[{{“‘$/{UNSPACED}。，：][^.,;:!?)\]}}”’{UNSPACED}]")


class GenerationPipeline(PartsPipeline):
    """Nothing is ever cut. A text that does not fit is skipped, with the reason."""

    encoder: PromptEncoder
    takes = Pipeline.takes | {
        "response",
        "statements",
        "template",
        "max_new_tokens",
        "chat_options",
        "rendered",
        "documents",
        "tools",
        "cite_roles",
        "id",
    }
    default_method = earlier_method = "mask_gradient"
    no_windows = "A response depends on its whole prompt"
    cpu_chunk = 16

    def _encoder_for(self, tokenizer: Tokenizer) -> PromptEncoder:
        return PromptEncoder(tokenizer)

    def form(self) -> Form:
        documents = [{"id": "report", "text": PASSAGE}, {"id": "weather", "text": "It rained all week."}]
        example = {"text": "Who signed the report?", "documents": documents, "max_new_tokens": 48}
        return Form(example, "Question", "Context", "Words of the response")

    def usual_method(self, has_pairs: bool, of_function: bool) -> str:
        """A bare prompt's first word is the model's attention sink, and its last the query. No mask removes those.

        But deleting is judged by a word's probability, and by no function.
        """
        is_bare = not (self.encoder.has_chat_template or has_pairs)
        return "leave_one_out" if is_bare and not of_function else self.default_method

    def read_index(self, written: Any) -> Any:
        words = (written.a, written.b) if isinstance(written, Contrast) else (written,)
        if not (isinstance(written, At) or all(isinstance(word, str) and word.strip() for word in words)):
            raise JaxplainError(
                f"The target {written!r} is no part of a response. Give some of its words, "
                "contrast('word', 'other'), or at(positions)."
            )
        return super().read_index(written)

    def parts(self, item: Item, text: Encoded, logits: Any) -> list[Part] | str:
        if isinstance(item.target, At):
            return [self._chosen(item, text, own) for own in self.chosen_tokens(item, length(text.tokens))]
        return statements(item, text, self.encoder)

    def _chosen(self, item: Item, text: Encoded, chosen: At) -> Part:
        position = chosen.positions
        if text.tokens["sequence_ids"][position] != RESPONSE:
            raise JaxplainError(
                f"Token {position} of text {item.row} is not in the response. Choose one that is."
            )
        token = text.tokens["input_ids"][position] if chosen.classes is None else chosen.classes
        for own in (token, chosen.against or 0):
            if isinstance(own, str):
                raise JaxplainError(
                    f"at() takes token ids, not {own!r}. For words, use contrast('word', 'other')."
                )
            check_range(np.array([own]), class_count(self.config))
        span = tuple(text.offsets[position].tolist())
        output = Output(text=(text.response or "")[slice(*span)], span=span)
        return Part(output, one_term(position - 1, token, chosen.against))

    def _predicted(self, outputs: list[Output], found: Prediction) -> float:
        super()._predicted(outputs, found)
        return float(np.exp(found.logits.sum()))

    def _log_probabilities(
        self, texts: EncodedTexts, outputs: list[Outputs], cache: LogitCache
    ) -> list[Float[np.ndarray, " K"]]:
        return [own.sum(-1) for own in cache.answer_all(list(map(with_all_sources, texts, outputs)))]

    def _explained(self, usable: Usable, asked: Asked) -> list[Columns]:
        """Where there is a context to cite, each statement also gets its support and its citations."""
        citing = [(item, text) for item, text in usable if asked.methods and text.documents is not None]
        outputs, cache = self.outputs([item.target for item, _ in citing]), self.new_cache()
        # Asked for together, the two prompts of a text share their beginning.
        found = cache.answer_all(
            [
                ask(text, own)
                for (_, text), own in zip(citing, outputs, strict=True)
                for ask in (with_all_sources, without_sources)
            ]
        )
        chunk = super()._explained(usable, asked._replace(cache=cache))
        for (item, text), intact, bare in zip(citing, found[::2], found[1::2], strict=True):
            for (output, _), *values in zip(item.target, intact, bare, strict=True):
                output.support = support(*values)
                if output.support >= LEAST_SUPPORT:
                    output.citations = citations(item, text, output.source_scores[next(iter(asked.methods))])
        return chunk

    def _with_notes(self, usable: Usable, notes: list[list[str]], columns: Columns) -> list[Columns]:
        """Where a search has found no document, it is no fault of a method that its scores are 0."""
        for own, text in zip(notes, usable.texts, strict=True):
            own[:] = own if text.source_spans else [note for note in own if note == NOT_FINITE_NOTE]
        return super()._with_notes(usable, notes, columns)

    def check(self, item: Item) -> None:
        self.prompts([item])

    def tokens_needed(self, item: Item) -> int:
        to_write = (item.max_new_tokens or USUAL_NEW_TOKENS) if item.response is None else 0
        return length(self.encoder.prompt(item).tokens) + to_write

    def prepared(self, items: Sequence[Item]) -> Sequence[Item]:
        return items

    def explain(self, items: Sequence[Item], asked: Asked) -> list[Columns]:
        """A function is of the next token's logits, so nothing is written for it."""
        if asked.function is None:
            return super().explain(items, asked)
        if any(item.response is not None for item in items):
            raise JaxplainError(FUNCTION_WITH_RESPONSE)
        prompts, skipped = self.prompts(items)
        chunk = self._left_out(items, skipped)
        if prompts:
            scored = Pipeline.scores(self, prompts.texts, asked, asked.function)
            chunk += self._recorded(prompts, scored, score_columns(prompts.texts, scored.scores))
        return chunk

    def prompts(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        prompts, skipped = [], {}
        too_long = f"it has more than {self.max_length:,} tokens with its response"
        too_long += f"{self.config.limit_reason}. Shorten its context"
        for item in map(self._with_contrasted_word, items):
            if item.fault or ends_in_a_call(item):
                skipped[item.row] = item.fault or UNANSWERED_CALL
                continue
            given = item.text, item.pair, item.template, item.response
            if sum(len(own or "") for own in given) > self.max_length * self.encoder.longest_token:
                skipped[item.row] = too_long  # without the wait for the tokenizer
                continue
            prompt = self.encoder.prompt(item)
            if not (item.text.strip() and 0 in prompt.tokens["sequence_ids"]):
                skipped[item.row] = "the text is empty"
            elif self.encoder.longest_side(prompt) > self.max_length or (
                item.response is None and self._room(item, prompt) < 1
            ):
                skipped[item.row] = too_long
            else:
                prompts.append((item, prompt))
        return self._fitting(Usable.of(prompts)), skipped

    def _tokenised(self, items: Sequence[Item]) -> tuple[Usable, dict[int, str]]:
        usable, (prompts, skipped) = [], self.prompts(items)
        for (item, _), text in zip(prompts, self._answered(prompts), strict=True):
            if (text.response or "").strip() and RESPONSE in text.tokens["sequence_ids"]:
                usable.append((item, text))
            else:
                skipped[item.row] = "the response is empty"
        return self._fitting(Usable.of(usable)), skipped

    def _with_contrasted_word(self, item: Item) -> Item:
        """Without a response a contrast is of the next word, whichever the model would write."""
        if item.response is not None or not isinstance(item.target, Contrast) or ends_in_a_call(item):
            return item
        word = item.target.a.strip()
        if self.config.layout.encoder_decoder or (self.encoder.has_chat_template and not item.rendered):
            return replace(item, response=word)
        prompt = self.encoder.prompt(item).prompt
        is_spaced = _SPACED.fullmatch(prompt[-1:] + word[0]) and not (item.rendered and prompt[-1:] == ">")
        return replace(item, response=" " * bool(is_spaced) + word)

    def _answered(self, prompts: Usable) -> list[Encoded]:
        texts = list(prompts.encoded)
        rooms = {number: self._room(*own) for number, own in enumerate(prompts) if own[0].response is None}
        written = self._generated([texts[number] for number in rooms], list(rooms.values()))
        for (number, room), (ids, log_probabilities) in zip(rooms.items(), written, strict=True):
            text = self.encoder.answered(texts[number], ids, log_probabilities)
            is_cut = len(ids) + bool(self.config.decoding.forced_eos_token_id) >= room
            texts[number] = (
                replace(text, notes=(*text.notes, self._unfinished_note(text))) if is_cut else text
            )
        return texts

    def _room(self, item: Item, text: Encoded) -> int:
        return min(item.max_new_tokens or USUAL_NEW_TOKENS, self.max_length - length(text.tokens))

    def _generated(self, texts: Sequence[Encoded], rooms: Sequence[int]) -> list[Written]:
        return generate(self.engine, [own.tokens["input_ids"] for own in texts], rooms, self.config.stop_ids)

    def _unfinished_note(self, text: Encoded) -> str:
        if self.encoder.longest_side(text) == self.max_length:
            return f"A response stops at the limit of {self.max_length:,} tokens in all. Shorten its context."
        return "A response stops before the model has ended it. Raise --max-new-tokens (max_new_tokens) for more."
