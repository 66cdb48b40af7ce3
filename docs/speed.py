"""The tables of performance.md, with a column for each file in `bench/results/speed/`."""

from matplotlib.figure import Figure

from bench.common import RESULTS, recorded, table


def _machines():
    paths = sorted((RESULTS / "speed").glob("*.json"))
    return {path.stem.replace("-", " ").title(): recorded(path) for path in paths}


def _only(job):
    """The one machine that has a result for this job, and that result."""
    (found,) = [(machine, own[job]) for machine, own in _machines().items() if job in own]
    return found


def _table(lines):
    """`lines` maps a label to a path into the results, and a format for what lies there."""
    jobs = {path.partition(".")[0] for path, _ in lines.values()}
    machines = {machine: found for machine, found in _machines().items() if jobs & found.keys()}

    def cell(found, path, form):
        try:
            for key in path.split("."):
                found = found[key]
            return form(found) if callable(form) else form.format_map(found)
        except KeyError:
            return "not run"

    rows = [(label, *(cell(own, *line) for own in machines.values())) for label, line in lines.items()]
    return table(("", *machines), rows)


_TUNED, _LOOP = "{speedup[pytorch_tuned]:.2f}×", "{speedup[pytorch_loop]:.1f}×"
_PEAK = "{share_of_peak:.0%} of {peak_gflops:.0f} GFLOP/s"


def _by_dtype(job, lines):
    return _table(
        {
            f"{dtype}: {label}": (f"{job}.{dtype}", form)
            for dtype in ("float32", "bfloat16")
            for label, form in lines.items()
            if dtype != "float32" or "Spearman" not in label
        }
    )


def gradsam_speed():
    lines = {
        "texts a second": "{texts_per_second:.0f}",
        "share of peak": _PEAK,
        "over tuned PyTorch": _TUNED,
        "over the loop": _LOOP,
        "mean Spearman with float32": "{spearman_with_float32:.4f}",
        "compiling, and peak memory": "{compile_seconds:.1f} s, {peak_gigabytes:.1f} GB",
    }
    return _by_dtype("gradsam", lines)


def long_speed():
    jobs = {
        "reviews": "BERT-base, reviews of 512 tokens",
        "long_bert": "Four BERT-base blocks, 2,048 tokens",
        "long_gpt2": "Four GPT-2 blocks, 2,048 tokens",
        "long_modernbert": "ModernBERT-base, 2,048 tokens",
    }
    rows = []
    for machine, found in _machines().items():
        for job in filter(found.__contains__, jobs):
            own = found[job]["float32"]
            contestants = ("jaxplain", "pytorch_tuned", "pytorch_fused")
            times = (f"{own['seconds'][name] / own['texts']:.2f} s" for name in contestants)
            rows.append((f"`{job}`: {jobs[job]}", machine, *times, _TUNED.format_map(own)))
    return table(("A text takes", "On", "jaxplain", "Tuned PyTorch", "Fused, no scores", "Over tuned"), rows)


def long_command():
    machine, own = _only("long_command")
    other, modern = _only("modernbert_command")
    return (
        f"The whole command, with Grad-SAM and AttCAT on {own['tokens']:,} tokens of reviews and `--save-memory`, "
        f"takes {own['seconds']:.0f} s and {own['peak_gigabytes']:.1f} GB on {machine} (`long_command`).\n"
        f"With ModernBERT-base and Grad-SAM alone, it takes {modern['seconds']:.0f} s and "
        f"{modern['peak_gigabytes']:.1f} GB on {other} (`modernbert_command`)."
    )


def billion():
    machine, own = _only("billion")
    return (
        f"A random Llama of 1.2 billion weights, in a file of {own['file_gigabytes']:.1f} GB, "
        f"loads and explains a sentence in {own['seconds']:.0f} s and {own['peak_gigabytes']:.1f} GB "
        f"on {machine} (`billion`)."
    )


