"""Everything about a model that is fixed at compile time."""

from dataclasses import dataclass, field
from typing import Literal

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxplain.errors import JaxplainError

Precision = Literal["float32", "bfloat16", "float64"]
SPECIAL_ROLES = ("pad", "mask", "cls", "sep", "unk")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a family is wired. Any choice goes with any other, and the defaults are BERT's."""

    causal: bool = False  # a token sees only itself and those before it
    pre_norm: bool = (
        False  # norms stand before each branch and the head, not after each sum and the embeddings
    )
    positions_follow_padding: bool = False  # they count from the pad id plus 1, not from 0
    reads_last: bool = False  # a classifier reads the last token, not the first
    framed: bool = True  # a text stands between special tokens


@dataclass(frozen=True, kw_only=True)
class Config:
    """A model's sizes and settings. It is hashable, and a change to it compiles anew."""

    family: str
    layout: Layout = Layout()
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
    scale_by_width: bool = True
    scale_by_depth: bool = False
    hidden_dropout: float
    attention_dropout: float
    head_dropout: float

    task: str = "classification"  # `task_of` gives its object
    reads_every_token: bool = False  # the head gives logits for each token, not for each text
    labels: tuple[str, ...] = ()
    dtype: Precision = "float32"
    save_memory: bool = False  # a backward pass computes each block again
    tile: int | None = None  # the side of attention's tiles, in place of the device's; for tests
    special_ids: tuple[tuple[str, int], ...] = ()
    vocabulary_digest: str | None = None
    readout_skips: int | None = None  # with `reads_last`, the readout is the last token of another id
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
