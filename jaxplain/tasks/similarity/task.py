"""How alike two texts are, by embeddings that are made apart. It is a regression on the pair."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxplain.basics.arrays import ratio
from jaxplain.inputs.text.embedder import Embedder
from jaxplain.models.config import Config
from jaxplain.models.families.family import Family
from jaxplain.models.row import Row
from jaxplain.models.similarity import SimilarityHead, pooling_weights
from jaxplain.models.targets.target import Outputs
from jaxplain.results.explanation import SIMILARITY_LABEL
from jaxplain.tasks.classification.task import OfWholeText


class Similarity(OfWholeText):
    name = "similarity"
    architecture = "Model"
    fixed_labels = (SIMILARITY_LABEL,)
    head = SimilarityHead
    has_probabilities = False
    default_metric = "top_k_drop"  # once all words are gone, two texts are alike again
    query_sequence = None

    @classmethod
    def configure(cls, config: Config, labels: tuple[str, ...]) -> Config:
        layout = replace(config.layout, mean_pooling=True, reads_last=False)
        return replace(
            super().configure(config, labels), layout=layout, embedder=config.embedder or Embedder()
        )

    @classmethod
    def head_names(cls, family: Family) -> Mapping[str, str]:
        return {}

    @classmethod
    def is_stored(cls, family: Family, architecture: str, tensors: Collection[str]) -> bool:
        """Any body can embed. Whether it should is for modules.json or the user to say."""
        return False

    @classmethod
    def saved_prefix(cls, family: Family) -> str:
        return ""

    def readout_weights(self, row: Row, output: Outputs | None) -> Float[Array, " T"]:
        """Half for each text."""
        assert self.config.embedder
        poolings = self.config.embedder.pooling
        each = [pooling_weights(row.apart(), own, self.config.float_type) for own in poolings]
        weights = jnp.concatenate(each).sum(0)
        return ratio(weights, 2 * row.apart().total(weights))
