"""A response, token by token. Each is predicted at the token before it, and a statement is a stretch of them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import as_array, entry, is_traced, log_odds_of, namespace
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.looping import sum_in_blocks
from jaxplain.inputs.rows import RESPONSE
from jaxplain.models.batch import Batch
from jaxplain.models.row import Row
from jaxplain.models.rules import Rules
from jaxplain.models.targets.target import (
    NO_TERM,
    At,
    Contrast,
    Outputs,
    Reserved,
    Target,
    TargetLike,
    term_log_probabilities,
)
from jaxplain.models.targets.target_function import LogitFunction, as_it_is_now
from jaxplain.models.targets.task import Logits, Scalar, check_range, from_log_odds
from jaxplain.models.transformer import Transformer
from jaxplain.runtime.outputs import FEWEST_TERMS
from jaxplain.tasks.at_tokens import as_one_output
from jaxplain.tasks.language_model import LanguageModel

FUNCTION_WITH_RESPONSE = (
    "A function is of the logits of the token after the prompt, so it takes no response. Leave that out."
)


class Generation(LanguageModel):
    name = "generation"
    is_causal = True
    packs = False  # every slot of a row would pay for a statement's logits

    def usual_terms(self, rows: Row, batch: Batch) -> Outputs:
        """The whole response; or without one the likeliest next token."""
        if batch.get("response_positions") is None:
            if not is_traced(rows.sequence_ids) and (np.asarray(rows.sequence_ids) == RESPONSE).any():
                raise JaxplainError(
                    "The batch has lost its 'response_positions'. Keep all that encode gives."
                )
            return Outputs(None, rows.readout)
        positions = as_array("response_positions", batch["response_positions"]).reshape(
            len(rows.segments), -1
        )
        has_text = as_array("attention_mask", batch["attention_mask"]).reshape(rows.real.shape).any(-1)
        positions = jnp.where(
            (positions < 0) | ~has_text[:, None], NO_TERM, positions + rows.real.argmax(-1)[:, None]
        )
        return self.terms_in(At(positions), rows)

    def read_target(self, target: TargetLike, rows: Row, batch: Batch) -> Target:
        is_class = not (target is None or callable(target) or isinstance(target, At))
        if is_class and batch.get("response_positions") is None:
            chosen = self._checked(
                At(rows.readout, as_array("target", target)[..., None]), len(rows.segments)
            )
            return as_one_output(Outputs(chosen.classes, chosen.positions))
        if isinstance(target, Contrast) or not callable(target):
            return super().read_target(target, rows, batch)
        if batch.get("response_positions") is not None:
            raise JaxplainError(FUNCTION_WITH_RESPONSE)
        return self.function_target(target)

    def function_target(self, function: LogitFunction) -> LogitFunction:
        return as_it_is_now(function, self.config)

    def batch_fields(self, target: At) -> dict[str, Any]:
        return {"response_positions": target.positions}

    def function_input(
        self, model: Transformer, result: Logits, row: Row, rules: Rules | None
    ) -> Float[Array, "S V"]:
        return model.word_logits(result[row.readout], rules)

    def explained(
        self, model: Transformer, result: Logits, row: Row, output: Outputs, kind: Scalar, rules: Rules
    ) -> Float[Array, " S"]:
        if not isinstance(output, Reserved):
            return super().explained(model, result, row, output, kind, rules)

        def total_of(states: Float[Array, "n D"], terms: Outputs) -> Float[Array, ""]:
            logits = model.word_logits(states, rules)
            if kind == "logit":
                return self.logit(logits, row, terms)
            return jnp.where(terms.counted, term_log_probabilities(logits, terms), 0).sum()

        terms = entry(output, 0)  # a row holds one text
        states = jnp.take(result, terms.positions, 0, mode="clip")
        total = sum_in_blocks(total_of, states, terms, terms.counted.sum(), FEWEST_TERMS)[None]
        return total if kind == "logit" else from_log_odds(log_odds_of(total), kind)

    def predict(self, logits: Logits, row: Row) -> Outputs:
        return Outputs(None, row.readout[:, None, None])

    def readouts(self, row: Row, output: Outputs | None) -> Int[Array, " S"]:
        return super().readouts(row, output or Outputs(None, row.readout[:, None]))

    def readout_weights(self, row: Row, output: Outputs | None) -> Float[Array, " T"]:
        return super().readout_weights(row, output or Outputs(None, row.readout[:, None]))

    def terms_in(self, index: At, rows: Row) -> Outputs:
        positions, classes, xp = index.positions, index.classes, namespace(index.positions)
        check_range(positions, rows.width + 1, least=NO_TERM)
        if not is_traced(positions) and (positions == 0).any():
            raise JaxplainError("Nothing predicts the token at position 0. Give later ones.")
        if classes is None:
            ids = jnp.where(rows.real, rows.require("input_ids"), -1)
            classes = jnp.take_along_axis(ids, positions, -1, mode="fill", fill_value=-1)
        before = xp.where(positions > 0, positions - 1, xp.where(positions == NO_TERM, NO_TERM, rows.width))
        return Outputs(classes, before, index.against)

    def index(self, outputs: Outputs) -> At:
        before = super().index(outputs)
        return before._replace(positions=before.positions + (before.positions != NO_TERM))
