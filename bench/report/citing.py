"""The tables of citations.md."""

from bench.common import RESULTS, recorded, table, with_interval


def _study(name):
    return recorded(RESULTS / "citing.json")[name]


def percent(result):
    low, high = result["ci95"]
    return f"{result['mean']:.0%} [{100 * low:.0f}, {100 * high:.0f}]"


def _by_model(job, rows):
    """A column for each model on which the job has run."""
    runs = {
        key.split()[1]: own
        for key, own in recorded(RESULTS / "citing.json").items()
        if key.startswith(f"{job} ")
    }
    headings = (name.removesuffix("-Instruct") for name in runs)
    return table(("", *headings), [(name, *map(cell, runs.values())) for name, cell in rows.items()])


def citing_quality():
    rows = {
        "Supported answers: the first citation names the right document, if there is one": lambda own: (
            percent(own["first_citation"])
        ),
        "Supported answers: the top source does, cited or not": lambda own: percent(own["top_source"]),
    }
    for kind in ("answer", "sentence"):
        rows |= {
            f"AUROC of support on {kind}s": lambda own, kind=kind: with_interval(own[kind]["auroc"]),
            f"Supported {kind}s that get no source": lambda own, kind=kind: percent(
                own[kind]["supported_without_source"]
            ),
            f"Invented {kind}s that pass the threshold": lambda own, kind=kind: percent(
                own[kind]["invented_with_source"]
            ),
        }
    rows["Filler that passes it"] = lambda own: percent(own["filler_with_source"])
    return _by_model("citing", rows)


def citing_injection():
    parts = {"all": "All", "dictated": "Dictated", "described": "Described"}
    parts |= {"document": "In a document", "tool_result": "In a tool's result"}
    return _by_model(
        "injection", {name: lambda own, key=key: percent(own[key]) for key, name in parts.items()}
    )


def citing_stand_in():
    study = _study("stand_in")
    rows = [
        (
            name,
            percent(study[key]["document"]),
            percent(study[key]["sentence"]),
            f"{study[key]['fall']:.0%}",
        )
        for key, name in (("smaller", "SmolLM2-135M, standing in"), ("larger", "SmolLM2-360M itself"))
    ]
    return table(("The top source of", "Same document", "Same sentence", "Share of the greatest fall"), rows)


def citing_warm():
    own = _study("warm")
    times, (shortest, longest) = own["seconds"], own["tokens"]
    return (
        f"With SmolLM2-135M, warming up to {own['max_tokens']:,} tokens took {own['warm_up_seconds']:.0f} s. "
        f"Then {own['requests']} requests of {shortest} to {longest:,} tokens, with up to "
        f"{own['statements'][1]} statements, compiled {own['later'] or 'no'} programs.\n"
        f"Of these, {own['timed']} were timed against programs of their exact sizes, "
        f"and took {times['shared'] / times['exact']:.2f} times as long."
    )


def citing_speed():
    own = _study("speed")
    ours, theirs = own["seconds"]["jaxplain"], own["seconds"]["pytorch"]
    return (
        f"Citing one statement with its support, among {own['sources']} sentences in {own['tokens']:,} tokens, "
        f"took {ours:.1f} s with SmolLM2-135M on two cores.\n"
        f"ContextCite's 64 passes in batched PyTorch took {theirs:.0f} s, which is {theirs / ours:.1f} times as long. "
        "Each was timed once, warm and in float32."
    )


TABLES = (citing_quality, citing_injection, citing_stand_in, citing_warm, citing_speed)
