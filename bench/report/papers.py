"""The tables of reproduction.md."""

from bench.common import RESULTS, recorded, table
from bench.papers.tables import PUBLISHED, cell, facts, step_text


def _steps(paper):
    return recorded(RESULTS / "papers" / f"{paper}.json")


def _commands(paper, names):
    return ", ".join(dict.fromkeys(f"`{_steps(paper)[name]['command']}`" for name in names))


def paper_step(paper, name):
    return step_text(paper, name, _steps(paper)[name])


def _place(method, means, higher_is_better):
    sign = 1 if higher_is_better else -1
    return f"{1 + sum(sign * own > sign * means[method] for own in means.values())} of {len(means)}"


def _standing(paper, name, method, metric):
    """The paper's own method, against the best of those that the paper also reports."""
    step, published = _steps(paper)[name], PUBLISHED[paper][name][metric]
    higher = step["higher_is_better"][metric]
    results = {key: row[metric] for key, row in step["results"].items() if key in published}
    means = {key: own["mean"] for key, own in results.items()}
    rival = (max if higher else min)(sorted(means.keys() - {method}), key=means.get)
    return (
        f"{cell(results[method])}, {_place(method, means, higher)}",
        f"{published[method]}, {_place(method, {key: published[key] for key in means}, higher)}",
        f"{rival} {cell(results[rival], higher)}",
    )


def paper_sets(paper, method, *names):
    rows = []
    for name in names:
        step = _steps(paper)[name]
        metrics = [metric for metric, own in PUBLISHED[paper][name].items() if len(own) > 1]
        for place, metric in enumerate(metrics):
            about = [f"{name}: {facts(step)}" if place == 0 else "", metric]
            rows.append([*about, *_standing(paper, name, method, metric)])
    headings = "Data and model", "Metric", f"{method}, and its place", "Published", "Our best other method"
    return f"{_commands(paper, names)}\n\n{table(headings, rows)}"


def wu_ong_sets(*names):
    steps, rows = _steps("wu_ong"), []
    for name in names:
        ((metric, higher),) = steps[name]["higher_is_better"].items()
        deletion = {method: cell(row[metric], higher) for method, row in steps[name]["results"].items()}
        seeds = {method: row["Pearson r"] for method, row in steps[f"{name}/seeds"]["results"].items()}
        published = PUBLISHED["wu_ong"].get(f"{name}/seeds", {}).get("Pearson r", {})
        rows += [
            [f"{name}: {facts(steps[name])}", metric, *deletion.values()],
            ["", f"r between seeds, {seeds['GS']['n']} tokens", *map(cell, seeds.values()), ""],
        ]
        if published:
            rows.append(["", "published r", *(published.get(method, "") for method in deletion)])
    return f"{_commands('wu_ong', names)}\n\n{table(('Data and model', 'Measure', *deletion), rows)}"


TABLES = (paper_step, paper_sets, wu_ong_sets)
