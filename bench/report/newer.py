"""The figures of newer-models.md."""

from pathlib import PurePosixPath

from bench.common import RESULTS, recorded, table
from bench.report.citing import percent


def _study(name):
    return recorded(RESULTS / "newer.json")[name]


def newer_experts():
    own, speed = _study("experts"), _study("experts_speed")
    times, (same, compared) = speed["seconds"], own["same_answers"]
    theirs = min(times["eager"], times["grouped_mm"])
    return (
        f"Granite 3.1 1B-A400M answered {own['questions']} of [the questions with four "
        "documents](citations.md#how-well-it-works). "
        f"Of {compared} answers that PyTorch wrote too, {same} were the same.\n"
        f"Of the {own['first_citation']['n']} that got a citation, the first named the right document in "
        f"{percent(own['first_citation'])}. "
        f"Deleting the default method's top source gave {percent(own['share_of_fall'])} of the fall of "
        "`leave_one_out`'s.\n\n"
        f"On {speed['tokens']} tokens and two cores, `jx.mask_gradient` took {times['method']:.1f} s, and a "
        f"gradient pass in PyTorch {theirs:.1f} s. "
        f"`explain`, which adds the probability and the support, took {times['explain']:.1f} s."
    )


def newer_hybrid():
    models = [_study("hybrid")[name] for name in ("hybrid", "recurrent")]
    rows = [("The model's answer is right", *(percent(own["right_answers"]) for own in models))]
    rows += [(f"`{name}`", *(percent(own["found"][name]) for own in models)) for name in models[0]["found"]]
    return table(("", "With attention", "Without"), rows)


def newer_int8():
    own = _study("int8")
    rows = [
        (
            PurePosixPath(model).name.split("-")[0],
            f"`{method}`",
            ", ".join(f"{error:.1%}" for error in moved["errors"]),
            f"{moved['spearman']:.3f}",
            f"{moved['same_top']:.0%}",
        )
        for model, methods in own["moved"].items()
        for method, moved in methods.items()
    ]
    distilbert, smol, granite = (f"{size:.1%}" for size in own["sizes"].values())
    return (
        f"Against `bfloat16`, the weights take {distilbert} for the default DistilBERT, {smol} for "
        f"SmolLM2-135M and {granite} for Granite 3.1 1B-A400M.\n"
        "The table compares scores with float32's: DistilBERT's words on 100 of SST-2's dev sentences, and "
        "SmolLM2's sources on 20 questions. "
        "An error is a text's largest difference, as a share of its largest score.\n\n"
    ) + table(("Model", "Method", "Median and worst error", "Rank correlation", "Same top"), rows)


def newer_plan():
    names = {"hybrid": "Qwen3.5, 1,024 wide", "experts": "Granite 3.1 1B-A400M"}
    plans = {name: _study("plan")[key] for key, name in names.items()}
    rows = [
        (
            name,
            own["waits"],
            f"{own['tensor_tflop'] + own['other_tflop']:.2f}",
            f"{(own['tensor_tflop'] + own['other_tflop']) / own['needed_tflop']:.2f}",
            f"{own['kernels']:,}",
            f"{own['moved_gb']:.1f}",
        )
        for name, own in plans.items()
    ]
    return table(
        ("Blocks of", "Waits", "TFLOP", "Times that of the active weights", "Kernels", "Moved, GB"), rows
    )


TABLES = (newer_experts, newer_hybrid, newer_int8, newer_plan)
