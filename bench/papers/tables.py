"""A paper's results as Markdown, beside its published figures."""

import json
from pathlib import Path

from bench.common import recorded, table

PUBLISHED = json.loads((Path(__file__).parent / "published.json").read_text(encoding="utf-8"))
_MARKS = {"better": " ▲", "worse": " ▼", None: ""}


def standing(result, higher_is_better):
    """Whether a method is "better" or "worse" than the one it was compared to, or None if its test cannot tell."""
    test = result.get("against", {})
    if test.get("p_value") is None or test["p_value"] >= 0.05:
        return None
    return "better" if (test["difference"] > 0) == higher_is_better else "worse"


def _cell(result, higher_is_better):
    if result["mean"] is None:
        return "none"
    interval = "" if None in result["ci95"] else " [{:.3f}, {:.3f}]".format(*result["ci95"])
    return f"{result['mean']:.3f}{interval}{_MARKS[standing(result, higher_is_better)]}"


def _plain(value):
    if isinstance(value, list):
        return " ".join(f"`` {token} ``" for token in value)
    return f"{value:.3f}" if isinstance(value, float) else value


def _results_table(step, published):
    results, better = step["results"], step.get("higher_is_better", {})
    metrics = list(next(iter(results.values())))
    columns = {"Method": list(results)}
    for metric in metrics:
        columns[metric] = [_cell(row[metric], better.get(metric)) for row in results.values()]
        if theirs := published.get(metric):
            # The paper gives one mean for all of its random masks.
            columns[f"{metric}, published"] = [
                theirs.get(name, theirs.get(name[:-2], "")) for name in results
            ]
    return table(columns, zip(*columns.values(), strict=True))


def step_text(paper, name, step):
    facts = [f"`{step['command']}`"]
    if "model" in step:
        counted = {own["n"] for row in step.get("results", {}).values() for own in row.values()} - {
            step["texts"]
        }
        sizes = f"{step['texts']} texts" + (f" (n = {min(counted)} or more)" if counted else "")
        facts.insert(0, f"`{step['model']}`, {sizes}, accuracy {step['accuracy']:.1%}.")
    if "results" in step:
        body = _results_table(step, PUBLISHED[paper].get(name, {}))
    else:
        body = table(step["rows"][0], [map(_plain, row.values()) for row in step["rows"]])
    return f"### {name}\n\n{' '.join(facts)}\n\n{body}\n"


def write_tables(paper, folder):
    steps = [step_text(paper, name, step) for name, step in recorded(folder / f"{paper}.json").items()]
    key = "▲ and ▼ mark a method that is better or worse, at p < 0.05, than the one that it is tested against.\n"
    (folder / f"{paper}.md").write_text("\n".join([f"## {paper}\n", key, *steps]), encoding="utf-8")
