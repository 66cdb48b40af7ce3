"""Tasks whose prediction has parts, each a sum of terms at chosen tokens: entities, blanks and statements."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxplain.basics.arrays import as_array, is_traced, log_odds_of, namespace
from jaxplain.basics.errors import JaxplainError
from jaxplain.models.batch import Batch
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.targets.target import (
    IGNORED,
    NO_TERM,
    At,
    Contrast,
    Outputs,
    Target,
    TargetLike,
    class_count,
    of_class,
    term_log_probabilities,
)
from jaxplain.models.targets.target_function import LogitFunction
from jaxplain.models.targets.task import Logits, Task, check_range, check_real
from jaxplain.models.transformer import Transformer

TermLogits = Float[Array, "S M C"]


class AtTokens(Task):
    """Its index is an `At`. In a pure function that is one output, and `Explainer` takes the parts one by one."""

    reads_every_token = True
    default_metric = "top_k_drop"
    index_shape = (1,)
    index_description = "jaxplain.at(positions)"

    @abstractmethod
    def usual_terms(self, rows: Row, batch: Batch) -> Outputs | None:
        """The pure functions' default target, as [B, M]; or None, where only the logits can tell."""

    def without_ignored(
        self, target: TargetLike, rows: Row, has_text: Bool[Any, " B"]
    ) -> tuple[TargetLike, Any]:
        return (
            _without_ignored(_from_the_start(target, rows), has_text)
            if isinstance(target, At)
            else (target, False)
        )

    def any_outputs(self) -> Outputs:
        return self.outputs(At(*jnp.zeros((2, 1, 1), jnp.int32)))

    def check_has_no_parts(self, method: str) -> None:
        raise JaxplainError(f"{method} is not defined for the task {self.name}. Choose another method.")

    def term_counts(self, outputs: Outputs | None) -> Any:
        return outputs.counted.sum(-1) if outputs else 1

    def by_part(self, log_probabilities: Float[Any, "... K"]) -> Float[Any, "... K"]:
        return log_probabilities

    def evidence(
        self, model: Transformer, result: Logits, row: Row, prediction: Outputs
    ) -> Float[Array, "S K"]:
        return self.output_log_probabilities(model, result, row, prediction)

    def read_target(self, target: TargetLike, rows: Row, batch: Batch) -> Target:
        if isinstance(target, At):
            terms = self.terms_in(self._checked(target, len(rows.segments)), rows)
            check_real(terms.positions, rows)
        elif (usual := self.usual_terms(rows, batch)) and isinstance(target, Contrast):
            chosen = self._checked(At(usual.positions, target.a, target.b), len(rows.segments))
            terms = usual._replace(classes=chosen.classes, foils=chosen.against)
        elif target is not None:
            raise JaxplainError(
                f"{self.config.name} predicts at tokens. Give {self.index_description} as target."
            )
        else:
            return usual and as_one_output(usual)
        return as_one_output(terms)

    def _checked(self, target: At, texts: int) -> At:
        index = _broadcast(target, texts)
        for classes in (own for own in index[1:] if own is not None):
            check_range(classes, class_count(self.config))
        return index

    def terms_in(self, index: At, rows: Row) -> Outputs:
        """As [B, M]."""
        check_range(index.positions, rows.width, least=NO_TERM)
        return Outputs(index.classes, index.positions, index.against)

    def outputs(self, index: Any) -> Outputs:
        return jax.tree.map(lambda x: x[..., None, :], Outputs(index.classes, index.positions, index.against))

    def index(self, outputs: Outputs) -> Any:
        return jax.tree.map(lambda x: x[..., 0, :], At(outputs.positions, outputs.classes, outputs.foils))

    def predict(self, logits: Logits, row: Row) -> Outputs:
        raise JaxplainError(
            f"{self.config.name} predicts at tokens. Give {self.index_description} as target."
        )

    def resolve(
        self, model: Transformer, result: Logits, row: Row, target: Target, decodes: bool = False
    ) -> tuple[Outputs, Outputs | LogitFunction]:
        outputs = target if isinstance(target, Outputs) else self.predict(result, row)
        if outputs.classes is None:
            likeliest = self.logits_for(model, result, outputs, None).argmax(-1)
            outputs = outputs._replace(classes=likeliest.astype(jnp.int32))
        return outputs, target if callable(target) else outputs

    def logits_for(
        self, model: Transformer, result: Logits, output: Outputs, rules: Rules | None
    ) -> TermLogits:
        assert output.positions is not None
        return jnp.take(result, output.positions, 0, mode="clip")

    def readouts(self, row: Row, output: Outputs | None) -> Int[Array, " S"]:
        assert output is not None and output.positions is not None
        return output.positions[:, 0]

    def readout_weights(self, row: Row, output: Outputs | None) -> Float[Array, " T"]:
        assert output is not None and output.positions is not None
        counts = (output.counted & row.has_text[:, None]).astype(self.config.float_type)
        shares = counts / jnp.maximum(counts.sum(-1, keepdims=True), 1)
        return jnp.zeros_like(shares, shape=row.width).at[output.positions].add(shares)

    def logit(self, logits: TermLogits, row: Row, output: Outputs) -> Float[Array, " S"]:
        foils = 0 if output.foils is None else of_class(logits, output.foils)
        return jnp.where(output.counted, of_class(logits, output.classes) - foils, 0).sum(-1)

    def log_odds(self, logits: TermLogits, row: Row, output: Outputs) -> Float[Array, " S"]:
        """That all terms come true."""
        terms = term_log_probabilities(logits, output)
        return log_odds_of(jnp.where(output.counted, terms, 0).sum(-1))


