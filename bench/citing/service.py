"""What a service pays: for sharing programs among requests, and against ContextCite."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import jax
import numpy as np

from bench.common import interleaved, seconds
from bench.generation import LONG_TOKENS
from bench.questions import long_questions
from jaxplain.basics.arrays import ceil_div
from jaxplain.basics.platforms import platform, pretending
from jaxplain.runtime import packing, prefix_tree

REQUESTS, MOST_STATEMENTS, TOKENS_A_DOCUMENT = 50, 5, 52


@contextmanager
def _compilations():
    found = []

    def listen(event, *_, **__):
        found.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


def _requests(cases, most_tokens):
    """The number of documents is uniform in its logarithm."""
    generator, pool = np.random.default_rng(0), [own for case in cases for own in case.documents]
    most = max(1, (most_tokens - 256) // TOKENS_A_DOCUMENT)
    for case in generator.choice(cases, REQUESTS):
        documents = list(generator.choice(pool, round(most ** generator.random())))
        statements = generator.choice(cases, generator.integers(MOST_STATEMENTS) + 1)
        response = " ".join(own.responses[generator.choice(list(own.responses))][0] for own in statements)
        yield {"texts": case.question, "documents": documents, "responses": response}


def _at_exact_size(job):
    """The same job with a row of its own width, and with its forward pass in chunks that need no filling."""
    with patch.object(prefix_tree, "walk", wraps=prefix_tree.walk) as walk:
        job()
    tokens = len(walk.call_args.args[1].ids)
    chunked = replace(
        platform(), tokens_a_chunk=ceil_div(tokens, ceil_div(tokens, platform().tokens_a_chunk))
    )

    def exact():
        with patch.object(packing, "padded_width", lambda tokens: tokens), pretending(chunked):
            return job()

    exact()
    return exact


def warm(study):
    """Each exact size compiles for itself, so only the first --exact requests are timed both ways."""
    explainer, most_tokens = study.explainer(), study.given.max_tokens
    with _compilations() as ahead:
        warming = seconds(partial(explainer.warm_up, most_tokens))
    jobs = [partial(explainer.explain, **own) for own in _requests(study.cases(), most_tokens)]
    with _compilations() as later:
        results = [job()[0] for job in jobs]
    times = [
        interleaved(
            {"shared": lambda job=job: len(job()), "exact": _at_exact_size(lambda job=job: len(job()))}, 1
        )
        for job in jobs[: study.given.exact]
    ]
    sizes = {
        "tokens": [len(own.tokens) for own in results],
        "statements": [len(own.outputs) for own in results],
    }
    result = {
        "max_tokens": most_tokens,
        "warm_up_seconds": warming,
        "programs": len(ahead),
        "later": len(later),
    }
    result |= {"requests": len(jobs), "timed": len(times)} | {
        key: [min(own), max(own)] for key, own in sizes.items()
    }
    study.record("warm", result | {"seconds": {key: sum(own[key] for own in times) for key in times[0]}})


def speed(study):
    """One statement. Both sides score the context's sentences."""
    from bench.writing_peer import Writer

    explainer, writer = study.explainer(), Writer(study.given.model, batch_size=2)
    (question,), (context,) = long_questions(study.given.data, explainer.tokenizer, 1, LONG_TOKENS)
    response = study.cases()[0].responses["sentence"][0]
    cite = partial(explainer.explain, question, documents=context.split("\n\n"), responses=response)
    (result,) = cite()
    writer.log_probabilities("a", ["a"], "a b")
    theirs = partial(writer.context_cite, question, result.pair, result.source_offsets, response)
    times = interleaved({"jaxplain": lambda: len(cite()), "pytorch": theirs}, 1)
    study.record("speed", {"tokens": len(result.tokens), "sources": len(result.sources), "seconds": times})
