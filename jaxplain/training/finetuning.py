"""Fine-tuning a checkpoint for classification or extractive question answering."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as Spec
from rich.console import Console

from jaxplain.atomic import owning
from jaxplain.errors import JaxplainError, check_choice, warn
from jaxplain.methods.options import Between, Count, Seed, Share, Steps, checked, keyword_options
from jaxplain.methods.registry import Call, read_methods
from jaxplain.models.config import Precision
from jaxplain.models.loading import find_lm_head, load_model
from jaxplain.models.saving import save_model
from jaxplain.models.transformer import Transformer, weights_of
from jaxplain.places import as_place
from jaxplain.runtime.corpus import Corpus, gold_column
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.fingerprint import describe, describe_config, digest, without_defaults
from jaxplain.runtime.jobs import progress_bar
from jaxplain.runtime.journal import saved_format
from jaxplain.runtime.labels import as_number
from jaxplain.runtime.pipeline import Pipeline
from jaxplain.runtime.scoring import score
from jaxplain.text.encoding import Settings, TextEncoder, encoder_for
from jaxplain.text.tokenizer import check_feeds, default_length, load_tokenizer
from jaxplain.training.checkpoints import Checkpoints
from jaxplain.training.examples import Epochs, Examples, prepare
from jaxplain.training.penalties import Penalty
from jaxplain.training.step import STEPS_A_CALL, adamw, make_steps, stacked

NotNegative = Annotated[float, Between(0)]
_DATA = ("texts", "labels", "pairs", "answers", "rationales")
_INCIDENTAL = {*_DATA, "validation", "output", "checkpoint_every", "resume", "progress", "revision"}
_UNFINISHED = "unfinished-run"


class _State(NamedTuple):
    model: Transformer
    optimizer: Any
    best: Transformer | None  # by validation
    best_score: np.ndarray


def finetune(
    base: str | Path,
    texts: Iterable[str],
    labels: Iterable[Any] | None = None,
    *,
    pairs: Iterable[str] | None = None,
    answers: Iterable[Any] | None = None,
    rationales: Iterable[Any] | None = None,
    validation: Mapping[str, Iterable[Any]] | None = None,
    label_names: Sequence[str] | None = None,
    label_map: Mapping[Any, Any] | None = None,
    output: str | Path | None = None,
    epochs: Steps = 3,
    batch_size: Count = 32,
    accumulate: Steps = 1,
    learning_rate: NotNegative = 3e-5,
    warmup: Share = 0.1,
    weight_decay: NotNegative = 0.01,
    max_gradient_norm: NotNegative = 1.0,
    max_length: Count | None = None,
    dtype: Precision = "float32",
    penalty: Penalty | None = None,
    seed: Seed = 0,
    checkpoint_every: Count = 200,
    resume: bool = False,
    progress: bool = True,
    revision: str | None = None,
) -> Transformer:
    """Train `base` under a new head, and return the best model by validation, or else the last.

    Give `labels` for classification. For question answering give the contexts as `pairs`, and as `answers`
    each question's (start, end) character spans. `validation` is a dict of the same arguments, by name.
    A step holds `batch_size` texts on average, and is computed in `accumulate` parts. With `output`, the
    model is saved there as a Hugging Face folder, and checkpoints let `resume` go on after a kill.
    """
    known = keyword_options(finetune)
    given = checked("finetune", known, {name: value for name, value in locals().items() if name in known})
    if (labels is None) == (answers is None):
        raise JaxplainError(
            "finetune needs either labels, or answers with their contexts as pairs. Give one."
        )
    if resume and output is None:
        raise JaxplainError("There is nowhere to resume from. Name the output folder.")
    folder = None if output is None else as_place(output)
    labels = None if labels is None else labels.tolist() if hasattr(labels, "tolist") else list(labels)
    head_key, dropout_key = jax.random.split(jax.random.key(seed))
    head: dict[str, Any] = (
        {"task": "question_answering"}
        if labels is None
        else {"label_names": label_names or _classes_in(labels)}
    )
    engine = Engine(load_model(base, dtype, key=head_key, revision=revision, **head))
    config, tokenizer = engine.model.config, load_tokenizer(base, revision=revision)
    check_feeds(tokenizer, config)
    if max_length and max_length > config.max_length:
        raise JaxplainError(f"The model takes {config.max_length} tokens. Lower max_length.")
    long = "window" if config.answers_questions else "cut"
    encoder, length = encoder_for(tokenizer), default_length(tokenizer, config)
    if folder and resume and saved_format(folder / _UNFINISHED) == 1:
        # Such a run ignored the tokenizer's settings, and its steps fit only the tokens that it began with.
        encoder, length = TextEncoder(tokenizer, Settings()), config.max_length
    pipeline = Pipeline(engine, encoder, max_length or length, long)  # type: ignore[arg-type]
    data = dict(zip(_DATA, (texts, labels, pairs, answers, rationales), strict=True))
    training = _examples(pipeline, data, label_map, "training")
    held_out = None if validation is None else _examples(pipeline, validation, label_map, "validation")
    call = _penalty_call(penalty, engine.model, seed)

    plan = Epochs(training, batch_size, accumulate, engine.mesh.size, seed, config.is_decoder)
    total = epochs * plan.steps
    optimizer = adamw(learning_rate, total, warmup, weight_decay, max_gradient_norm)
    steps, first, checkpoints = make_steps(optimizer, penalty), 0, None
    state = _State(
        engine.model, optimizer.init(engine.model), held_out and _copy(engine.model), np.array(-1.0)
    )
    with owning(folder, is_folder=True) if folder else nullcontext():
        if folder:
            options = {name: value for name, value in given.items() if name not in _INCIDENTAL}
            # The head is drawn from the seed, and another machine may round its last bits differently.
            model = engine.model
            body = [model.words, model.positions, model.token_types, model.norm, model.blocks]
            identity = {
                "model": digest([describe_config(config), *weights_of(body)]),
                "data": digest(describe((training, held_out))),
                "options": digest(describe(without_defaults(options, known))),
            }
            checkpoints = Checkpoints(folder / _UNFINISHED, identity, resume)
            first, state = checkpoints.restore(state)

        model, moments = engine.replicated((state.model, state.optimizer))
        by_rows, log = (
            NamedSharding(engine.mesh, Spec(None, None, "rows")),
            Console(stderr=True, quiet=not progress),
        )
        with progress_bar("Training", total, progress) as update:
            for epoch in range(first // plan.steps, epochs):
                start, losses = max(first, epoch * plan.steps), []
                done, batches = start, plan.batches(epoch, start - epoch * plan.steps)
                while group := list(
                    islice(batches, min(STEPS_A_CALL, checkpoint_every - done % checkpoint_every))
                ):
                    inputs = jax.device_put(stacked(group), by_rows)
                    model, moments, values = steps(
                        model, moments, inputs, dropout_key, done, len(group), call
                    )
                    done += len(group)
                    losses += np.asarray(values)[: len(group)].tolist()
                    if not np.isfinite(losses).all():
                        raise JaxplainError(
                            f"The loss is not finite by step {done}. Lower the learning rate."
                        )
                    update(completed=done, description=f"Training, loss {np.mean(losses[-20:]):.3f}")
                    if done % plan.steps == 0:
                        summary = f"Epoch {epoch + 1} of {epochs}: loss {np.mean(losses):.4f}"
                        if held_out:
                            summary += f", validation accuracy {(accuracy := _accuracy(model, held_out)):.4f}"
                            if accuracy > state.best_score:
                                state = state._replace(best=_copy(model), best_score=np.array(accuracy))
                        log.print(summary, highlight=False)
                    if checkpoints and done % checkpoint_every == 0 and done < total:
                        checkpoints.save(done, state._replace(model=model, optimizer=moments))

        # Back on one device, as `load_model` would give it.
        result = jax.tree.map(jnp.asarray, state.best or _copy(model))
        if folder and checkpoints:
            save_model(result, folder, tokenizer)
            checkpoints.remove()
            return result.configured(name=str(output), revision=None)
        return result


def _copy(model: Transformer) -> Transformer:
    """On the host, where the next step cannot overwrite it."""
    return jax.tree.map(np.array, model)


def _classes_in(labels: Sequence[Any]) -> list[str]:
    """The distinct labels as names, in numeric order if all are numbers."""
    distinct = {label for label in labels if label is not None}
    if odd := [label for label in distinct if not isinstance(label, str | Integral)]:
        raise JaxplainError(f"The label {odd[0]!r} names no class. Give strings or whole numbers.")
    names = sorted(map(str, distinct))
    if None not in map(as_number, names):
        # 1 and 1.0 are one class, under the shorter spelling.
        by_number = {as_number(name): name for name in sorted(names, key=len, reverse=True)}
        names = [by_number[number] for number in sorted(by_number)]  # type: ignore[type-var]
    numbers = set(map(as_number, names))
    if -1 in numbers and numbers != {-1, 1}:
        warn("The label -1 is trained as a class. Where it means that a text has no label, leave it empty.")
    if len(names) < 2:
        raise JaxplainError(f"The labels name {len(names)} class. Give texts of at least two.")
    return names


def _examples(pipeline: Pipeline, data: Mapping[str, Any], label_map: Any, what: str) -> Examples:
    if not isinstance(data, Mapping) or "texts" not in data:
        raise JaxplainError(
            f"The {what} data has no 'texts'. Give a dict such as {{'texts': ..., 'labels': ...}}."
        )
    for name in data:
        check_choice(f"key of {what}:", name, _DATA)
    config, labels = pipeline.config, data.get("labels")
    if (
        label_map is None
        and labels is not None
        and all(as_number(name) is not None for name in config.labels)
    ):
        # Classes named by numbers, such as 1 to 5, go by name and not by index.
        labels = [None if label is None else str(label) for label in np.asarray(list(labels), object)]
    columns = {
        "pair": data.get("pairs"),
        "answers": data.get("answers"),
        "rationales": data.get("rationales"),
    }
    corpus = Corpus(data["texts"], None, config, gold=gold_column(labels, label_map, config), **columns)
    return prepare(pipeline, corpus, what)


def _penalty_call(penalty: Penalty | None, model: Transformer, seed: int) -> Call | None:
    if penalty is None:
        return None
    if not isinstance(penalty, Penalty):
        raise JaxplainError(f"penalty is a {type(penalty).__name__}. Pass Penalty(function, method, weight).")
    call = read_methods({"": penalty.method}, model.config)[""]
    if call.method.on_host:
        raise JaxplainError(
            f"{call.method.name} runs on the host and has no gradient. Choose another method."
        )
    return call.completed(seed, lambda: find_lm_head(model))


def _accuracy(model: Transformer, examples: Examples) -> float:
    """For question answering, the share of windows with exactly the gold span."""
    predictions = np.array([result.prediction for result in score(Engine(model), examples.texts, {}, None)])
    return float((predictions == examples.gold).reshape(len(predictions), -1).all(-1).mean())
