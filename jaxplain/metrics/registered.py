"""Metrics that users write."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from jaxplain.devices.batching import tokens_at_once
from jaxplain.devices.packing import padded_groups
from jaxplain.errors import JaxplainError
from jaxplain.metrics.metric import BoundMetric, ExplainedTexts, MetricInput, Statistics
from jaxplain.tasks.target import contrast
from jaxplain.text.encoding import length, stack


@dataclass(frozen=True)
class RegisteredMetric(BoundMetric):
    given: tuple[tuple[str, Any], ...] = ()  # the function's options

    function: ClassVar[Callable[..., Any]]

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            inspect.signature(type(self).function).bind(None, None, None, None, **self.options)
        except TypeError as error:
            raise JaxplainError(
                f"Cannot call {self.name}(params, batch, scores, target, ...): {error}."
            ) from error

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.given)

    def ranked_unit(self, text: MetricInput) -> Any:
        return "token"

    def inputs(self, chunk: ExplainedTexts) -> Iterator[tuple[int, str, MetricInput]]:
        """Each with its value as the reference, since the function takes many texts at a time."""
        found = list(super().inputs(chunk))
        tokens = [chunk.texts[number].tokens for number, _, _ in found]
        for members, filled, width in padded_groups([length(own) for own in tokens], tokens_at_once()):
            batch = stack([tokens[own] for own in filled], width, dict(self.config.special_ids).get("pad", 0))
            texts = [found[own][2] for own in filled]
            scores = np.array([np.pad(own.scores, (0, width - len(own.scores))) for own in texts], np.float32)
            targets = np.array([own.target for own in texts], np.int32)
            target = targets if chunk.foil is None else contrast(targets[0], chunk.foil)
            values = np.asarray(
                type(self).function(chunk.model, batch, scores, target, **self.options), float
            )
            if values.shape != targets.shape:
                raise JaxplainError(
                    f"{self.name} gave shape {values.shape} for {len(targets)} texts. Give one number each."
                )
            for member, value in zip(members, values, strict=False):
                number, method, text = found[member]
                yield number, method, replace(text, reference=value)

    def formula(self, text: MetricInput) -> Statistics:
        return Statistics(np.array([text.reference]), counted=not np.isnan(text.reference))
