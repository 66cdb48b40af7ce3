"""Pre-trained heads, whose classes are the vocabulary's tokens."""

from collections.abc import Collection, Mapping
from typing import ClassVar

from jaxplain.models.families.family import Family
from jaxplain.models.heads import LMHead
from jaxplain.models.rules import Rules
from jaxplain.models.targets.target import Outputs
from jaxplain.models.targets.task import Logits
from jaxplain.models.transformer import Transformer
from jaxplain.tasks.at_tokens import AtTokens, TermLogits


class LanguageModel(AtTokens):
    """As a task's name, it asks for whichever subclass fits the family."""

    name = "language_model"
    architecture = "LM"
    fixed_labels = ()
    head = LMHead
    query_sequence = None
    is_causal: ClassVar[bool]

    @classmethod
    def head_names(cls, family: Family) -> Mapping[str, str]:
        return family.language_model

    @classmethod
    def is_stored(cls, family: Family, architecture: str, tensors: Collection[str]) -> bool:
        if cls is LanguageModel or cls.is_causal != (family.layout.causal or family.layout.encoder_decoder):
            return False
        if dense := family.language_model.get("dense"):
            return f"{dense}.weight" in tensors
        return architecture.endswith(family.language_model_class)  # a tied head has no weights of its own

    @classmethod
    def class_name(cls, family: Family) -> str:
        return (family.language_model_architecture or family.architecture) + family.language_model_class

    def logits_for(
        self, model: Transformer, result: Logits, output: Outputs, rules: Rules | None
    ) -> TermLogits:
        states = super().logits_for(model, result, output, rules)
        return model.word_logits(states.reshape(-1, states.shape[-1]), rules).reshape(*states.shape[:-1], -1)
