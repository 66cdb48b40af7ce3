"""The log-probability of each term of a response's parts: as the prompt stands, and without its sources."""

import numpy as np
from jaxtyping import Bool, Float

from jaxplain.basics.arrays import entry
from jaxplain.inputs.text.tokens import Encoded
from jaxplain.models.targets.target import Outputs
from jaxplain.runtime.logit_cache import alone
from jaxplain.runtime.logit_requests import LogitRequests, Request

ByTerm = LogitRequests[Float[np.ndarray, "K M"]]  # 0 where there is no term


def _without(removed: Bool[np.ndarray, " N"], text: Encoded, outputs: Outputs) -> ByTerm:
    each_alone = entry(entry(outputs, outputs.counted), np.s_[:, None])
    values = np.zeros(outputs.counted.shape)
    (values[outputs.counted],) = yield Request(
        alone(text.tokens), removed[None], "delete", each_alone, text.rewritten
    )
    return values


def with_all_sources(text: Encoded, outputs: Outputs) -> ByTerm:
    """Those of the tokens that the model wrote are known from the writing."""
    ids, places = text.tokens["input_ids"], np.asarray(outputs.positions) + 1
    if (
        text.written is None
        or outputs.foils is not None
        or (ids[places] != outputs.classes)[outputs.counted].any()
    ):
        return (yield from _without(np.zeros(len(ids), bool), text, outputs))
    return np.where(outputs.counted, text.written[places - len(ids) * outputs.counted], 0)


def without_sources(text: Encoded, outputs: Outputs) -> ByTerm:
    if not (removed := text.tokens["source_ids"] >= 0).any():
        return (yield from with_all_sources(text, outputs))
    return (yield from _without(removed, text, outputs))
