"""A MkDocs hook that writes the API reference from the docstrings.

It reads the running objects, since a method's public signature is made by its decorator.
"""

import dataclasses
import inspect

import jaxplain as jx

PLACE = "<!-- The site's build puts the reference here. -->"
OPAQUE = (jx.Transformer, jx.LMHead, jx.JaxplainError, jx.JaxplainWarning)  # users do not construct these


def _signature(name, function):
    found = inspect.signature(function)
    bare = [own.replace(annotation=own.empty) for own in found.parameters.values() if own.name != "self"]
    return f"```python\n{name}{found.replace(parameters=bare, return_annotation=found.empty)}\n```"


def _entry(level, name, value):
    parts = [f"{'#' * level} `{name}`"]
    if dataclasses.is_dataclass(value):
        parts += ["Fields: " + ", ".join(f"`{own.name}`" for own in dataclasses.fields(value)) + "."]
    elif value not in OPAQUE:
        parts += [_signature(name, value)]
    return "\n\n".join([*parts, inspect.getdoc(value)])


def _entries(name):
    yield _entry(3, name, value := getattr(jx, name))
    if inspect.isclass(value) and value not in OPAQUE:
        for member, own in vars(value).items():
            if inspect.isfunction(own) and not member.startswith("_"):
                yield _entry(4, f"{name}.{member}", own)


def _group(name):
    value = getattr(jx, name)
    if inspect.isclass(value):
        return "Classes"
    if hasattr(value, "method"):
        return "Methods"
    if name.startswith("plot_"):
        return "Plots"
    return "Metrics" if value.__module__.startswith("jaxplain.metrics") else "Functions"


def reference():
    parts = []
    for group in ("Classes", "Functions", "Methods", "Metrics", "Plots"):
        names = [name for name in sorted(jx.__all__) if _group(name) == group]
        parts += [f"## {group}", *(entry for name in names for entry in _entries(name))]
    return "\n\n".join(parts)


def on_page_markdown(markdown, **_):
    return markdown.replace(PLACE, reference()) if PLACE in markdown else markdown