def as_one_output(terms: Outputs) -> Outputs:
    """From [B, M] to [B, S, K, M]."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.int32)[:, None, None], terms)


def _from_the_start(target: At, rows: Row) -> At:
    """One negative position counts back from each text's end. Among several, -1 only fills up their shape."""
    position = as_array("target", target.positions)
    if position.shape not in ((), (1,)) or not jnp.issubdtype(position.dtype, jnp.integer):
        return target
    if not is_traced(position) and position >= 0:
        return target
    real = as_array("attention_mask", rows.real)
    xp, end = namespace(position, real), rows.width - real[:, ::-1].argmax(-1, keepdims=True)
    back = xp.where(-position <= real.sum(-1, keepdims=True), end + position, position - rows.width)
    return target._replace(positions=xp.where(position < 0, back, position))


def _without_ignored(target: At, has_text: Bool[Any, " B"]) -> tuple[At, Bool[Any, " B"]]:
    """And the texts all of whose terms are ignored."""
    positions = as_array("target", target.positions)
    classes = as_array("target", 0 if target.classes is None else target.classes)
    terms = max((1, *positions.shape[-1:], *classes.shape[-1:]))
    shapes = (), (1,), (terms,), (len(has_text), 1), (len(has_text), terms)
    if not all(
        own.shape in shapes and jnp.issubdtype(own.dtype, jnp.signedinteger) for own in (positions, classes)
    ):
        return target, np.zeros(len(has_text), bool)  # for the task to refuse
    is_ignored = classes == IGNORED
    if target.classes is not None:
        target = target._replace(classes=namespace(classes).where(is_ignored, 0, classes))
    # A traced mask must not make the positions traced, or they would go unchecked.
    is_ignored = is_ignored | (np.zeros(len(has_text), bool) if is_traced(has_text) else ~has_text)[:, None]
    positions = namespace(positions, is_ignored).where(is_ignored, NO_TERM, positions)
    return target._replace(positions=positions), is_ignored.all(-1)


def _broadcast(target: At, texts: int) -> At:
    arrays = [None if own is None else as_array("target", own) for own in target]
    given = [own for own in arrays if own is not None]
    terms = max(own.shape[-1] if own.ndim else 1 for own in given)
    for own in given:
        fits = own.shape in ((), (1,), (terms,), (texts, 1), (texts, terms))
        if not (fits and own.size and jnp.issubdtype(own.dtype, jnp.integer)):
            raise JaxplainError(
                f"The target holds type {own.dtype} and shape {own.shape}. Give at() whole numbers, "
                f"as [M] or [{texts}, M]; names and words are for Explainer."
            )
    return At(*(own if own is None else namespace(own).broadcast_to(own, (texts, terms)) for own in arrays))
