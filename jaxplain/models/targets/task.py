"""The half of a task that methods and metrics see: where its head is stored, and what its logits mean."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.basics.arrays import as_array, is_traced, namespace
from jaxplain.basics.errors import JaxplainError
from jaxplain.models.batch import Batch
from jaxplain.models.config import Config
from jaxplain.models.encoder_decoder import decoder_readouts
from jaxplain.models.families.family import Family
from jaxplain.models.heads import TaskHead
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.targets.target import (
    IGNORED,
    NO_TERM,
    At,
    Outputs,
    Target,
    TargetLike,
    over_outputs,
)
from jaxplain.models.targets.target_function import LogitFunction
from jaxplain.models.targets.units import ByToken
from jaxplain.models.transformer import Transformer

Objective = Literal["logit", "probability", "loss"]
Scalar = Objective | Literal["log_odds", "log_probability"]
Removal = Literal["delete", "pad", "mask", "hide"]
Logits = Float[Array, "T_or_S C"]  # of a row: for each token or for each text
_TASKS: dict[str, type["Task"]] = {}


class Prediction(NamedTuple):
    """On the host, for one text; or for a chunk, with an entry for each."""

    logits: Any  # [C], or [C, N] where each token has its own
    outputs: Outputs


class Task(ABC):
    """What a model's logits mean. A subclass with a `name` is a task that checkpoints can have.

    Users write a text's target as an *index*, such as a class or [start, end]. Everything else sees `Outputs`.
    """

    name: ClassVar[str]
    architecture: ClassVar[str]  # how the names of its classes in `transformers` end
    problem_type: ClassVar[str | None] = None  # in config.json
    fixed_labels: ClassVar[tuple[str, ...] | None] = None  # where the checkpoint does not name its outputs
    reads_every_token: ClassVar[bool] = False
    head: ClassVar[type] = TaskHead  # the module that makes its logits
    index_shape: ClassVar[tuple[int, ...]] = ()
    index_description: ClassVar[str]
    output_names: ClassVar[tuple[str, ...]] = ()  # by which the option `explain` picks one of several
    has_probabilities: ClassVar[bool] = True
    gold: ClassVar[Literal["gold", "answers"] | None] = (
        None  # the field of an item that it is trained and judged on
    )
    default_metric: ClassVar[str] = "aopc"
    query_sequence: ClassVar[int | None] = 1  # the text that FRESH leaves out
    usual_removal: ClassVar[Removal] = "delete"  # unless that could take away the token that is explained
    packs: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _TASKS[cls.name] = cls

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    def configure(cls, config: Config, labels: tuple[str, ...]) -> Config:
        return replace(config, task=cls.name, labels=labels, reads_every_token=cls.reads_every_token)

    @classmethod
    @abstractmethod
    def head_names(cls, family: Family) -> Mapping[str, str]:
        """Where a checkpoint keeps each part of the head."""

    @classmethod
    def is_stored(cls, family: Family, architecture: str, tensors: Collection[str]) -> bool:
        return f"{cls.head_names(family)['output']}.weight" in tensors

    @classmethod
    def class_name(cls, family: Family) -> str:
        return family.architecture + cls.architecture

    @classmethod
    def saved_prefix(cls, family: Family) -> str:
        """On the weights of the body."""
        return family.prefix

    @abstractmethod
    def outputs(self, index: Int[Any, "..."]) -> Outputs: ...

    @abstractmethod
    def index(self, outputs: Outputs) -> Int[Any, "..."]:
        """The inverse of `outputs`."""

    @abstractmethod
    def predict(self, logits: Logits, row: Row) -> Outputs:
        """The pure functions' default target."""

    def decode(self, logits: Logits, row: Row) -> Outputs:
        """The prediction that `Explainer` reports, and its default target."""
        return self.predict(logits, row)

    def resolve(
        self, model: Transformer, result: Logits, row: Row, target: Target, decodes: bool = False
    ) -> tuple[Outputs, Outputs | LogitFunction]:
        """The prediction, and the target with whatever it left to the model filled in."""
        prediction = (self.decode if decodes else self.predict)(result, row)
        return prediction, target or prediction

    def logits_for(self, model: Transformer, result: Logits, output: Outputs, rules: Rules | None) -> Array:
        """What `scalar` reads for this output, from the `result` of a forward pass."""
        return result

    def function_input(
        self, model: Transformer, result: Logits, row: Row, rules: Rules | None
    ) -> Float[Array, "S C"]:
        """The logits of each text that a user's function is given."""
        return result

    def function_target(self, function: LogitFunction) -> LogitFunction:
        raise JaxplainError(f"{self.config.name} takes no function as target. Give {self.index_description}.")

    def judged(self, target: TargetLike) -> tuple[TargetLike, int | None]:
        """A metric's target, and the one class that it is held against."""
        return target, None

    def without_ignored(
        self, target: TargetLike, rows: Row, has_text: Bool[Any, " B"]
    ) -> tuple[TargetLike, Any]:
        """With a stand-in for each ignored label, and which texts have one."""
        if target is None or callable(target) or isinstance(target, At):
            return target, False
        index = as_array("target", target)
        fits = index.shape in (self.index_shape, (len(has_text), *self.index_shape))
        if not (fits and jnp.issubdtype(index.dtype, jnp.signedinteger)):
            return target, False  # for `read_target` to refuse
        is_ignored = index == IGNORED
        if is_traced(index) or is_ignored.any():
            target = namespace(index).where(is_ignored, 0, index)
        return target, is_ignored.any(tuple(range(-len(self.index_shape), 0)))

    def batch_fields(self, target: Any) -> dict[str, Any]:
        """What `encode` would have added to a batch with this target."""
        return {}

    def any_outputs(self) -> Outputs:
        """Of one text, for tracing."""
        return self.outputs(jnp.zeros((1, *self.index_shape), jnp.int32))

    def check_has_no_parts(self, method: str) -> None:  # noqa: B027
        """For a method that explains only a whole prediction."""

    def term_counts(self, outputs: Outputs | None) -> Any:
        """Of each part of the prediction."""
        return 1

    def by_part(self, log_probabilities: Float[Any, "... K"]) -> Float[Any, "... P"]:
        """From those of the outputs."""
        return log_probabilities.sum(-1, keepdims=True)

    def evidence(self, model: Transformer, result: Logits, row: Row, prediction: Outputs) -> Any:
        """What the host needs of a forward pass to record the prediction."""
        return ByToken(result.T) if self.reads_every_token else result

    def read_target(self, target: TargetLike, rows: Row, batch: Batch) -> Target:
        """A user's target for a batch with one text a row. It is checked unless it is traced."""
        if target is None:
            return None
        if callable(target):
            return self.function_target(target)
        self.check_not_at_tokens(target)
        index, shape = as_array("target", target), (len(rows.segments), *self.index_shape)
        if not jnp.issubdtype(index.dtype, jnp.integer) or index.shape not in (self.index_shape, shape):
            raise JaxplainError(
                f"The target has type {index.dtype} and shape {index.shape}. "
                f"Give {self.index_description}, or {shape[0]} of them."
            )
        outputs = self.outputs(namespace(index).broadcast_to(index, shape))
        check_range(outputs.classes, len(self.config.labels))
        if outputs.positions is not None:
            check_range(outputs.positions, rows.width)
            check_real(outputs.positions, rows)
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.int32)[:, None], outputs)

    def check_not_at_tokens(self, target: Any) -> None:
        if isinstance(target, At):
            raise JaxplainError(
                f"{self.config.name} takes no target from at(). Give {self.index_description}."
            )

    def removable(self, row: Row) -> Bool[Array, " T"]:
        return row.candidates

    def readout_weights(self, row: Row, output: Outputs | None) -> Float[Array, " T"] | None:
        """Where an output comes from several tokens, each one's share."""
        return row.pooling_weights(self.config.float_type).sum(0) if self.config.pools else None

    def readouts(self, row: Row, output: Outputs | None) -> Int[Array, " S"]:
        """The token of each text whose state gives the output. A rollout starts there."""
        if self.config.layout.encoder_decoder and not self.reads_every_token:
            return decoder_readouts(row)
        return row.readout if output is None or output.positions is None else output.positions

    @abstractmethod
    def logit(self, logits: Logits, row: Row, output: Outputs) -> Float[Array, " S"]: ...

    @abstractmethod
    def log_odds(self, logits: Logits, row: Row, output: Outputs) -> Float[Array, " S"]:
        """ln(p / (1 - p)), from which p and its gradient stay accurate when p is nearly 1."""

    def scalar(self, logits: Logits, row: Row, output: Outputs, kind: Scalar) -> Float[Array, " S"]:
        """What is explained of one output."""
        if kind == "logit" or not self.has_probabilities:
            return self.logit(logits, row, output)
        return from_log_odds(self.log_odds(logits, row, output), kind)

    def explained(
        self, model: Transformer, result: Logits, row: Row, output: Outputs, kind: Scalar, rules: Rules
    ) -> Float[Array, " S"]:
        """The same, from the result of the model's pass."""
        return self.scalar(self.logits_for(model, result, output, rules), row, output, kind)

    def output_log_probabilities(
        self, model: Transformer, result: Logits, row: Row, target: Outputs
    ) -> Float[Array, "S K"]:
        def of_output(output: Outputs) -> Float[Array, " S"]:
            own = self.explained(model, result, row, output, "log_probability", Rules(self.config))
            return jnp.where(row.has_text, own, 0)

        return over_outputs(of_output, target).T

    def log_probabilities(self, logits: Float[Any, "... C"]) -> Float[Any, "... C"]:
        """Of rivals that lie along the last axis, traced or on the host."""
        xp = namespace(logits)
        shifted = logits - logits.max(-1, keepdims=True)
        return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))

    def probabilities(self, logits: Float[Any, "... C"]) -> Float[Any, "... C"]:
        """Or the raw outputs of a task that has none."""
        return namespace(logits).exp(self.log_probabilities(logits)) if self.has_probabilities else logits

    @property
    def classes_compete(self) -> bool:
        """Whether a text's classes share one softmax."""
        return False

    def gold_log_odds(self, logits: Logits, row: Row, gold: Outputs) -> Float[Array, " S"]:
        return self.log_odds(logits, row, gold)

    def target_for(self, gold: Int[Any, "..."]) -> Int[Any, "..."]:
        """The index that is explained in training."""
        return gold

    def as_gold(self, prediction: Prediction) -> Int[np.ndarray, "texts ..."]:
        """A chunk's predictions, numbered as gold indices are."""
        return self.index(prediction.outputs)


