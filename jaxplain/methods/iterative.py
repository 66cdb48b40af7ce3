"""Our own methods: explain, remove the best tokens, and explain what is left."""

from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxplain.basics.arrays import ceil_div
from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.options import Between, Index, Steps
from jaxplain.methods.common import shares
from jaxplain.methods.hidden_states import class_activations
from jaxplain.methods.passes.run import Run
from jaxplain.methods.scoring.binding import Base
from jaxplain.methods.scoring.one_row import Scores, scores_on
from jaxplain.methods.scoring.pure import method
from jaxplain.models.row import Row
from jaxplain.models.targets.removal import Removal, without
from jaxplain.models.targets.task import Objective, Scalar
from jaxplain.models.variants import map_over

_State = tuple[Bool[Array, " T"], Int[Array, " T"]]  # what is removed, and each token's turn
_LOST = -3  # log-odds below which removing more can gain little
_PULL = 3  # of the intact text's scores from then on
_CAVEAT = "adapts its ranking to a removal test, so judge it also under removal modes that it did not use"


def _places(row: Row, scores: Float[Array, " T"], among: Bool[Array, " T"]) -> Int[Array, " T"]:
    """Each token's place by falling score, among some tokens of its own text. Ties go to the earlier."""
    order = jnp.lexsort((-scores, row.segments))
    ahead = jnp.zeros_like(order).at[order].set(jnp.cumsum(among[order]) - among[order])
    in_earlier_texts = jnp.cumsum(counts := row.per_text(among)) - counts
    return ahead - row.per_token(in_earlier_texts)


