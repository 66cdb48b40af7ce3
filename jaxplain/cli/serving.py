"""The command `serve`."""

import os
import sys
import warnings
from contextlib import suppress
from typing import Any

from jaxplain.basics.errors import JaxplainError, JaxplainWarning, import_extra
from jaxplain.cli import backend
from jaxplain.cli.corpus import answer_columns, corpus_columns, gold_columns, read_corpus
from jaxplain.cli.options import Serve
from jaxplain.cli.process import pytorch_hidden, say
from jaxplain.cli.signals import Terminated
from jaxplain.explainer.explainer import Explainer
from jaxplain.runtime.programs import keeping_programs

_FIELDS = {"pairs": "pair", "documents": "documents", "responses": "response", "tools": "tools"}


def _bodies(columns: dict[str, Any], labels: list[str | None]) -> list[dict[str, Any]]:
    bodies = [{"text" if isinstance(own, str) else "messages": own} for own in columns["texts"]]
    for field, values in (
        {field: columns.get(name) for name, field in _FIELDS.items()} | {"label": labels}
    ).items():
        for body, value in zip(bodies, values or (), strict=False):
            body |= {} if value is None else {field: value}
    return bodies


def _serve(given: Serve) -> None:
    for module in ("starlette", "uvicorn"):
        import_extra(module, "serve", "The server")
    from jaxplain.serving.editor import Opened
    from jaxplain.serving.server import Server, listening
    from jaxplain.serving.service import Service, page_methods

    if not given.source and (unused := [*given.reading(), *["label_map"] * bool(given.label_map)]):
        raise JaxplainError(f"--{min(unused).replace('_', '-')} is for --input. Leave it out.")
    listener, opened = listening(given.host, given.port, given.token), None
    settings = ("dtype", "revision", "max_length", "long", "save_memory", "weight_dtype", "task")
    with pytorch_hidden():
        explainer = Explainer(
            given.model, progress=not given.quiet, **{own: vars(given)[own] for own in settings}
        )
    if given.source:
        config = explainer.params.config
        examples = read_corpus(given, config)
        columns, methods = corpus_columns(given, examples), given.methods or page_methods(explainer._pipeline)
        gold = answer_columns(given, examples, config) or gold_columns(given, examples, config)
        records = explainer.explain(**columns, **gold, methods=methods, seed=given.seed)
        opened = Opened(records, _bodies(columns, [own.gold for own in records]))
    service = Service(explainer, given.methods or None, given.max_tokens)
    if not given.quiet:
        say("Warming up. The first start with a model takes longest, since it compiles.")
    warnings.simplefilter("ignore", JaxplainWarning)  # each result has its own notes
    service.warm_up()
    server = Server(service, listener, given.token, opened)
    print(server.address, flush=True)
    server.run([listener])


def serve_model(given: Serve) -> None:
    with suppress(KeyboardInterrupt, Terminated), keeping_programs(backend.start(given.dtype)):
        _serve(given)
    if not given.quiet:
        say("Stopped.")
    sys.stdout.flush()
    os._exit(0)  # an orderly exit would wait for the device
