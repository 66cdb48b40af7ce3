"""Each paper's main claims, as the comparisons that decide them."""

from dataclasses import dataclass
from itertools import product
from typing import Literal


@dataclass(frozen=True)
class Claim:
    """Each of `rows` stands as `expected` to an experiment's reference, in each of `metrics` or else in all."""

    paper: str
    statement: str
    experiments: tuple[str, ...]
    rows: tuple[str, ...]
    metrics: tuple[str, ...] = ()
    expected: Literal["worse", "better"] = "worse"

    def standings(self, results):
        metrics = self.metrics or next(iter(results.values()))
        return [results[row][metric]["standing"] for row, metric in product(self.rows, metrics)]

    def tally(self, results):
        """How many comparisons are clearly for it, how many clearly against it, and how many there are."""
        standings = self.standings(results)
        agreeing = standings.count(self.expected)
        return agreeing, len(standings) - agreeing - standings.count(None), len(standings)

    def verdict(self, results):
        agreeing, opposing, total = self.tally(results)
        if opposing:
            return "does not hold"
        return "holds" if agreeing == total else "undecided"


def _printed(*data_sets):
    return tuple(f"{name}/printed" for name in data_sets)


_GRADSAM = ("sst2/printed", "sst2/gold", *_printed("ag_news", "imdb", "multirc"))
_GRADSAM_METRICS = ("keep top k, F1", "accuracy drop")
_ATTCAT = _printed("sst2", "qqp", "mnli", "amazon", "yelp", "imdb")
_BY_CLASS = ("Grads", "AttGrads", "PartialLRP", "TransAtt", "CAT")
_MASKS = ("sst2/masks", "qqp/masks")
_WU_ONG = ("sst5", "tweets", "imdb", "yelp5")
_FOUR = ("GS", "GI", "LRP", "LAT")
_ALLENNLP = ("Simple", "Smooth", "Integrated")
_THERMOSTAT = ("GradientShap", "LIME", "GradxAct", "DeepLiftShap")  # the paper has three others ahead

CLAIMS = (
    Claim(
        "gradsam", "It beats gradients and attention", _GRADSAM, ("Gradient", "[CLS] Att"), _GRADSAM_METRICS
    ),
    Claim(
        "gradsam",
        "It beats its four ablations",
        _GRADSAM,
        ("Att", "Att-Grad", "Att-Grad-R", "Att×Att-Grad"),
        _GRADSAM_METRICS,
    ),
    Claim(
        "gradsam",
        "It beats FRESH, which trains a second model",
        ("sst2/fresh", "ag_news/fresh"),
        ("Gradient, trained", "[CLS] Att, trained"),
    ),
    Claim(
        "attcat",
        "It is more faithful than seven others",
        _ATTCAT,
        ("RawAtt", "Rollout", *_BY_CLASS),
        ("AOPC", "LOdds"),
    ),
    Claim("attcat", "Its ranking differs most between classes", _ATTCAT, _BY_CLASS, ("Kendall τ",)),
    Claim(
        "attcat",
        "It finds answers better than attention",
        _printed("squad_v1", "squad_v2"),
        ("RawAtt", "Rollout"),
        ("hits in the top 20",),
    ),
    Claim(
        "mask_lrp",
        "It is more faithful than nine others",
        _printed("sst2", "imdb", "yelp", "mnli", "qqp"),
        ("RawAtt", "Rollout", "LRP", "PartialLRP", "GAE", "CAM", "GradCAM", "AttCAT", "ALTI"),
    ),
    Claim("mask_lrp", "It beats the same method without a mask", _printed("sst2"), ("GAE",)),
    Claim("mask_lrp", "Its heads beat random heads", _MASKS, ("random",), ("AOPC",)),
    Claim(
        "mask_lrp", "Both kinds of head are needed", _MASKS, ("positional only", "syntactic only"), ("AOPC",)
    ),
    Claim("mask_lrp", "Letting the other heads back in does harm", _MASKS, ("all heads",), ("AOPC",)),
    Claim(
        "mask_lrp",
        "It finds answers better than three others",
        tuple(f"squad_v{version}/{reader}" for version in (1, 2) for reader in ("bert", "gpt2", "roberta")),
        ("Rollout", "RawAtt", "AttCAT"),
    ),
    Claim("wu_ong", "Gradients and LRP beat attention", _printed(*_WU_ONG), _FOUR[:3], expected="better"),
    Claim(
        "wu_ong",
        "Scores agree across seeds",
        tuple(f"{name}/seeds" for name in _WU_ONG),
        _FOUR,
        expected="better",
    ),
    Claim("wu_ong", "Scores agree across data sets", ("sst5/tweets", "sst5/all"), _FOUR, expected="better"),
    Claim(
        "decoded_grad_cam", "It beats Grad-CAM at the embeddings", _printed("sst2", "ag_news"), ("Grad-CAM",)
    ),
    Claim("decoded_grad_cam", "It beats three gradient methods", _printed("sst2"), _ALLENNLP),
    Claim("decoded_grad_cam", "It beats four of seven others", _printed("ag_news"), _THERMOSTAT),
    Claim(
        "decoded_grad_cam",
        "A middle layer beats the first and the last",
        ("sst2/layers", "ag_news/layers"),
        ("Decoded[0]", "Decoded[12]"),
    ),
    Claim(
        "decoded_grad_cam",
        "Its classes share the fewest top tokens",
        ("sst2/overlap",),
        ("Grad-CAM", *_ALLENNLP),
    ),
    Claim(
        "decoded_grad_cam",
        "Its classes share the fewest top tokens",
        ("ag_news/overlap",),
        ("Grad-CAM", "Shapley", "Occlusion", "Integrated", *_THERMOSTAT),
    ),
)
