"""What a family must say about itself."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.models.block import Branch
from jaxplain.models.branches.attention import Attention
from jaxplain.models.branches.feed_forward import FeedForward
from jaxplain.models.checkpoints.weights import Stored
from jaxplain.models.config import Config, Layout

Json = Mapping[str, Any]
Names = Mapping[str, str | tuple[str, ...]]  # several for one part are joined along its output
_BESIDE_IMAGES = re.compile(r"^(model\.)?language_model\.(model\.)?")


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that sets a family apart. No other code asks which family a model is of."""

    layout: Layout = Layout()
    architecture: str  # how its class names begin
    prefix: str  # on the weights of the body, when the checkpoint has a head
    settings: Callable[[Json], dict[str, Any]]  # config.json to fields of Config
    defaults: Json = field(default_factory=dict)  # of config.json's keys, where null means something else
    only: Json  # options that we can reproduce at this one value
    special_tokens: Mapping[str, tuple[str, str]]  # for each role, the tokenizer's name and usual spelling
    body: Mapping[str, str]
    blocks: str
    branches: Callable[[Config, int], Sequence[type[Branch]]] = lambda config, layer: (Attention, FeedForward)
    block: Names
    stored_block: Callable[[Config, int], tuple[str, Names]] | None = (
        None  # its name and table, if those vary
    )
    classifier: Mapping[str, str]
    question_answering: Mapping[str, str] = field(default_factory=lambda: {"output": "qa_outputs"})
    tagging: Mapping[str, str] = field(default_factory=lambda: {"output": "classifier"})
    question_answering_prefix: str | None = None  # where that class has a prefix of its own
    language_model: Mapping[str, str]
    language_model_class: str = "ForMaskedLM"
    language_model_architecture: str | None = None  # where that class's name begins otherwise
    language_model_activation: Callable[[Config], str] = lambda config: config.activation
    ties_by_default: bool = True  # the language-model head to the word embeddings
    always_ties: bool = False  # unless the two matrices differ, whatever config.json says
    stores_scales_less_one: bool = False  # of its norms
    whole_scales: tuple[str, ...] = ()  # the norms that are excepted from that
    # From the tensors as a checkpoint may store them, to those that this table names.
    as_listed: Callable[[Config, Mapping[str, Stored]], dict[str, Stored]] = lambda config, tensors: dict(
        tensors
    )
    as_stored: Callable[[Config, dict[str, Any]], dict[str, Any]] = lambda config, tensors: (
        tensors
    )  # and back
    first_block_lacks: tuple[str, ...] = ()
    conv1d: bool = False  # its blocks' projections are PyTorch Conv1D, which stores [in, out]
    head_activation_is_module: bool = True  # DeepLIFT's original set-up sees no other
    embeds_token_types_as_words: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names in config.json, which win
    without_bias: frozenset[str] = field(default_factory=frozenset)  # by their stored names or ours

    @property
    def words_weight(self) -> str:
        return f"{self.prefix}{self.body['words']}.weight"

    @property
    def decoder_weight(self) -> str:
        return f"{self.language_model['decoder']}.weight"

    def with_prefix(self, name: str) -> str:
        """A tensor's name as a classifier's checkpoint would spell it. A bare body's has no prefix."""
        name = _BESIDE_IMAGES.sub("", name).removeprefix(self.question_answering_prefix or "")
        in_body = [*self.body.values(), self.blocks]
        in_body += [
            own.removeprefix(self.prefix) for own in self.classifier.values() if own.startswith(self.prefix)
        ]
        return self.prefix + name if name.split(".")[0] in {own.split(".")[0] for own in in_body} else name


def unreproducible(option: str, value: object) -> JaxplainError:
    return JaxplainError(
        f"sets {option}={value!r}, which jaxplain cannot reproduce. Choose a checkpoint without it."
    )


def sizes(
    config: Json, feed_forward_width: int | None = None, names: Mapping[str, str] = {}
) -> dict[str, Any]:
    """The fields of Config that every family has. `names` gives its own keys for the usual ones."""
    usual = {
        "vocabulary_size": "vocab_size",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "layers": "num_hidden_layers",
        "position_rows": "max_position_embeddings",
    }
    found = {field: config[names.get(key, key)] for field, key in usual.items()}
    return found | {"feed_forward_width": feed_forward_width or config["intermediate_size"]}


def spelled(**spellings: str) -> dict[str, tuple[str, str]]:
    return {role: (role, spelling) for role, spelling in spellings.items()}


PLAIN = {
    "add_cross_attention": False,
    "pruned_heads": {},
    "auto_map": None,
    "per_layer_config": None,
    "configuration_files": None,
    "transformers_weights": "model.safetensors",
    "is_causal": False,
}
