"""Everything about a model that is fixed at compile time."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxplain.basics.errors import JaxplainError
from jaxplain.basics.platforms import platform
from jaxplain.inputs.text.embedder import Embedder

Precision = Literal["float32", "bfloat16", "float64"]
# How a product takes its inputs: as they are, each split into several bfloat16 parts, or rounded to one.
Arithmetic = Literal["exact", "split", "rounded"]
WeightType = Literal["bfloat16", "int8"]
SPECIAL_ROLES = ("pad", "mask", "cls", "sep", "unk")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a family is wired. Any choice goes with any other, and the defaults are BERT's."""

    causal: bool = False  # a token sees only itself and those before it
    pre_norm: bool = False  # norms precede branches and the head, and do not follow sums and embeddings
    positions_follow_padding: bool = False  # they count from the pad id plus 1, not from 0
    reads_last: bool = False  # a classifier reads the last token, not the first
    framed: bool = True  # a text stands between special tokens
    mean_pooling: bool = False  # a classifier reads the mean of the tokens, and not one of them
    rms_norm: bool = False  # norms do not centre, and have no bias
    branch_norms: bool = False  # a further norm stands at the end of each branch
    gated: bool = False  # half of the feed-forward network's features are activated, and multiply the others
    encoder_decoder: bool = False  # `causal` is then the encoder's, and the decoder's blocks change it


class Rotation(NamedTuple):
    """Rotary positions (Su et al. 2021): features i and i + F turn by the position times frequency i of F."""

    frequencies: tuple[float, ...]  # features past the first 2F stay as they are
    gain: float = 1.0


class Routing(NamedTuple):
    """A mixture of experts."""

    experts: int
    width: int  # of each
    shared_width: int = 0  # of one more, which every token takes
    chosen: int = 1  # by each token
    normalises: bool = True  # the weights of those to a sum of 1


