"""Texts in; explanations and evaluations out."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any, Unpack, get_args

import jax
import numpy as np
from jaxtyping import Float

from jaxplain.basics.atomic import check_writable
from jaxplain.basics.errors import JaxplainError, check_choice, check_count, warn
from jaxplain.basics.limits import LARGEST_COUNT, LARGEST_SEED, MOST_ROWS_A_CHUNK, MOST_TOKENS
from jaxplain.basics.places import as_place
from jaxplain.basics.platforms import platform
from jaxplain.explainer.earlier_runs import ResumableRun
from jaxplain.explainer.evaluator import Evaluator
from jaxplain.explainer.patching import effects_of
from jaxplain.explainer.reporting import build_report, described_run
from jaxplain.explainer.request import Evaluate, Explain, FitAt2, Predict, Prompts, taking_request
from jaxplain.explainer.warming_up import requests_up_to
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.encoding import Tokenizer
from jaxplain.methods.head_masks.weights import save_head_weights
from jaxplain.methods.patching.effects import Estimate
from jaxplain.methods.patching.patched import Parts
from jaxplain.methods.scoring.binding import BoundMethod, MethodSpecs, read_methods
from jaxplain.methods.scoring.meaning import notes_on, objectives_of, signed_methods
from jaxplain.metrics.registry import MetricSpecs
from jaxplain.models.checkpoints.choosing_head import warn_if_untrained
from jaxplain.models.checkpoints.loading import find_lm_head, load_model
from jaxplain.models.checkpoints.tokenizer import (
    check_feeds,
    quick_tokenizer,
    special_ids_of,
    whole_tokenizer,
)
from jaxplain.models.config import Precision, WeightType
from jaxplain.models.heads import LMHead
from jaxplain.models.running import check_model
from jaxplain.models.transformer import Transformer
from jaxplain.results.circuits import Effects
from jaxplain.results.columns import Chunk, InChunks
from jaxplain.results.explanation import Explanation
from jaxplain.results.explanations import Explanations
from jaxplain.results.report import Report
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.jobs.fingerprint import describe_config
from jaxplain.runtime.jobs.hosts import Hosts
from jaxplain.runtime.jobs.job import Job
from jaxplain.runtime.processor import warn_if_emulated
from jaxplain.tasks.classification.zero_shot import ZeroShotPipeline
from jaxplain.tasks.corpus import Corpus
from jaxplain.tasks.parts import PartsPipeline
from jaxplain.tasks.pipeline import Asked, Long, Pipeline
from jaxplain.tasks.table import pipeline_of
from jaxplain.training.at2 import Ablations, ablations, fit_head_weights


class Explainer:
    """A model and its tokenizer, from a name or a folder, or given as `Explainer(params, tokenizer)`.

    A text past `max_length` (by default the tokenizer's limit) is read through overlapping windows by a tagger
    or a reader, and otherwise cut; `long` chooses. `batch_tokens` bounds a batch on each device, `save_memory`
    trades time for memory, and `chunk_size` is how many texts a host reads and saves at a time.
    With `distributed`, every host of a
    `jax.distributed` run makes the same call, works on its own rows, and gets the whole result.
    The checkpoint decides what is predicted, unless `task` does.
    """

    def __init__(
        self,
        model: str | Path | Transformer,
        tokenizer: Tokenizer | None = None,
        *,
        dtype: Precision | None = None,
        revision: str | None = None,
        max_length: int | None = None,
        long: Long | None = None,
        batch_tokens: int | None = None,
        save_memory: bool = False,
        chunk_size: int | None = None,
        progress: bool = True,
        distributed: bool = False,
        weight_dtype: WeightType | None = None,
        task: str | None = None,
    ) -> None:
        check_choice("value of long", long or "cut", get_args(Long))
        for name, count, most in (
            ("max_length", max_length, LARGEST_COUNT),
            ("batch_tokens", batch_tokens, MOST_TOKENS),
            ("chunk_size", chunk_size, MOST_ROWS_A_CHUNK),
        ):
            check_count(name, 1 if count is None else count, most=most)
        if isinstance(model, str | Path):
            model = load_model(
                model, dtype or "float32", revision=revision, weight_dtype=weight_dtype, task=task
            )
        elif task:
            raise JaxplainError("The model is already loaded. Pass task to load_model.")
        elif weight_dtype:
            raise JaxplainError("The model is already loaded. Pass weight_dtype to load_model.")
        check_model(model)
        config = model.config
        check_choice("dtype", dtype or config.dtype, get_args(Precision))
        if dtype and (dtype == "float64") != (config.dtype == "float64"):
            raise JaxplainError(f"The model is in {config.dtype}. For {dtype}, pass it to load_model.")
        if max_length and max_length > config.max_length:
            raise JaxplainError(
                f"The model takes {config.max_length} tokens at a time{config.limit_reason}. Lower max_length."
            )
        if config.is_wrapped and (tokenizer is None or (dtype or config.dtype) != config.dtype):
            raise JaxplainError(
                "A wrapped model has its own precision and tokenizer. Call Explainer(params, tokenizer)."
            )
        if tokenizer is None:
            tokenizer = quick_tokenizer(config, revision or config.revision)
        warn_if_untrained(model)
        self._tokenizer = tokenizer
        check_feeds(tokenizer, config)
        self._params = model.configured(
            dtype=dtype or config.dtype,
            special_ids=special_ids_of(tokenizer, config),
            save_memory=bool(save_memory) or config.save_memory,
        )
        warn_if_emulated(self.params)
        self._batch_tokens = batch_tokens
        self._built = pipeline_of(config)(Engine(self.params, batch_tokens), tokenizer, max_length, long)
        self._built_from = jax.tree.leaves(self.params)
        self._hosts, self._chunk_size, self._progress = Hosts(distributed), chunk_size, progress
        self._revision, self._max_length, self._long = revision, max_length, long

    @property
    def params(self) -> Transformer:
        """The model. It may be changed in place, or replaced by one that differs only in its weights."""
        return self._params

    @params.setter
    def params(self, model: Transformer) -> None:
        check_model(model)
        own = self._params.config
        model = model.configured(dtype=own.dtype, special_ids=own.special_ids, save_memory=own.save_memory)
        if describe_config(model.config) != describe_config(own):
            raise JaxplainError(
                f"{model.config.name} differs from {own.name} in more than weights. Make a new Explainer."
            )
        self._params = model

    @property
    def _pipeline(self) -> Pipeline:
        """On the weights as they are now. An array never changes, so a changed weight is another array."""
        weights = jax.tree.leaves(self.params)
        if list(map(id, weights)) != list(map(id, self._built_from)):
            self._built = self._built.on(Engine(self.params, self._batch_tokens))
            self._built_from = weights
            vars(self).pop("_lm_head", None)
        return self._built

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The `transformers` tokenizer."""
        return whole_tokenizer(self._tokenizer, self.params.config)

    @taking_request
    def explain(
        self, texts: Prompts, methods: MethodSpecs | None = None, **request: Unpack[Explain]
    ) -> Explanations:
        """One explanation a text, in order.

        `target` is a class, by index or name; one for each text; "gold"; "all"; or a function of the logits. Gold
        `labels` or `answers` are recorded. Finished chunks are saved in the folder `checkpoint`, and the same call
        goes on from them, with or without `resume`. Another call is refused unless it may `overwrite` them.
        `sources` is "word", "sentence", "paragraph", or for each text its spans, in the pair if there is one.

        A model that writes reads a text and its pair through `template`. It explains the `responses`, or its own
        greedy ones of up to `max_new_tokens`, in `statements` that are divided as sources are, or by "token".
        `chat_options` go to the chat template. With `rendered`, each text has been through it already.
        `documents` is a list of strings, or of dicts with `text` and perhaps `id` and `title`. Statements cite those,
        tool results, and the messages of `cite_roles`. `tools` go to the chat template, and `ids` to the results.

        An NLI model chooses among `candidates`, each of which fills the {} of `template` to make a hypothesis.

        With `per_host`, each host of a distributed run gets only its own rows, and needs its own `checkpoint`.
        """
        return Explanations(self._in_chunks(texts, methods, request))

    @taking_request
    def iter_explain(
        self, texts: Prompts, methods: MethodSpecs | None = None, **request: Unpack[Explain]
    ) -> Iterator[Explanation]:
        """As `explain`, a chunk at a time, in memory that does not grow with the corpus."""
        return iter(self._in_chunks(texts, methods, request))

    @taking_request
    def predict(self, texts: Prompts, **request: Unpack[Predict]) -> Explanations:
        """The results of `explain` without the scores, at the cost of a forward pass."""
        corpus = self._corpus(texts, request)
        job = self._job(corpus, request, {}, "explain")
        return Explanations(InChunks(_chunks(corpus, {}, job)))

    def warm_up(self, max_tokens: int | None = None, methods: MethodSpecs | None = None) -> None:
        """Compile what `explain` needs for one text at a time, of up to `max_tokens` with its response."""
        max_tokens = min(2048, self._pipeline.max_length) if max_tokens is None else max_tokens
        check_count("max_tokens", max_tokens, most=MOST_TOKENS)
        for request in requests_up_to(self._pipeline, max_tokens):
            corpus = self._corpus(request["texts"], request)
            bound = self._bound(corpus.usual_method if methods is None else methods, 0)
            corpus.pipeline.explain(list(corpus), Asked({} if "max_new_tokens" in request else bound))

    def _in_chunks(self, texts: Prompts, methods: MethodSpecs | None, request: Mapping[str, Any]) -> InChunks:
        corpus = self._corpus(texts, request)
        bound = self._bound(corpus.usual_method if methods is None else methods, request["seed"])
        job = self._job(corpus, request, bound, "explain", methods)
        return InChunks(_chunks(corpus, bound, job))

    @taking_request
    def evaluate(
        self,
        texts: Prompts,
        methods: MethodSpecs | None = None,
        metrics: MetricSpecs | None = None,
        **request: Unpack[Evaluate],
    ) -> Report:
        """Methods against metrics, with the `random` floor, intervals, and a test of each metric's leader.

        The default metric is `aopc` for a classifier, and else `top_k_drop`, with `precision_at_k` for gold answers.
        `answers` and `rationales` hold, for each text, (start, end) character spans: in the pair and in the
        text. `scores` brings attributions made elsewhere, as `{name: one array a text}`, one score a token.
        With `compare_to`, every other method also gets a paired test against that one.
        """
        if request["candidates"] is not None and request["labels"] is not None:
            raise JaxplainError(
                "With candidates, metrics judge one hypothesis and take no gold labels. Leave them out."
            )
        corpus = self._corpus(texts, request)
        seed, brought, compare_to = request["seed"], list(request["scores"] or ()), request["compare_to"]
        chosen = corpus.usual_method if methods is None else methods
        bound = self._bound(chosen, seed) if chosen or not brought else {}
        if bound.setdefault("random", self._bound("random", seed)["random"]).method.name != "random":
            raise JaxplainError("'random' names the floor of every report. Give that method another name.")
        if taken := bound.keys() & brought:
            raise JaxplainError(f"{min(taken)!r} names both a method and given scores. Rename the scores.")
        names_a_layer = str(compare_to).rpartition("[")[0] in bound  # the report knows which there are
        if compare_to is not None and not names_a_layer:
            check_choice("method to compare to", compare_to, [*bound, *brought])
        evaluator = Evaluator(corpus, bound, metrics, seed)
        job = self._job(corpus, request, evaluator.identity, "evaluate", methods, metrics)
        # An evaluation runs the engine many times for a chunk, so its bar moves only between chunks.
        observed = job.run(corpus, lambda items, _: evaluator.observe(items), "Evaluating", corpus.size)
        report, cautions = build_report(chain.from_iterable(observed), evaluator, brought, compare_to)
        settings = {"hosts": self._hosts.count, "revision": self._revision}
        report.run = described_run(corpus, bound, request, settings) | report.run
        for note in cautions:
            warn(note)
        return report

    @taking_request
    def fit_at2(
        self, texts: Prompts, output: str | Path | None = None, **request: Unpack[FitAt2]
    ) -> Float[np.ndarray, "L H"]:
        """Learn the `head_weights` of the method `at2` on these texts, and save them as the JSON file `output`.

        Each text costs 33 forward passes. The other arguments are those of `explain`.
        """
        config = self.params.config
        check_count("seed", request["seed"], 0, LARGEST_SEED)
        if not isinstance(self._pipeline, PartsPipeline):
            raise JaxplainError(
                f"AT2 learns from responses, and {config.name} writes none. Choose a language model."
            )
        if output is not None:
            check_writable(as_place(output))
        corpus = self._corpus(texts, request)
        job = self._job(corpus, request, "at2", "at2")
        chunks = job.run(corpus, lambda items, _: ablations(corpus.pipeline, items), "Ablating", corpus.size)
        found = [own and Ablations(*own) for own in chain.from_iterable(chunks)]
        if missing := found.count(None):
            warn(
                f"{missing:,} of {len(found):,} texts are left out, as empty or too long. `predict` says which."
            )
        weights = fit_head_weights(list(filter(None, found)), request["seed"]).reshape(
            config.layers, config.heads
        )
        if output is not None and self._hosts.index == 0:
            save_head_weights(weights, config.name, output)
        return weights

    def effects(
        self,
        texts: Prompts,
        against: Any,
        target: Any = None,
        *,
        of: Parts = "heads",
        method: Estimate | None = None,
    ) -> Effects:
        """What it does to each text's target when one part of the model takes its value from the text `against` it.

        `against` may also be "zero" or "mean". A language model's target is the next word, or a contrast of two,
        for all texts or for each. `of` and `method` are those of `jaxplain.effects`. Without a method, heads and
        the residual stream are measured exactly, and neurons and edges are estimated by the gradient.
        """
        return effects_of(self._pipeline, texts, against, target, of, method)

    @cached_property
    def _lm_head(self) -> LMHead:
        return find_lm_head(self.params)

    def _bound(self, methods: MethodSpecs, seed: int) -> dict[str, BoundMethod]:
        check_count("seed", seed, 0, LARGEST_SEED)
        unfinished = read_methods(methods, self.params.config)
        return {key: own.completed(seed, lambda: self._lm_head) for key, own in unfinished.items()}

    def _corpus(self, texts: Prompts, request: Mapping[str, Any]) -> Corpus:
        pipeline = self._pipeline
        if request.get("candidates") is not None:
            pipeline = ZeroShotPipeline(pipeline, request["candidates"], request["template"])
            request = {**request, "template": None}
        return Corpus(pipeline, texts, request)

    def _job(self, corpus: Corpus, request: Mapping[str, Any], options: Any, kind: str, *chosen: Any) -> Job:
        pipeline, checkpoint = corpus.pipeline, request.get("checkpoint")
        run = ResumableRun(
            self.params,
            self._tokenizer,
            corpus,
            options,
            self._max_length,
            self._long,
            kind,
            *chosen,
        )
        if request.get("resume") and checkpoint is None:
            raise JaxplainError("There is nowhere to resume from. Name --output (checkpoint in Python).")
        if not corpus.has("pair"):
            pipeline.caution_without_pairs()
        cpu_chunk = min(64, pipeline.cpu_chunk) if kind == "evaluate" else pipeline.cpu_chunk
        size = self._chunk_size or cpu_chunk * (1 if platform().is_cpu else 8 * jax.local_device_count())
        overwrite, per_host = bool(request.get("overwrite")), bool(request.get("per_host"))
        return Job(self._hosts, size, run, checkpoint, overwrite, self._progress, per_host)


def _chunks(corpus: Corpus, bound: dict[str, BoundMethod], job: Job) -> Iterator[Chunk]:
    """Each with what its scores mean, and with a warning for each new note."""
    pipeline = corpus.pipeline
    meaning = {
        "target_kind": corpus.target_kind,
        "contrast": corpus.contrasted,
        "objectives": objectives_of(bound, pipeline.task, bool(corpus.function)),
        "signed": signed_methods(bound),
    }

    def work(items: list[Item], on_progress: Callable[[float], None]) -> Chunk:
        return pipeline.explain(items, Asked(bound, corpus.traced, on_progress))

    warned, general = set[str](), notes_on(bound, pipeline.config)
    for chunk in job.run(corpus, work, "Explaining", corpus.size, pipeline.prepared):
        cautions: list[tuple[int, str]] = []
        for columns in chunk:
            columns |= {name: [value] * len(columns["row"]) for name, value in meaning.items()}
            if general and "notes" in columns:
                columns["notes"] = [[*own, *general] for own in columns["notes"]]
            for row, notes in zip(columns["row"], columns.get("notes", ()), strict=False):
                cautions += [(row, note) for note in notes] if notes else ()
            cautions += [
                (row, pipeline.cut_warning) for row in compress(columns["row"], columns.get("truncated", ()))
            ]
        for row, caution in sorted(cautions):
            if caution not in warned:
                warned.add(caution)
                warn(f"{caution} (First at row {row}.)")
        yield chunk
