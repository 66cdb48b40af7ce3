"""A paper's results as Markdown, beside its published figures."""

import json
import re
from pathlib import Path

from bench.common import recorded, table, with_interval

PUBLISHED = json.loads((Path(__file__).parent / "published.json").read_text(encoding="utf-8"))
_MARKS = {"better": " ▲", "worse": " ▼", None: ""}


def standing(result, higher_is_better):
    """Whether a method is "better" or "worse" than the one it was compared to, or None if its test cannot tell."""
    test = result.get("against", {})
    if test.get("p_value") is None or test["p_value"] >= 0.05:
        return None
    return "better" if (test["difference"] > 0) == higher_is_better else "worse"


def cell(result, higher_is_better=None):
    """With `higher_is_better`, marked by its test."""
    return with_interval(result) + (
        "" if higher_is_better is None else _MARKS[standing(result, higher_is_better)]
    )


def _plain(value):
    if isinstance(value, list):
        return " ".join(f"`` {token} ``" for token in value)
    return f"{value:.3f}" if isinstance(value, float) else value


def results_table(step, published):
    results, better = step["results"], step.get("higher_is_better", {})
    columns, intact = {"Method": list(results)}, ""
    for metric in next(iter(results.values())):
        if metric.startswith("intact"):  # the same for every method
            theirs = "".join(f"; published, {own}" for own in published.get(metric, {}).values())
            intact = f"\n\nThe {metric} is {cell(results['random'][metric])}{theirs}."
            continue
        columns[metric] = [cell(row[metric], better.get(metric)) for row in results.values()]
        if theirs := published.get(metric):
            columns[f"{metric}, published"] = [theirs.get(name, "") for name in results]
    return table(columns, zip(*columns.values(), strict=True)) + intact


def published_for(paper, name):
    """An experiment's own figures, or else those of its data set, which metrics of the same name stand beside."""
    return PUBLISHED[paper].get(name) or PUBLISHED[paper].get(name.partition("/")[0], {})


def facts(step):
    judged = step["results"] if "higher_is_better" in step else {}  # a correlation counts words, not texts
    counted = {own["n"] for row in judged.values() for own in row.values()} - {step["texts"]}
    sizes = f"{step['texts']:,} texts" + (f" (n ≥ {min(counted)})" if counted else "")
    model = re.sub(
        r"-\w+-(\d+)x(\d+)-(files|hub)-\w+-seed\d+$",
        lambda found: f" after {found[2]} × {int(found[1]):,} training texts",
        step["model"].rpartition("/")[2],
    )
    return f"{model}, accuracy {step['accuracy']:.1%} on {sizes}"


def step_text(paper, name, step):
    parts = [f"`{step['command']}`" + (f": {facts(step)}." if "model" in step else "")]
    if "results" in step:
        parts.append(results_table(step, published_for(paper, name)))
    if "rows" in step:
        parts.append(table(step["rows"][0], [map(_plain, row.values()) for row in step["rows"]]))
    parts += [f"![{Path(file).stem}]({file})" for file in step.get("figures", ())]
    return "\n\n".join(parts)


def write_tables(paper, folder):
    steps = [
        f"### {name}\n\n{step_text(paper, name, step)}\n"
        for name, step in recorded(folder / f"{paper}.json").items()
    ]
    key = "▲ and ▼ mark a method that is better or worse, at p < 0.05, than the one that it is tested against.\n"
    (folder / f"{paper}.md").write_text("\n".join([f"## {paper}\n", key, *steps]), encoding="utf-8")
