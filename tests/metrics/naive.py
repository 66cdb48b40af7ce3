"""The protocols as plain loops over lists, one text and one forward pass at a time."""

import math
from fractions import Fraction

import numpy as np
from scipy.special import softmax

import jaxplain as jx

WIDTH = 32


class Text:
    def __init__(self, params, batch, scores, row):
        real = batch["attention_mask"][row] == 1
        self.params, self.scores = params, np.asarray(scores)[row][real]
        self.fields = {name: values[row][real].tolist() for name, values in batch.items()}
        self.size = int(real.sum())

    def ranked(self, unit="token", specials=False):
        """Lists of positions, the best first."""
        units = {}
        for place in range(self.size):
            if specials or not self.fields["special_tokens_mask"][place]:
                units.setdefault(place if unit == "token" else self.fields["word_ids"][place], []).append(
                    place
                )
        return sorted(units.values(), key=lambda places: -sum(self.scores[places]))

    def probabilities(self, units=(), removal="delete"):
        ids, gone = dict(self.params.config.special_ids), {place for unit in units for place in unit}
        tokens = []
        for place, (token, kind) in enumerate(
            zip(self.fields["input_ids"], self.fields["token_type_ids"], strict=True)
        ):
            if place not in gone:
                tokens.append((token, kind, 1, 1))
            elif removal != "delete":
                tokens.append((ids["pad" if removal == "pad" else "mask"], kind, 1, int(removal != "hide")))
        tokens = tokens or [(ids["pad"], 0, 1, 1)]
        columns = np.array(tokens + [(0, 0, 0, 0)] * (WIDTH - len(tokens))).T
        batch = dict(zip(("input_ids", "token_type_ids", "attention_mask", "key_mask"), columns, strict=True))
        return softmax(np.asarray(jx.logits(self.params, batch), float))

    def steps(self, removal, unit):
        """The predicted class's probability: intact, and at each tenth."""
        ranked, target = self.ranked(unit), self.probabilities().argmax()
        return np.array(
            [self.probabilities(ranked[: share(j, 10, ranked)], removal)[target] for j in range(11)]
        )

    def predicted(self, units=(), removal="mask"):
        return self.probabilities(units, removal).argmax()


def share(numerator, denominator, units):
    return math.ceil(Fraction(numerator, denominator) * len(units))