def log_odds_among(
    logits: Float[Array, "S C"], chosen: Bool[Array, "S C"], rivals: Bool[Array, "S C"] | bool
) -> Float[Array, " S"]:
    others = jnp.where(rivals & ~chosen, logits, -1e4)
    return jnp.where(chosen, logits, 0).sum(-1) - jax.nn.logsumexp(others, -1)


@cache
def all_tasks() -> Mapping[str, type[Task]]:
    """Tasks are built on this module, so they are imported late."""
    import_module("jaxplain.tasks.table")
    return _TASKS


def task_of(config: Config) -> Task:
    """A task that only says how its head is stored can be loaded and saved, but not explained."""
    if inspect.isabstract(kind := all_tasks()[config.task]):
        raise JaxplainError(
            f"{config.name} has a head for the task {config.task}, which makes no prediction to explain. "
            "Load it without `task`."
        )
    return kind(config)


def from_log_odds(log_odds: Float[Array, " S"], kind: Scalar) -> Float[Array, " S"]:
    if kind == "log_odds":
        return log_odds
    log_probability = jax.nn.log_sigmoid(log_odds)
    if kind == "log_probability":
        return log_probability
    return -log_probability if kind == "loss" else jnp.exp(log_probability)


def check_range(values: Int[Any, "..."], size: int, least: int = 0) -> None:
    if not is_traced(values) and (outside := values[(values < least) | (values >= size)]).size:
        raise JaxplainError(f"The target {outside[0]} is out of range. Give 0 to {size - 1}.")


def check_real(positions: Int[Any, "B K"], rows: Row) -> None:
    if is_traced(rows.segments) or is_traced(positions):
        return
    segments = np.take_along_axis(np.asarray(rows.segments), positions, -1)
    if (on_padding := ((segments < 0) & (positions != NO_TERM)).any(-1)).any():
        raise JaxplainError(f"The target of text {on_padding.argmax()} lies on padding. Give real tokens.")
