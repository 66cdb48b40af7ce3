"""Pre-trained checkpoints. They load, lend their head to Decoded Grad-CAM, and are the base of fine-tuning."""

from collections.abc import Collection, Mapping

from jaxplain.families.family import Family
from jaxplain.tasks.task import Task


class LanguageModel(Task):
    name = "language_model"
    architecture = "LM"
    fixed_labels = ()
    reads_every_token = True
    is_pretraining = True

    @classmethod
    def head_names(cls, family: Family) -> Mapping[str, str]:
        return family.language_model

    @classmethod
    def is_stored(cls, family: Family, architecture: str, tensors: Collection[str]) -> bool:
        if dense := family.language_model.get("dense"):
            return f"{dense}.weight" in tensors
        return architecture.endswith(family.language_model_class)  # a tied head has no weights of its own

    @classmethod
    def class_name(cls, family: Family) -> str:
        return (family.language_model_architecture or family.architecture) + family.language_model_class
