"""Gathering what each text gave into a report."""

import platform
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxplain.evaluation.evaluator import Observed, sharing_groups
from jaxplain.evaluation.statistics import RESAMPLES, Observations, paired_test, summarise
from jaxplain.methods.registry import Call
from jaxplain.metrics.overlap import top_tokens
from jaxplain.metrics.registry import Measure
from jaxplain.records import ReportRecord
from jaxplain.version import VERSION


def build_report(
    observed: Iterable[Observed],
    calls: Mapping[str, Call],
    brought: Iterable[str],
    measures: Mapping[str, Measure],
    seed: int,
    compare_to: str | None,
    spell: Callable[[Iterable[int]], list[str]],
) -> tuple[ReportRecord, list[str]]:
    """The report, and those of its notes that call for a warning."""
    tables: dict[str, dict[str, Observations]] = defaultdict(
        lambda: {k: Observations(m) for k, m in measures.items()}
    )
    seconds: dict[str, float] = defaultdict(float)
    remarks: Counter[str] = Counter()
    texts = 0
    for texts, own in enumerate(observed, 1):
        remarks.update(dict.fromkeys(own["notes"], 1))
        for method, spent in own["seconds"].items():
            seconds[method] += spent
        for method, by_metric in own["statistics"].items():
            for key, entry in by_metric.items():
                if entry:
                    tables[method][key].add(texts, *entry)

    names = [*(key for key in calls if key != "random"), *brought, "random"]
    layered = {
        name: [key for key in seconds if key.rpartition("[")[0] == name and key not in names]
        for name in calls
    }
    methods = [key for name in names for key in layered.get(name) or [name]]
    results = {
        method: {key: summarise(own, seed) for key, own in tables[method].items()} for method in methods
    }
    for method, key in product(methods, measures):
        own_table, result = tables[method][key], results[method][key]
        if compare_to in methods and method != compare_to:
            result["against"] = {
                "method": compare_to,
                **paired_test(own_table, tables[compare_to][key], seed),
            }
        if measures[key].metric.needs == "rarity" and result["n"]:
            lists = top_tokens(own_table.means(), measures[key].classes, measures[key].options["k"])
            result["top_tokens"] = [spell(own_table.token_ids()[own].tolist()) for own in lists]
    ceilings = [key for key, call in calls.items() if call.method.searches]
    comparisons = {}
    for key, measure in measures.items():
        ranked = [
            method
            for method in methods
            if method not in ceilings and results[method][key]["mean"] is not None
        ]
        ranked.sort(key=lambda method: results[method][key]["mean"], reverse=measure.metric.higher_is_better)
        if len(ranked) > 1:
            test = paired_test(tables[ranked[0]][key], tables[ranked[1]][key], seed)
            comparisons[key] = {"leader": ranked[0], "runner_up": ranked[1], **test}

    cautions = [f"{note} ({count:,} of {texts:,} texts.)" for note, count in remarks.items()]
    if compare_to is not None and compare_to not in methods:
        cautions.append(
            f"{compare_to} has a row for each layer, so nothing is compared to it. Name one layer."
        )
    cautions += [
        f"No text counts for {key} with {', '.join(empty)}. Check its protocol against the input."
        for key in measures
        if (empty := [method for method in methods if not results[method][key]["n"]])
    ]
    notes = [f"{key} {call.method.caveat}." for key, call in calls.items() if call.method.caveat]
    notes += [
        f"{', '.join(group)} share their passes, so each has the time of all together."
        for group in sharing_groups(calls)
        if len(group) > 1
    ]
    run = {
        "texts": texts,
        "seed": seed,
        "resamples": RESAMPLES,
        "methods": [_described(call) for call in calls.values()],
        "device": jax.devices()[0].device_kind,
        "versions": {
            "python": platform.python_version(),
            "jax": jax.__version__,
            "jaxplain": VERSION,
        },
    }
    masks = {key: call.chain[-1].arrays.get("head_mask") for key, call in calls.items() if call.compiled}
    if masks := {key: _as_bits(own) for key, own in masks.items() if own is not None}:
        run["head_masks"] = masks
    protocols = {key: _protocol(measure) for key, measure in measures.items()}
    record = ReportRecord(
        results=results,
        protocols=protocols,
        comparisons=comparisons,
        seconds={method: seconds[method] for method in methods if method in seconds},
        run=run,
        notes=cautions + notes,
    )
    return record, cautions


def _as_bits(mask: Any) -> str:
    return " ".join("".join(map(str, block)) for block in np.asarray(mask, int))


def _described(call: Call) -> str:
    """The method with the options that were given, as one would type it."""
    options = (
        {name: repr(value)[:80] for name, value in call.arrays.items()}
        if call.method.padded
        else dict(call.static)
    )
    if len(call.chain) > 1:
        options["base"] = _described(call.chain[1]).replace(",", ";")
    return ":".join(
        filter(None, [call.method.name, ",".join(f"{name}={value}" for name, value in options.items())])
    )


def _protocol(measure: Measure) -> dict[str, Any]:
    metric = measure.metric
    protocol = {
        "description": metric.description,
        "higher_is_better": metric.higher_is_better,
        "options": {name: getattr(value, "item", lambda v=value: v)() for name, value in measure.settings},
    }
    if metric.random_orders > 1:
        protocol["description"] = (
            f"{metric.description} The random floor averages {metric.random_orders} orders, "
            "every other one the reverse of the last."
        )
    if curve := metric.curve(measure.options):
        protocol |= {"x_label": curve.x_label, "y_label": curve.y_label}
    return protocol