class Recurrence(NamedTuple):
    """The sizes of a Gated DeltaNet."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    convolution: int  # its tokens

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """What steers the choice of each written token, under the names of generation_config.json."""

    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    min_length: int = 0  # with the prompt
    min_new_tokens: int = 0
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    sequence_bias: tuple[tuple[tuple[int, ...], float], ...] = ()
    forced_bos_token_id: tuple[int, ...] = ()
    forced_eos_token_id: tuple[int, ...] = ()
    refused: tuple[str, ...] = ()  # settings under which no response can be written, as name=value


@dataclass(frozen=True, kw_only=True)
class Config:
    """A model's sizes and settings. It is hashable, and a change to it compiles anew."""

    family: str
    is_wrapped: bool = False  # a user's own function, which takes one text a row, with no gap in it
    layout: Layout = Layout()
    vocabulary_size: int
    width: int
    heads: int
    layers: int
    feed_forward_width: int
    position_rows: int
    limit_reason: str = ""  # a clause to follow `max_length` in a message, where the checkpoint takes more
    position_offset: int = 0  # the row of the position table that the first token reads
    token_types: int = 0
    epsilon: float
    activation: str
    head_activation: str = "tanh"
    embedding_width: int | None = None  # where it is not `width`
    key_heads: int | None = None  # where it is not `heads`
    head_size: int | None = None  # where it is not width / heads
    absent: tuple[str, ...] = ()  # parts of its family that this model lacks
    unbiased: tuple[str, ...] = ()
    windows: tuple[int | None, ...] = ()  # for each block, the greatest distance that it sees
    rotations: tuple[Rotation, ...] = field(default=(), repr=False)  # for each block
    routing: Routing | None = None  # in the place of the feed-forward network
    recurrence: Recurrence | None = None  # in the place of attention
    keys_from: int | None = None  # the earlier block whose keys and values a block reads
    encoder_layers: int = 0  # the first blocks. Each of a decoder's counts as two: one for each attention
    reads_encoder: bool = False  # a block's keys and values are of the encoder's output
    decoder_start: int | None = None  # the id of its first token
    token_input_width: int = 0  # of a further embedding that each block has for a token
    block_changes: tuple[tuple[tuple[str, Any], ...], ...] = field(default=(), repr=False)  # see `for_block`
    offset_rows: int = 0  # of the table of relative positions
    offset_buckets: tuple[int, ...] = field(default=(), repr=False)  # the row for each offset from -R to R
    offset_terms: tuple[str, ...] = ()  # DeBERTa's products: content to position, and position to content
    word_scale: float = 1.0  # part of the word embeddings
    input_scale: float = 1.0  # applied to them, and so to `inputs_embeds` too
    branch_scale: float = 1.0  # of what each branch adds
    logit_scale: float = 1.0  # of a language model
    logit_cap: float | None = None  # of a language model
    score_divisor: float | None = None  # its root divides the scores, where that is not the head's size
    scale_by_width: bool = True
    scale_by_depth: bool = False
    hidden_dropout: float
    attention_dropout: float
    head_dropout: float

    task: str = "classification"  # `task_of` gives its object
    reads_every_token: bool = False  # the head gives logits for each token, not for each text
    labels: tuple[str, ...] = ()
    embedder: Embedder | None = None  # of a similarity model
    reports_logit: bool = False  # a reranker that declares no activation for its score
    fresh_weight: float | None = None  # the first that was drawn for a new head, which training moves
    dtype: Precision = "float32"
    full_precision: bool = False  # of a pass that takes none of an accelerator's short cuts
    save_memory: bool = False  # a backward pass computes each block again
    tile: int | None = None  # the side of attention's tiles, in place of the device's; for tests
    special_ids: tuple[tuple[str, int], ...] = ()
    vocabulary_digest: str | None = None
    readout_skips: int | None = None  # with `reads_last`, the readout is the last token of another id
    stop_ids: tuple[int, ...] = ()  # that end a response
    decoding: Decoding = Decoding()
    name: str = ""
    revision: str | None = None  # the commit on the Hub
    base_model: str | None = None  # the pre-trained checkpoint that this model started from
    checkpoint_config: str = field(default="{}", repr=False)  # the settings as read, for saving

    @property
    def max_length(self) -> int:
        return self.position_rows - self.position_offset

    @property
    def float_type(self) -> DTypeLike:
        """The type of activations and scores, and unless `load_model` is told otherwise of weights."""
        return jnp.float64 if self.dtype == "float64" else jnp.float32

    @property
    def arithmetic(self) -> Arithmetic:
        if self.dtype == "bfloat16":
            return "rounded"
        splits = self.dtype == "float32" and platform().splits_float32 and not self.full_precision
        return "split" if splits else "exact"

    def for_block(self, layer: int) -> Self:
        """With the fields in which that block differs."""
        return replace(self, **dict(self.block_changes[layer])) if self.block_changes else self

    @property
    def attending_layers(self) -> list[int]:
        return [layer for layer in range(self.layers) if self.for_block(layer).recurrence is None]

    def unrounded(self) -> Self:
        return replace(self, dtype="float32") if self.dtype == "bfloat16" else self

    def at_full_precision(self) -> Self:
        """A CPU's float32 is that already, so there both kinds of method share their passes."""
        return replace(self.unrounded(), full_precision=not platform().is_cpu)

    @property
    def word_width(self) -> int:
        return self.embedding_width or self.width

    @property
    def input_width(self) -> int:
        """Of all that a token's id looks up."""
        return self.word_width + self.layers * self.token_input_width

    @property
    def embedded_width(self) -> int:
        """Of the first block's input, with any that later blocks have of their own."""
        return self.width * (1 + self.layout.encoder_decoder) + self.layers * self.token_input_width

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def predicts_next_token(self) -> bool:
        writes = self.layout.causal or self.layout.encoder_decoder
        return writes and self.reads_every_token and not self.labels

    @property
    def shares_prefixes(self) -> bool:
        """Whether texts that begin alike can run as a tree."""
        return self.predicts_next_token and self.layout.causal

    @property
    def has_one_stream(self) -> bool:
        """Whether a block's input is all that the blocks from there on need."""
        return not (self.token_input_width or self.encoder_layers) and self.for_block(-1).keys_from is None

    @property
    def pools(self) -> bool:
        return self.layout.mean_pooling and not self.reads_every_token

    @property
    def reads_one_token(self) -> bool:
        return not (self.layout.mean_pooling or self.reads_every_token)

    def attention_scale(self, layer: int) -> float:
        scale = (self.score_divisor or self.head_width) ** -0.5 if self.scale_by_width else 1.0
        return scale / (layer + 1) if self.scale_by_depth else scale

    def first_block_like(self, layer: int) -> int:
        """The first with the same scale, rotation and changes."""
        kinds = [
            (self.attention_scale(own), self.rotations[own : own + 1], self.block_changes[own : own + 1])
            for own in range(layer + 1)
        ]
        return kinds.index(kinds[layer])

    def special_id(self, role: str) -> int:
        ids = dict(self.special_ids)
        if role not in ids:
            raise JaxplainError(
                f"The {role} token's id is unknown for {self.name}. Put the tokenizer's files beside the "
                f"model, or pass special_ids={{'{role}': ID}} to {'wrap_model' if self.is_wrapped else 'load_model'}."
            )
        return ids[role]