def _chosen(places: Int[Array, " T"], quota: Int[Array, " T"], attempt: Int[Array, ""]) -> Bool[Array, " T"]:
    """The top `quota` places. Later attempts trade some of them, the last first, for places further down."""
    traded = jnp.maximum(ceil_div(quota, 3), 1)  # places at a time
    taken, given_up = divmod(attempt - 1, jnp.maximum(quota // traded, 1))
    leaves = (quota - 1 - places) // traded == given_up
    enters = (places - quota) // traded == taken
    is_later = (attempt > 0) & (quota > 0)
    return jnp.where(is_later & (leaves | enters), enters, places < quota)


def _after_round(row: Row, state: _State, scores: Float[Array, " T"], chosen: Bool[Array, " T"]) -> _State:
    """What stays is ordered too, so that the last round needs no pass of its own."""
    removed, turns = state
    left, gone = row.candidates & ~removed, row.total((removed | chosen).astype(int))
    done = row.total(removed.astype(int))
    own = jnp.where(chosen, done + _places(row, scores, chosen), gone + _places(row, scores, left & ~chosen))
    return removed | chosen, jnp.where(left, own, turns)


def _check_can_remove(run: Run, removal: Removal) -> None:
    if removal == "delete" and run.config.reads_every_token:
        raise JaxplainError("Deleting could take away the answer being explained. Use removal='mask'.")


@method(
    source="ours",
    objective="probability",
    cost="9 (F + B) + 20 F",
    signed=False,
    class_specific=True,
    caveat=_CAVEAT,
)
def iterative_removal(
    run: Run,
    *,
    base: Base = "attn_lrp",
    rounds: Steps = 10,
    tries: Steps = 5,
    checked_rounds: Index = 4,
    removal: Removal = "mask",
) -> Scores:
    """Ranks from explaining, removing the top share, and explaining again for the same target.

    The first of M tokens to go scores M − 1, and the last 0, so the scores have no gradient. Each of the
    first `checked_rounds` rounds runs the model on `tries` choices and takes the one that lowers the output most.
    """
    _check_can_remove(run, removal)
    row, size = run.row, run.row.total(run.row.candidates.astype(int))

    def best_try(
        removed: Bool[Array, " T"], places: Int[Array, " T"], quota: Int[Array, " T"]
    ) -> Bool[Array, " T"]:
        left = row.candidates & ~removed
        choices = left & jax.vmap(partial(_chosen, places, quota))(jnp.arange(tries))
        objective: Objective = "logit" if callable(run.target) else "probability"

        def output(attempt: Int[Array, ""]) -> Float[Array, " T"]:
            y = row.per_token(
                run.output_on(without(run.model, row, removed | choices[attempt], removal), objective)
            )
            return jnp.where(row.total(choices[attempt].astype(int)) == quota, y, jnp.inf)

        return choices[map_over(output, tries, run.at_once).argmin(0), jnp.arange(row.width)]

    def one_round(state: _State, number: Int[Array, ""]) -> tuple[_State, Bool[Array, " T"]]:
        removed, _ = state
        scores = scores_on(base, run.on(without(run.model, row, removed, removal)))
        left, done = row.candidates & ~removed, row.total(removed.astype(int))
        places, quota = _places(row, scores, left), ceil_div((number + 1) * size, rounds) - done
        chosen = left & (places < quota)
        if tries > 1 and checked_rounds:
            chosen = jax.lax.cond(
                number < checked_rounds, best_try, lambda *_: chosen, removed, places, quota
            )
        return _after_round(row, state, scores, chosen), ~jnp.isfinite(scores)

    start = jnp.zeros_like(row.candidates), jnp.zeros_like(size)
    (_, turns), unranked = jax.lax.scan(one_round, start, jnp.arange(max(rounds - 1, 1)))
    ranks = jnp.where(row.candidates, size - 1 - turns, 0)
    return jnp.where(row.total(unranked.sum(0)) > 0, jnp.nan, ranks)


@method(
    source="ours",
    objective="log_odds",
    cost="7 (F + B)",
    signed=False,
    class_specific=True,
    needs_head_rules=True,
    caveat=_CAVEAT,
)
def iterative_lrp(
    run: Run, *, passes: Steps = 7, depth: Annotated[float, Between(0.01, 1)] = 1.0, removal: Removal = "mask"
) -> Scores:
    """Ranks from CAT under CP's rules, taken again each time that the best tokens have been removed.

    After pass k of n, the share (k / (n + 1))² of the tokens is removed, and at least k of them. The first token
    to go scores 1, the second 1/2, and so on. A backward pass takes the top `depth` of the blocks, and at least one.
    """
    _check_can_remove(run, removal)
    run, row, size = run.under("cp"), run.row, run.row.total(run.row.candidates.astype(int))
    scalar: Scalar = "logit" if callable(run.target) else "log_odds"
    blocks = run.config.encoder_layers or run.config.layers  # a decoder's states lie at no input token
    lowest = min(round((1 - depth) * blocks), blocks - 1)

    def relevance(run: Run) -> Float[Array, " T"]:
        return jnp.stack(class_activations(run, scalar)[lowest:-1]).sum(0)

    def in_shares(scores: Float[Array, " T"]) -> Float[Array, " T"]:
        return jnp.sign(scores) * shares(jnp.where(row.candidates, scores, 0), row)

    def removing(state: _State, scores: Float[Array, " T"], number: int | Int[Array, ""]) -> _State:
        left, done = row.candidates & ~state[0], row.total(state[0].astype(int))
        quota = jnp.maximum(jnp.ceil(size * number**2.0 / (passes + 1) ** 2), number) - done
        return _after_round(row, state, scores, left & (_places(row, scores, left) < quota))

    def later_pass(state: _State, number: Int[Array, ""]) -> tuple[_State, Bool[Array, " T"]]:
        rest = run.on(without(run.model, row, state[0], removal))
        scores = in_shares(relevance(rest))
        if scalar == "log_odds" and run.task.has_probabilities:
            # The intact text's best tokens are also the best to keep.
            is_lost = row.per_token(rest.explained(rest.forward().logits, scalar)) < _LOST
            scores += _PULL * is_lost * in_shares(intact)
        return removing(state, scores, number), ~jnp.isfinite(scores)

    intact = relevance(run)
    first = removing((jnp.zeros_like(row.candidates), jnp.zeros_like(size)), intact, 1)
    (_, turns), unranked = jax.lax.scan(later_pass, first, jnp.arange(2, passes + 1))
    # These fall so fast that a word of several tokens does not gain much by its length.
    ranks = jnp.where(row.candidates, 1 / (1 + turns), 0)
    return jnp.where(row.total(unranked.sum(0) + ~jnp.isfinite(intact)) > 0, jnp.nan, ranks)
