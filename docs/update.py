"""Fill the docs' generated tables from the registries and from `bench/results/`: `python -m docs.update`."""

import json
import re
from pathlib import Path

from bench.common import table
from jaxplain.methods.registry import all_methods
from jaxplain.metrics.registry import all_metrics

ROOT = Path(__file__).parents[1]


def results(name):
    return json.loads((ROOT / "bench" / "results" / f"{name}.json").read_text())


def methods():
    yes = {True: "yes", False: "no"}
    rows = [
        (f"`{name}`", own.summary, own.source, yes[own.signed], yes[own.class_specific], own.cost)
        for name, own in all_methods().items()
        if own.source != "registered"
    ]
    return table(("Method", "Scores", "Source", "Signed", "By class", "Cost"), sorted(rows))


def metrics():
    rows = [
        (f"`{name}`", "higher" if own.higher_is_better else "lower", own.description)
        for name, own in all_metrics().items()
    ]
    return table(("Metric", "Better", "Measures"), sorted(rows))


def decoy():
    runs = results("decoy")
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


def gradsam_speed():
    runs = [results("speed")["gradsam"][dtype] for dtype in ("float32", "bfloat16")]
    lines = {
        "Texts a second": lambda own: f"{own['texts_per_second']:.0f}",
        "Share of matmul peak": lambda own: f"{own['share_of_peak']:.0%} of {own['peak_gflops']:.0f} GFLOP/s",
        "Speed over tuned PyTorch at the same precision": lambda own: (
            f"{own['speedup']['pytorch_tuned']:.2f}×"
        ),
        "Speed over the float32 loop": lambda own: (
            f"{runs[0]['seconds']['pytorch_loop'] / own['seconds']['jaxplain']:.1f}×"
        ),
        "Mean Spearman with float32": lambda own: f"{own.get('spearman_with_float32', 1):.4f}",
        "Compiling": lambda own: f"{own['compile_seconds']:.1f} s",
        "Peak memory of the process": lambda own: f"{own['peak_gigabytes']:.1f} GB",
    }
    return table(("", "float32", "bfloat16"), [(name, *map(line, runs)) for name, line in lines.items()])


def other_speeds():
    speed = results("speed")
    peers = {"pytorch_tuned": "tuned PyTorch", "pytorch_loop": "the loop", "captum": "batched Captum"}

    def against(job):
        ratios = ", ".join(f"{ratio:.2f}× {peers[peer]}" for peer, ratio in speed[job]["speedup"].items())
        return f"{speed[job]['seconds']['jaxplain']:.1f} s", f"{ratios} in speed"

    def beside_gradsam(name):
        return (
            f"{speed['sharing']['seconds'][name]:.1f} s",
            f"{speed['sharing']['times_gradsam'][name]:.2f}× the time of `gradsam`",
        )

    memory, (time, ratios) = speed["integrated_gradients"]["peak_gigabytes_by_steps"], against("evaluation")
    rows = [
        ("`sharing`", "Ten one-pass methods, 128 sentences", *beside_gradsam("ten_methods")),
        ("", "`transformer_attribution`", *beside_gradsam("transformer_attribution")),
        ("`integrated_gradients`", "25 steps, 16 sentences", *against("integrated_gradients")),
        ("", "Peak memory", "", f"{memory['16']:.2f} GB at 16 steps, {memory['512']:.2f} GB at 512"),
        (
            "`evaluation`",
            "Eight methods against `aopc` and `log_odds`, 32 sentences",
            time,
            f"{ratios}; {speed['evaluation']['share_of_peak']:.0%} of peak",
        ),
        ("`penalty`", "Three AdamW steps with the Grad-SAM penalty, 32 sentences", *against("penalty")),
    ]
    return table(("Job", "What", "Time", "Result"), rows)


TABLES = {own.__name__: own for own in (methods, metrics, decoy, gradsam_speed, other_speeds)}


def filled(page):
    def region(match):
        name = match[1]
        return f"<!-- {name} -->\n{TABLES[name]()}\n<!-- /{name} -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", region, page, flags=re.S)


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


if __name__ == "__main__":
    for path in pages():
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
