"""The command `patch`."""

from typing import Any

from jaxplain.basics.atomic import check_writable
from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.basics.escaping import printable
from jaxplain.basics.places import as_place
from jaxplain.cli import backend
from jaxplain.cli.options import Patch
from jaxplain.explainer.explainer import Explainer
from jaxplain.models.targets.target import contrast
from jaxplain.results.saving import IMAGES
from jaxplain.results.views.drawing import import_matplotlib, save_figure
from jaxplain.results.views.inside_plots import plot_effects


def _one_or_each(values: Any) -> Any:
    return values[0] if values and len(values) == 1 else values or None


def patch_texts(given: Patch) -> None:
    if given.foil and len(given.foil) != len(given.target or ()):
        raise JaxplainError("Each --foil goes with a --target. Give as many of both.")
    if output := given.output and as_place(given.output):
        check_choice(
            "extension of --output", output.suffix, IMAGES + (".json",) * (given.of in ("heads", "edges"))
        )
        check_writable(output)
        if output.suffix in IMAGES:
            import_matplotlib()
    backend.start()
    targets: Any = list(map(contrast, given.target or (), given.foil)) if given.foil else given.target
    found = Explainer(given.model).effects(
        given.texts, _one_or_each(given.against), _one_or_each(targets), of=given.of, method=given.method
    )
    how = "" if found.method == "exact" else f" (estimated by {found.method}; --method exact measures)"
    print(f"{'effect':>10}  {given.of}{how}")
    for name, effect in found.top(given.top):
        print(f"{effect:+10.4f}  {printable(name)}")
    if output and output.suffix in IMAGES:
        save_figure(plot_effects(found), output)
    elif output:
        (circuit := found.circuit(given.top)).save(output)
        print(f"\n{'kept':>10}  faithfulness  random")
        for size, faithfulness, random in zip(*found.faithfulness(circuit), strict=True):
            print(f"{size:10}  {faithfulness:12.2f}  {random:6.2f}")
