"""The tables of performance.md, with a column for each file in `bench/results/speed/`."""

from bench.common import RESULTS, recorded, table


def _table(lines):
    """`lines` maps a label to a path into the results, and a format for what lies there."""
    machines = {
        path.stem.replace("-", " ").title(): recorded(path)
        for path in sorted((RESULTS / "speed").glob("*.json"))
    }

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


def reviews_speed():
    return _by_dtype("reviews", {"texts a second": "{texts_per_second:.2f}", "over tuned PyTorch": _TUNED})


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
            "`memory`: Grad-SAM on 8 texts of 512 tokens": ("memory.peak_gigabytes", "{default:.2f}"),
            "The same, all in one batch": ("memory.peak_gigabytes", "{one_batch:.2f}"),
            "The same, with `save_memory`; and its time over the default's": (
                "memory",
                "{peak_gigabytes[one_batch_saving]:.2f}; {saving_takes:.2f}×",
            ),
            "The same batch in PyTorch": ("memory.peak_gigabytes", "{pytorch_one_batch:.2f}"),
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


TABLES = (gradsam_speed, reviews_speed, evaluation_speed, other_speeds, memory_use)
