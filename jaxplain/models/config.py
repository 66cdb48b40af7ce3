"""Everything about a model that is fixed at compile time."""

from dataclasses import dataclass, field
from typing import Literal

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxplain.errors import JaxplainError

Precision = Literal["float32", "bfloat16", "float64"]
Task = Literal["classification", "multi_label", "regression", "question_answering", "language_model"]
SPECIAL_ROLES = ("pad", "mask", "cls", "sep", "unk")


@dataclass(frozen=True, kw_only=True)
class Config:
    family: str
    vocabulary_size: int
    width: int
    heads: int
    layers: int
    feed_forward_width: int
    position_rows: int
    position_offset: int = 0  # the row of the position table that the first token reads
    token_types: int = 0
    epsilon: float
    activation: str
    head_activation: str = "tanh"
    is_decoder: bool = False  # causal attention, pre-norm blocks, and a readout at the last token
    scale_by_width: bool = True
    scale_by_depth: bool = False
    hidden_dropout: float
    attention_dropout: float
    head_dropout: float

    task: Task = "classification"
    labels: tuple[str, ...] = ()
    dtype: Precision = "float32"
    save_memory: bool = False  # a backward pass computes each block again
    tile: int | None = None  # the side of attention's tiles, in place of the device's; for tests
    special_ids: tuple[tuple[str, int], ...] = ()
    vocabulary_digest: str | None = None
    readout_skips: int | None = None  # a decoder's classifier reads the last token that has not this id
    name: str = ""
    revision: str | None = None  # the commit on the Hub
    base_model: str | None = None  # the pre-trained checkpoint that this model started from
    checkpoint_config: str = field(default="{}", repr=False)  # config.json as read, for saving

    @property
    def max_length(self) -> int:
        return self.position_rows - self.position_offset

    @property
    def float_type(self) -> DTypeLike:
        """The type of weights, activations and scores."""
        return jnp.float64 if self.dtype == "float64" else jnp.float32

    @property
    def answers_questions(self) -> bool:
        return self.task == "question_answering"

    @property
    def reads_every_token(self) -> bool:
        return self.task in ("question_answering", "language_model")

    def attention_scale(self, layer: int) -> float:
        scale = (self.width // self.heads) ** -0.5 if self.scale_by_width else 1.0
        return scale / (layer + 1) if self.scale_by_depth else scale

    def special_id(self, role: str) -> int:
        ids = dict(self.special_ids)
        if role not in ids:
            raise JaxplainError(
                f"The {role} token's id is unknown for {self.name}. Put the tokenizer's files beside the "
                f"model, or pass load_model(..., special_ids={{'{role}': ID}})."
            )
        return ids[role]

    def check_explainable(self) -> None:
        if self.task == "language_model":
            raise JaxplainError(
                f"{self.name} has no classification or question-answering head, so it has no prediction to "
                "explain. Choose a fine-tuned checkpoint, or train one with `jaxplain finetune`."
            )
