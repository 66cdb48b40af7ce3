"""Fill the docs' generated tables from the registries and from `bench/results/`: `python -m bench.report.update`."""

import re
from pathlib import Path

from bench.common import RESULTS, recorded, table
from bench.report import (
    accelerators,
    citing,
    encoder_decoders,
    faithfulness,
    generation,
    newer,
    papers,
    patching,
    serving,
    speed,
    support,
    tasks,
)
from jaxplain.methods.scoring.registry import all_methods
from jaxplain.metrics.registered import RegisteredMetric
from jaxplain.metrics.registry import all_metrics

ROOT = Path(__file__).parents[2]


def methods():
    yes = {True: "yes", False: "no"}
    rows = [
        (f"`{name}`", own.source, yes[own.signed], yes[own.class_specific], own.cost)
        for name, own in all_methods().items()
        if own.source != "registered"
    ]
    return table(("Method", "Paper", "Signed", "By class", "Cost"), sorted(rows))


def metrics():
    rows = [
        (f"`{name}`", "higher" if own.higher_is_better else "lower", own.description())
        for name, own in all_metrics().items()
        if not issubclass(own, RegisteredMetric)
    ]
    return table(("Metric", "Better", "Measures"), sorted(rows))


def decoy():
    runs = recorded(RESULTS / "decoy.json")
    rows = [
        (
            name,
            *(
                f"{share:.1%}"
                for share in (own["clean"], own["flipped"], own["decoy_is_top_word"]["gradsam"])
            ),
        )
        for name, own in runs.items()
    ]
    return table(
        ("Trained with", "Accuracy, clean", "Accuracy, flipped", "Grad-SAM's top word is the decoy"), rows
    )


TABLES = {
    own.__name__: own
    for own in (
        methods,
        metrics,
        decoy,
        *accelerators.TABLES,
        *citing.TABLES,
        *encoder_decoders.TABLES,
        *patching.TABLES,
        *newer.TABLES,
        *serving.TABLES,
        *speed.TABLES,
        *faithfulness.TABLES,
        *generation.TABLES,
        *tasks.TABLES,
        *support.TABLES,
        *papers.TABLES,
    )
}


def filled(page):
    def region(match):
        name, arguments = match.groups()
        return f"<!-- {name}{arguments} -->\n{TABLES[name](*arguments.split())}\n<!-- /{name} -->"

    return re.sub(r"<!-- (\w+)([^>]*) -->.*?<!-- /\1 -->", region, page, flags=re.S)


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


if __name__ == "__main__":
    for path in pages():
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
    faithfulness.plot().savefig(ROOT / "docs" / "choosing.png", dpi=100)
    generation.plot().savefig(ROOT / "docs" / "generation.png", dpi=100)
    speed.plot_lengths().savefig(ROOT / "docs" / "lengths.png", dpi=100)
