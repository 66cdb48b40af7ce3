"""The log-probabilities of outputs that lie at tokens, in texts from which others were removed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxplain.inputs.text.tokens import Tokens, take
from jaxplain.inputs.token_fields import MODEL_INPUTS
from jaxplain.models.targets.removal import without
from jaxplain.models.targets.target import NO_TERM, Outputs
from jaxplain.models.transformer import Transformer
from jaxplain.runtime.engine import Engine, Work
from jaxplain.runtime.logit_requests import Request
from jaxplain.runtime.outputs import by_shape
from jaxplain.runtime.prefix_tree import log_probabilities_in_tree
from jaxplain.runtime.steps import log_probabilities_step


def changed_texts(model: Transformer, request: Request) -> Iterator[tuple[Tokens, Outputs]]:
    """Each unpadded, with the outputs at the places to which their tokens have moved."""
    row, sets, removal, outputs, rewritten = request
    assert outputs is not None and outputs.positions is not None
    row.require("input_ids")
    counts, in_tree = outputs.counted, model.config.shares_prefixes
    for removed in np.asarray(sets):
        if rewritten and removed.any():
            text: dict[str, Any] = {"input_ids": rewritten(removed)}
            places = outputs.positions + len(text["input_ids"]) - row.width
            if row.decoder_mask is not None:
                text["decoder_mask"] = np.arange(len(text["input_ids"]))[::-1] < row.decoder_mask.sum()
        else:
            changed = without(model, row, removed, removal) if removed.any() else row
            kept = np.asarray(changed.real)
            text = {
                name: own.astype(np.int32)
                for name in MODEL_INPUTS
                if (own := getattr(changed, name)) is not None
            }
            if (
                in_tree
            ):  # the tree has no mask, so hidden tokens are left out, and the others keep their positions
                kept = kept & (changed.key_mask | np.isin(np.arange(row.width), outputs.positions))
                text = {"input_ids": text["input_ids"], "positions": changed.positions}
            text, places = take(text, kept), np.cumsum(kept)[outputs.positions] - 1
        if (places[counts] < 0).any():  # a response whose whole prompt is gone follows one pad token
            ids = np.insert(text["input_ids"], 0, model.config.special_id("pad"))
            text, places = {"input_ids": ids}, places + 1
        if in_tree:
            text.setdefault("positions", np.arange(len(text["input_ids"])))
        text = {name: np.asarray(own, np.int32) for name, own in text.items()}
        yield text, outputs._replace(positions=np.where(counts, places, NO_TERM))


def output_log_probabilities(
    engine: Engine, texts: Sequence[Tokens], outputs: Sequence[Outputs], max_length: int
) -> list[Float[np.ndarray, " K"]]:
    if engine.model.config.shares_prefixes:
        return log_probabilities_in_tree(engine, texts, outputs)
    results = [np.empty(len(own.classes)) for own in outputs]
    for shares, pieces, stacked in by_shape(texts, outputs, max_length):
        for share, values in zip(
            shares, engine.run(Work(log_probabilities_step, pieces, stacked)), strict=True
        ):
            results[share.text][share.numbers] = values[: len(share.numbers)]
    return results
