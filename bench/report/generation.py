"""The tables and the plot of generation.md."""

from matplotlib.figure import Figure

from bench.common import RESULTS, recorded, table, with_interval
from bench.generation import DEFAULT
from bench.report.plots import against_cost


def _study(name):
    return recorded(RESULTS / "generation.json")[name]


def _ranked(name):
    return sorted(_study(name)["methods"].items(), key=lambda row: -row[1]["top_1"]["mean"])


def attribution(name):
    """A row for each method of this study."""
    exact = _study(name)["methods"]["leave_one_out"]["top_1"]["mean"]
    columns = {
        "Top-1 fall": lambda method, own: with_interval(own["top_1"]),
        "Share of leave-one-out's": lambda method, own: f"{own['top_1']['mean'] / exact:.1%}",
    }
    if _study(name)["samples"]:
        columns["Datamodeling score"] = lambda method, own: with_interval(own["lds"])
    rows = [(f"`{row[0]}`", *(cell(*row) for cell in columns.values())) for row in _ranked(name)]
    return table(("Method", *columns), rows)


def writing_speed():
    short, long = _study("speed"), _study("long_speed")
    jobs = {
        "Generating 16 responses": short["generating_16"],
        "Generating one response": short["generating_1"],
        "`context_cite` on two short contexts": short["context_cite"],
        f"`{DEFAULT}` on {long['tokens']:,} tokens, against ContextCite": long["seconds"],
    }
    rows = [
        (
            job,
            f"{own['jaxplain']:.1f} s",
            f"{own['pytorch']:.1f} s",
            f"{own['pytorch'] / own['jaxplain']:.1f}×",
        )
        for job, own in jobs.items()
    ]
    return table(("", "jaxplain", "PyTorch", "Speed"), rows)


def longest_context():
    own = _study("longest")
    return (
        f"With `--save-memory`, the whole command writes and explains a response in a text of {own['tokens']:,} tokens "
        f"in {own['peak_gigabytes']:.1f} GB."
    )


TABLES = (attribution, writing_speed, longest_context)


def plot():
    runs, costs = dict(_ranked("short")), _study("costs")["forward_passes"]
    floor = runs.pop("random")
    figure = Figure(figsize=(9, 10), layout="constrained")
    labels = {"top_1": "top-1 fall in log-probability", "lds": "linear datamodeling score"}
    for axes, (metric, label) in zip(figure.subplots(2), labels.items(), strict=True):
        axes.axhspan(*floor[metric]["ci95"], color="0.93", zorder=0, label="random floor")
        against_cost(axes, {name: own[metric] for name, own in runs.items()}, costs)
        axes.set_ylabel(f"{label}, and its 95% interval")
        axes.legend(loc="lower right")
    return figure