def eight_billion():
    rows = [
        (f"{own['tokens']:,}", str(own["devices"]), f"{own['weights']:.1f}", f"{own['working']:.1f}")
        for own in _only("eight_billion")[1]["plans"]
    ]
    return table(("Tokens", "Devices", "Weights, GB a device", "Working memory, GB a device"), rows)


def plot_lengths():
    machine, found = _only("lengths")
    names = {"pytorch": "Tuned PyTorch", "jaxplain": "jaxplain", "saving": "jaxplain, save_memory"}
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    measures = {"seconds": "seconds a text", "peak_gigabytes": "peak memory, GB"}
    for axes, (measure, label) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        for contestant, name in names.items():
            points = {int(tokens): own[measure] for tokens, own in found[contestant].items() if own}
            axes.plot(list(points), list(points.values()), marker="o", label=name)
        axes.set(xlabel="tokens", ylabel=label, xticks=list(map(int, found["jaxplain"]))[1:], xlim=0, ylim=0)
        axes.grid(alpha=0.3)
    axes.legend()
    figure.suptitle(f"Grad-SAM with BERT-base in float32, on two cores of {machine}")
    return figure


def evaluation_speed():
    lines = {"time": "{seconds[jaxplain]:.0f} s", "share of peak": "{share_of_peak:.0%}"}
    return _by_dtype("evaluation", lines | {"over tuned PyTorch": _TUNED, "over the loop": _LOOP})


def other_speeds():
    return _table(
        {
            "`sharing`: ten one-pass methods, in times `gradsam`'s time": (
                "sharing",
                "{times_gradsam[ten_methods]:.2f}",
            ),
            "`sharing`: `transformer_attribution`, likewise": (
                "sharing",
                "{times_gradsam[transformer_attribution]:.2f}",
            ),
            "`integrated_gradients`: 25 steps, over batched Captum": (
                "integrated_gradients",
                "{speedup[captum]:.2f}×",
            ),
            "`saliency`: gradient times input, over interpreto": ("saliency", "{speedup[interpreto]:.2f}×"),
            "`penalty`: training steps with Grad-SAM, over tuned PyTorch": ("penalty", _TUNED),
            "`one_sentence`: a call of `explain` each, over PyTorch": ("one_sentence", _TUNED),
            "`command_line`: one sentence, second run; and a PyTorch script": (
                "command_line",
                "{seconds[jaxplain]:.1f} s; {seconds[pytorch_script]:.1f} s",
            ),
            "`command_line`: the first run; and `--help`": (
                "command_line",
                "{first_run_seconds[jaxplain]:.1f} s; {help_seconds:.2f} s",
            ),
            "`scaling`: 872 and 8,720 sentences, file to file": (
                "scaling",
                "{seconds[0]:.0f} s and {seconds[1]:.0f} s",
            ),
            "`host`: texts a second, with next to no model": ("host", "{texts_per_second:,.0f}"),
        }
    )


def _levels(own):
    steps = zip(own["calls"], own["compilations"], own["resident_gigabytes"], strict=True)
    return "; ".join(
        f"{calls:,} calls: {size:.2f} ({programs})" for calls, programs, size in list(steps)[::2]
    )


def memory_use():
    return _table(
        {
            "`integrated_gradients`: 16 and 512 steps": (
                "integrated_gradients.peak_gigabytes_by_steps",
                lambda own: f"{own['16']:.2f} and {own['512']:.2f}",
            ),
            "`decompx`: one text of 512 tokens": ("decompx", "{peak_gigabytes:.1f}"),
            "`scaling`: 872 and 8,720 sentences": (
                "scaling",
                "{peak_gigabytes[0]:.2f} and {peak_gigabytes[1]:.2f}",
            ),
            "`mixed_calls`: resident memory (and programs compiled) so far": ("mixed_calls", _levels),
        }
    )


TABLES = (
    gradsam_speed,
    long_speed,
    long_command,
    billion,
    eight_billion,
    evaluation_speed,
    other_speeds,
    memory_use,
)
