"""The tables and the plot of choosing.md."""

from bench.common import RESULTS, recorded, table, with_interval
from bench.faithfulness import GREEDY, MAIN, OTHERS
from bench.frontier import DELETING, KEEPING, METHODS, MODELS, TESTED

_MARKS = dict(zip([*METHODS, "iterative_removal"], "osD^vP", strict=True))
_COLOURS = "#999999", "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"


def _study(name):
    return recorded(RESULTS / "faithfulness.json")[name]["methods"]


def _frontier(name):
    return recorded(RESULTS / "frontier.json")[name]


def _on_sentences(model):
    """A search and iterative_removal are too slow for the larger models."""
    found = _frontier(f"sentences/{model}")["methods"]
    searches = {own: _study("sentences")[own] for own in ("iterative_removal", GREEDY)}
    return found | (searches if model == "DistilBERT" else {})


def _ranked(name, metric=MAIN):
    return sorted(_study(name).items(), key=lambda row: -row[1][metric]["mean"])


def _by_aopc(name):
    return table(
        ("Method", "AOPC"), [(f"`{method}`", with_interval(own[MAIN])) for method, own in _ranked(name)]
    )


def choosing():
    return _by_aopc("choosing")


def modernbert():
    return _by_aopc("modernbert")


def _mean(found, metric):
    """With a star where it differs from that of cp_lrp."""
    if metric not in found:
        return ""
    test = found[metric].get("against")
    return f"{found[metric]['mean']:.3f}" + "\\*" * bool(test and test["better"])


def frontier_sentences():
    rows, metrics = [], (DELETING, KEEPING["sentences"])
    for model in MODELS:
        found, costs = _on_sentences(model), _frontier("costs")[model]
        for place, (method, own) in enumerate(sorted(found.items(), key=lambda row: row[1][MAIN]["mean"])):
            cost = f"{costs[method]:.1f}" if method in costs else ""
            share = f"{own[MAIN]['mean'] / found[GREEDY][MAIN]['mean']:.1%}" if GREEDY in found else ""
            others = (_mean(own, metric) for metric in metrics)
            rows.append((model * (place == 0), f"`{method}`", cost, with_interval(own[MAIN]), share, *others))
    return table(("Model", "Method", "Cost", "AOPC", "Of the search's", "By deleting", "Sufficiency"), rows)


def frontier_reviews():
    rows, metrics = [], (MAIN, DELETING, KEEPING["reviews"])
    for model in MODELS:
        found = _frontier(f"reviews/{model}")["methods"]
        for place, method in enumerate(["random", *TESTED]):
            rows.append(
                (model * (place == 0), f"`{method}`", *(_mean(found[method], own) for own in metrics))
            )
    return table(("Model", "Method", "AOPC", "By deleting", "Sufficiency"), rows)


def other_tests():
    rows = [
        (f"`{method}`", *(with_interval(own[key]) for key in OTHERS))
        for method, own in _ranked("other_tests", OTHERS[0])
    ]
    return table(("Method", *(f"`{key}`" for key in OTHERS)), rows)


TABLES = (choosing, modernbert, frontier_sentences, frontier_reviews, other_tests)


def plot():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = figure.subplots(1, len(MODELS), sharex=True)
    for model, axes in zip(MODELS, panels, strict=True):
        found, costs = _on_sentences(model), _frontier("costs")[model]
        for name, label in (("random", "random"), (GREEDY, "greedy search")):
            if name in found:
                axes.axhline(height := found[name][MAIN]["mean"], color="0.5", linestyle="--", linewidth=1)
                axes.annotate(
                    label, (0.03, height), xycoords=("axes fraction", "data"), va="bottom", color="0.3"
                )
        axes.plot([costs[own] for own in TESTED], [found[own][MAIN]["mean"] for own in TESTED], color="0.8")
        for (method, mark), colour in zip(_MARKS.items(), _COLOURS, strict=True):
            if method in costs:
                axes.plot([costs[method]] * 2, found[method][MAIN]["ci95"], color=colour, linewidth=1)
                axes.plot(costs[method], found[method][MAIN]["mean"], mark, color=colour, label=method)
        axes.set(title=model, xscale="log", xlabel="cost, in forward passes", ymargin=0.1)
        axes.set_xticks(ticks := [2, 4, 8, 16, 32], labels=ticks)
        axes.minorticks_off()
    panels[0].set_ylabel("AOPC, and its 95% interval")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
