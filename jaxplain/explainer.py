"""Texts in; explanations and evaluations out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import jax

from jaxplain.errors import JaxplainError, check_choice, check_count, warn
from jaxplain.evaluation.evaluator import Evaluator
from jaxplain.evaluation.reporting import build_report
from jaxplain.files.explanation_json import explanation_from_json, explanation_to_json
from jaxplain.files.reading.examples import read_examples
from jaxplain.limits import LARGEST_COUNT, LARGEST_SEED, MOST_ROWS_A_CHUNK, MOST_TOKENS
from jaxplain.methods.registry import Call, MethodSpecs, read_methods
from jaxplain.metrics.registry import MetricSpecs
from jaxplain.models.config import Precision
from jaxplain.models.heads import LMHead
from jaxplain.models.loading import find_lm_head, load_model
from jaxplain.models.running import check_model
from jaxplain.models.transformer import Transformer, weights_of
from jaxplain.results import Explanation, Explanations, Report
from jaxplain.runtime.corpus import Corpus, Item, gold_column, named_columns
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.fingerprint import chosen_fields, describe, describe_config, describe_function, digest
from jaxplain.runtime.hosts import Hosts
from jaxplain.runtime.jobs import Job, progress_bar
from jaxplain.runtime.pipeline import Long, Pipeline
from jaxplain.text.encoding import encoder_for
from jaxplain.text.tokenizer import Tokenizer, check_feeds, default_length, load_tokenizer, special_ids_of

Texts = str | Iterable[str]


def _texts_in(path: str | Path) -> Iterator[str]:
    return (example.text for example in read_examples(path, pair_column="none", label_column="none"))


class Explainer:
    """A model and its tokenizer, from a name or a folder, or given as `Explainer(params, tokenizer)`.

    A text past `max_length` (by default the tokenizer's limit) is cut, or with `long="window"` read through
    overlapping windows. `batch_tokens` bounds a batch on each device, `save_memory` trades time for memory, and
    `chunk_size` is how many texts a host reads and saves at a time. With `distributed`, every host of a
    `jax.distributed` run makes the same call, works on its own rows, and gets the whole result.
    """

    def __init__(
        self,
        model: str | Path | Transformer,
        tokenizer: Tokenizer | None = None,
        *,
        dtype: Precision | None = None,
        revision: str | None = None,
        max_length: int | None = None,
        long: Long = "cut",
        batch_tokens: int | None = None,
        save_memory: bool = False,
        chunk_size: int | None = None,
        progress: bool = True,
        distributed: bool = False,
    ) -> None:
        check_choice("value of long", long, get_args(Long))
        for name, count, most in (
            ("max_length", max_length, LARGEST_COUNT),
            ("batch_tokens", batch_tokens, MOST_TOKENS),
            ("chunk_size", chunk_size, MOST_ROWS_A_CHUNK),
        ):
            check_count(name, 1 if count is None else count, most=most)
        params = (
            load_model(model, dtype or "float32", revision=revision)
            if isinstance(model, str | Path)
            else model
        )
        check_model(params)
        config = params.config
        config.check_explainable()
        check_choice("dtype", dtype or config.dtype, get_args(Precision))
        if dtype and (dtype == "float64") != (config.dtype == "float64"):
            raise JaxplainError(f"The model is in {config.dtype}. For {dtype}, pass it to load_model.")
        if max_length and max_length > config.max_length:
            raise JaxplainError(f"The model takes {config.max_length} tokens at a time. Lower max_length.")
        if tokenizer is None:
            tokenizer = load_tokenizer(config.name, revision=revision or config.revision)
        self.tokenizer, encoder = tokenizer, encoder_for(tokenizer)
        check_feeds(tokenizer, config)
        special_ids = special_ids_of(self.tokenizer, config.is_decoder) | dict(config.special_ids)
        self.params = params.configured(
            dtype=dtype or config.dtype,
            special_ids=tuple(sorted(special_ids.items())),
            save_memory=bool(save_memory) or config.save_memory,
        )
        self._pipeline = Pipeline(
            Engine(self.params, batch_tokens), encoder, max_length or default_length(tokenizer, config), long
        )
        self._hosts, self._chunk_size, self._progress = Hosts(distributed), chunk_size, progress
        self._revision, self._max_length = revision, max_length or config.max_length

    def explain(
        self,
        texts: Texts,
        methods: MethodSpecs = "gradsam",
        *,
        pairs: Texts | None = None,
        target: Any = None,
        labels: Iterable[Any] | None = None,
        label_map: Mapping[Any, Any] | None = None,
        seed: int = 0,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Explanations:
        """One explanation a text, in order.

        `target` is a class, by index or name; one for each text; "gold"; or a function of the logits. Gold `labels`
        are recorded. Finished chunks are saved in the folder `checkpoint`, and `resume` goes on from them.
        """
        given = {"pairs": pairs, "target": target, "labels": labels, "label_map": label_map}
        return Explanations(
            self.iter_explain(texts, methods, **given, seed=seed, checkpoint=checkpoint, resume=resume)
        )

    def iter_explain(
        self,
        texts: Texts,
        methods: MethodSpecs = "gradsam",
        *,
        pairs: Texts | None = None,
        target: Any = None,
        labels: Iterable[Any] | None = None,
        label_map: Mapping[Any, Any] | None = None,
        seed: int = 0,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Iterator[Explanation]:
        """As `explain`, a chunk at a time, in memory that does not grow with the corpus."""
        config, calls = self.params.config, self._calls(methods, seed)
        corpus = Corpus(texts, target, config, pair=pairs, gold=gold_column(labels, label_map, config))
        job = self._job(corpus, calls, 1024, checkpoint, resume)

        def work(items: list[Item]) -> list[Any]:
            records = self._pipeline.explain(items, calls, corpus.traced)
            return [explanation_to_json(record) for record in records] if job.serialises else records

        def explanations() -> Iterator[Explanation]:
            warned: set[str] = set()
            for result in self._run(job, corpus, work, "Explaining"):
                record = explanation_from_json(result) if job.serialises else result
                for caution in [*record.notes, *[self._pipeline.cut_warning] * record.truncated]:
                    if caution not in warned:
                        warned.add(caution)
                        warn(f"{caution} (First at row {record.row}.)")
                yield Explanation(**vars(record))

        return explanations()

    def evaluate(
        self,
        texts: Texts,
        methods: MethodSpecs = "gradsam",
        metrics: MetricSpecs | None = None,
        *,
        pairs: Texts | None = None,
        labels: Iterable[Any] | None = None,
        label_map: Mapping[Any, Any] | None = None,
        target: Any = None,
        answers: Iterable[Any] | None = None,
        rationales: Iterable[Any] | None = None,
        scores: Mapping[str, Iterable[Any]] | None = None,
        compare_to: str | None = None,
        seed: int = 0,
        checkpoint: str | Path | None = None,
        resume: bool = False,
    ) -> Report:
        """Methods against metrics, with the `random` floor, intervals, and a test of each metric's leader.

        The default metric is `aopc`, or `precision_at_k` for question answering.
        `answers` and `rationales` hold, for each text, (start, end) character spans: in the pair and in the
        text. `scores` brings attributions made elsewhere, as `{name: one array a text}`, one score a token.
        With `compare_to`, every other method also gets a paired test against that one.
        """
        config = self.params.config
        brought = named_columns(scores)
        calls = self._calls(methods, seed) if methods or not brought else {}
        if calls.setdefault("random", self._calls("random", seed)["random"]).method.name != "random":
            raise JaxplainError("'random' names the floor of every report. Give that method another name.")
        columns = {
            "gold": gold_column(labels, label_map, config),
            "answers": answers,
            "rationales": rationales,
        }
        corpus = Corpus(texts, target, config, pair=pairs, scores=brought, **columns)
        if taken := calls.keys() & set(scores or ()):
            raise JaxplainError(f"{min(taken)!r} names both a method and given scores. Rename the scores.")
        if compare_to is not None:
            check_choice("method to compare to", compare_to, [*calls, *(scores or ())])
        evaluator = Evaluator(self._pipeline, corpus, calls, metrics, seed, _texts_in)
        job = self._job(corpus, (calls, evaluator.measures, evaluator.rarities, seed), 64, checkpoint, resume)
        observed = self._run(job, corpus, evaluator.observe, "Evaluating")
        report, cautions = build_report(
            observed, calls, scores or (), evaluator.measures, seed, compare_to, self._pipeline.encoder.spell
        )
        optional = {
            "revision": self._revision,
            "target": None if target is None else corpus.describe_target(),
            "label_map": label_map and {str(gold): str(name) for gold, name in label_map.items()},
        }
        settings = {
            "max_length": self._pipeline.max_length,
            "long": self._pipeline.long,
            "hosts": self._hosts.count,
        }
        settings |= {name: value for name, value in optional.items() if value is not None}
        report.run = {"model": config.name, "dtype": config.dtype} | settings | report.run
        for note in cautions:
            warn(note)
        return Report(**vars(report))

    @cached_property
    def _lm_head(self) -> LMHead:
        return find_lm_head(self.params)

    def _calls(self, methods: MethodSpecs, seed: int) -> dict[str, Call]:
        check_count("seed", seed, 0, LARGEST_SEED)
        return {
            key: call.completed(seed, lambda: self._lm_head)
            for key, call in read_methods(methods, self.params.config).items()
        }

    def _job(
        self, corpus: Corpus, options: Any, cpu_chunk: int, checkpoint: str | Path | None, resume: bool
    ) -> Job:
        pipeline = self._pipeline

        def identity() -> dict[str, str]:
            config = describe_config(self.params.config)
            return {
                "model": digest([config, pipeline.encoder.fingerprint, *weights_of(self.params)]),
                "data": digest(map(chosen_fields, corpus.replayable())),
                "options": digest(describe((options, corpus.function, self._max_length, pipeline.long))),
                "tokenizer's settings": digest(
                    [*pipeline.encoder.settings, pipeline.max_length, self.params.config.readout_skips]
                ),
                "target": digest(
                    describe_function(corpus.traced, self.params.config) if corpus.traced else []
                ),
            }

        scale = 1 if jax.default_backend() == "cpu" else 8 * jax.local_device_count()
        return Job(self._hosts, self._chunk_size or cpu_chunk * scale, identity, checkpoint, resume)

    def _run(
        self, job: Job, corpus: Corpus, work: Callable[[list[Item]], list[Any]], doing: str
    ) -> Iterator[Any]:
        engine, done = self._pipeline.engine, 0
        size = job.chunk_size * job.hosts.count
        with progress_bar(doing, corpus.size, self._progress) as update:
            # An evaluation runs the engine many times for a chunk, so its bar moves only between chunks.
            step = size if doing == "Explaining" else 0
            engine.on_progress = lambda share: update(
                completed=done + share * min(step, (corpus.size or done + step) - done)
            )
            for results in job.run(corpus, work):
                done += len(results)
                update(completed=done)
                yield from results
