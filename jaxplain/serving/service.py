"""One model behind a queue, with each request checked against it before it waits."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from jaxplain.basics.errors import JaxplainError
from jaxplain.explainer.explainer import Explainer
from jaxplain.explainer.warming_up import requests_up_to
from jaxplain.models.targets.labels import class_index, class_names
from jaxplain.models.targets.target import ALL
from jaxplain.results.explanation import Explanation
from jaxplain.runtime.steady import SteadyEngine
from jaxplain.serving.batcher import Batcher, Unavailable, Work
from jaxplain.serving.body import Body, arguments_of
from jaxplain.serving.limits import MOST_METHOD_LISTS, MOST_WAITING, check_method
from jaxplain.tasks.generation.pipeline import USUAL_NEW_TOKENS
from jaxplain.tasks.pipeline import Pipeline

_SENTENCE_TOKENS = 64


def page_methods(pipeline: Pipeline) -> list[str]:
    """With a signed one, which alone foretells which way a removal moves the prediction."""
    return list(dict.fromkeys([pipeline.default_method, "mask_gradient"]))


class Service:
    """It takes over the `explainer`. Its `methods` are those of a request that names none, and may pass the limits."""

    def __init__(self, explainer: Explainer, methods: list[str] | None, max_tokens: int) -> None:
        explainer._built = self.pipeline = explainer._pipeline.on(SteadyEngine(explainer.params))
        explainer._progress = False
        self.explainer, self.methods, self.max_tokens = explainer, methods, max_tokens
        self.page_methods = methods or page_methods(self.pipeline)
        self.batcher, self._waiting = Batcher(), 0
        self._method_lists: set[tuple[str, ...]] = {tuple(self.page_methods)}
        self._writes = self.pipeline.config.predicts_next_token

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that a target may name."""
        labels = self.pipeline.config.labels
        return labels if ALL in self.pipeline.keywords and len(labels) > 1 else ()

    def warm_up(self) -> None:
        """Warming up runs each method, so one that takes many passes gets only short texts."""
        is_quick = all(own.takes_one_pass for own in self.explainer._bound(self.page_methods, 0).values())
        tokens = min(self.max_tokens, self.pipeline.max_length)
        self._warm_page(self.page_methods, tokens if is_quick else min(tokens, _SENTENCE_TOKENS))
        if self.methods is None and len(self.page_methods) > 1:
            self.explainer.warm_up(tokens)

    def _warm_page(self, methods: list[str], tokens: int) -> None:
        """With each kind of target that it offers, and for its predictions."""
        self.explainer.warm_up(tokens, methods)
        for request in () if self._writes else requests_up_to(self.pipeline, tokens):
            if self.classes:
                self.explainer.explain(**request, methods=methods, target=0)
                request["target"] = ALL
            self.explainer.predict(**request)

    async def prepare(self, methods: list[str]) -> None:
        """For a sentence, since all lengths would keep the user waiting for minutes."""
        with self._admitted():
            await asyncio.to_thread(self._check_methods, methods)
            await self.batcher.result(self._prepared, None, methods)

    def _prepared(self, lists: list[list[str]]) -> Sequence[list[str]]:
        for methods in () if self._writes else lists:
            self._warm_page(methods, min(self.max_tokens, self.pipeline.max_length, _SENTENCE_TOKENS))
        return lists

    async def explained(self, body: Body) -> Explanation:
        return await self._result(self._explained, body)

    async def predicted(self, body: Body) -> Explanation:
        """With the probability of each class."""
        if self.classes:
            body = body.changed(target=ALL, against=None)
        return await self._result(self._predicted, body.changed(methods=None, label=None))

    def _explained(self, bodies: list[Body]) -> Sequence[Explanation]:
        return self.explainer.explain(**arguments_of(bodies), methods=bodies[0].method_list or self.methods)

    def _predicted(self, bodies: list[Body]) -> Sequence[Explanation]:
        arguments = {
            name: own
            for name, own in arguments_of(bodies).items()
            if name not in ("seed", "labels", "label_map")
        }
        return self.explainer.predict(**arguments)

    async def _result(self, work: Work, body: Body) -> Explanation:
        with self._admitted():
            await asyncio.to_thread(self._check, body)
            record = await self.batcher.result(work, body.options(), body)
        if record.skipped is not None:
            raise JaxplainError(f"There is nothing to explain, because {record.skipped}.")
        return replace(record, row=0, id=body.id)

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        if self._waiting >= MOST_WAITING:
            raise Unavailable(
                f"{MOST_WAITING} requests are waiting, which is the limit. Send this one later."
            )
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def _check(self, body: Body) -> None:
        arguments = arguments_of([body])
        if body.label is not None and self.pipeline.task.gold == "gold":
            class_index(body.label, body.candidates or class_names(self.pipeline.config))
        corpus = self.explainer._corpus(arguments["texts"], arguments)
        (item,) = corpus
        if (tokens := corpus.pipeline.tokens_needed(item)) > self.max_tokens:
            counting = f", with its response or max_new_tokens ({USUAL_NEW_TOKENS} by default)" * self._writes
            raise JaxplainError(
                f"The request has {tokens:,} tokens{counting}, and the limit is {self.max_tokens:,}. "
                "Shorten it, or start the server with a higher --max-tokens."
            )
        if body.method_list:
            self._check_methods(body.method_list)

    def _check_methods(self, methods: list[str]) -> None:
        if tuple(methods) in self._method_lists:
            return
        for spec in methods:
            if spec not in self.page_methods:
                check_method(spec)
        self.explainer._bound(methods, 0)
        if len(self._method_lists) > MOST_METHOD_LISTS:
            raise JaxplainError(
                f"The server has compiled {MOST_METHOD_LISTS} different lists of methods, which is the limit. "
                "Ask for one of those, or start it again."
            )
        self._method_lists.add(tuple(methods))
