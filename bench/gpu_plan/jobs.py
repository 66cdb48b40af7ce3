"""The programs of each job. The models are random, since only their shapes count."""

import json
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxplain as jx
from bench import decoding, synthetic
from bench.gpu_plan.card import as_on_the_card, cards, compiled, shapes_on
from bench.throughput import EIGHT_METHODS
from jaxplain.models.checkpoints.loading import assembled
from jaxplain.models.layers import Linear, Norm, Table
from jaxplain.models.sharding import sharding_of
from jaxplain.runtime.engine import Engine, program_for
from jaxplain.tasks.generation.decoding import generate

BERT = partial(synthetic.write_random_bert, positions=8192)
FOUR_BERT_BLOCKS = partial(BERT, layers=4)
FOUR_GPT2_BLOCKS = partial(synthetic.write_random_gpt2, layers=4, positions=2048)
THREE_LLAMA_BLOCKS = partial(synthetic.write_random_llama, width=2048, layers=3)


def pure(method, rows, tokens, folder, dtype, task=None):
    batch = dict.fromkeys(("input_ids", "attention_mask"), np.ones((rows, tokens), np.int32))
    function, params = jax.jit(getattr(jx, method)), jx.load_model(folder, dtype, task=task)
    return {f"{method}, {rows} × {tokens:,}": compiled(function, params, batch)}


def _shapes_only(config, groups, mesh):
    def module(name, part):
        width = sum(part.outputs.values())
        shape, dtype = ((width,), jnp.float32) if part.kind == "norm" else ((part.rows, width), jnp.bfloat16)
        weight = jax.ShapeDtypeStruct(shape, dtype, sharding=sharding_of(mesh, name, shape))
        if part.kind == "norm":
            return Norm(weight, None, config.epsilon, centres=False)
        return Table(weight) if part.kind == "table" else Linear(weight, None)

    body, head, *blocks = ({name: module(name, part) for name, part in group.items()} for group in groups)
    return assembled(config, body, head, blocks)


def _settings_of_eight_billion(folder):
    (folder / "config.json").write_text(json.dumps(synthetic.llama_settings(4096, 32)))
    return folder


def spread(tokens, devices, folder, dtype):
    """Grad-SAM with `save_memory`, and bfloat16 weights that are spread over some cards."""
    (config, groups), mesh = synthetic.part_groups(folder), cards(devices).update(axis_names=("weights",))
    params = _shapes_only(replace(config, dtype=dtype, save_memory=True), groups, mesh)
    batch = dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, tokens), np.int32))
    with as_on_the_card():
        program = jax.jit(jx.gradsam).lower(params, shapes_on(mesh, batch)).compile()
    return {f"gradsam, 1 × {tokens:,}": program}


def _of_engine(work):
    """Each distinct program that `work()` has an engine run. None runs, and their results are made up."""
    programs, generator = {}, np.random.default_rng(0)

    def made_up(shape):
        values = generator.random(shape.shape) if shape.dtype.kind == "f" else np.zeros(shape.shape)
        return values.astype(shape.dtype)

    def results_of(name, function, *arguments, **static):
        if name not in programs:
            programs[name] = compiled(function, *arguments, **static)
        return jax.tree.map(made_up, programs[name].out_info)

    def start(engine, work, part, batch):
        placement, inputs = engine._inputs(work, part, batch)
        methods = [own.method.name for own in work.arguments[1]] if work.arguments else []
        name = f"{' + '.join(methods) or 'logits'}, {batch.rows} × {part.width:,}"
        static = {"step": work.step, "mesh": cards(), "at_once": batch.at_once}
        return placement, results_of(name, program_for(inputs[0]), *inputs, **static)

    def call(engine, function, *arguments, rows=None):
        name = function.__name__.strip("_") + (f", {rows} rows" if rows else "")
        return results_of(name, function, engine._forward_only, *arguments)

    with as_on_the_card(), mock.patch.multiple(Engine, _start=start, call=call, _compile=lambda *_: 0):
        work()
    return programs


def _explainer(folder, dtype, max_length=None):
    return jx.Explainer(folder, dtype=dtype, max_length=max_length, progress=False)


def sentences(folder, dtype):
    return _of_engine(lambda: _explainer(folder, dtype).explain(synthetic.random_texts(2048)[0], "gradsam"))


def documents(tokens, folder, dtype):
    texts = synthetic.random_texts(16384 // tokens, tokens - 2, tokens - 1)[0]
    return _of_engine(lambda: _explainer(folder, dtype, tokens).explain(texts, "gradsam"))


def evaluation(folder, dtype):
    texts = synthetic.random_texts(256)[0]
    return _of_engine(lambda: _explainer(folder, dtype).evaluate(texts, EIGHT_METHODS, ["aopc", "log_odds"]))


def generation(folder, dtype):
    prompts = np.random.default_rng(0).integers(5, 2000, (128, decoding.PROMPT_TOKENS), np.int32)
    model = jx.load_model(folder, dtype, task="generation")
    return _of_engine(lambda: generate(Engine(model), prompts, [decoding.NEW_TOKENS] * len(prompts), ()))


# The pure functions, and then `Explainer` under the names of `bench.accelerator`'s jobs.
JOBS = {
    "pure_sentences_bfloat16": (BERT, partial(pure, "gradsam", 128, 128)),
    "pure_sentences_float32": (BERT, partial(pure, "gradsam", 128, 128)),
    "pure_longest_bfloat16": (BERT, partial(pure, "gradsam", 1, 8192)),
    "pure_llama_bfloat16": (THREE_LLAMA_BLOCKS, partial(pure, "mask_gradient", 1, 8192)),
    "pure_8b_bfloat16": (_settings_of_eight_billion, partial(spread, 8192, 1)),
    "pure_8b_on_8_cards_bfloat16": (_settings_of_eight_billion, partial(spread, 32768, 8)),
    "sentences_bfloat16": (BERT, sentences),
    "longest_bert_bfloat16": (FOUR_BERT_BLOCKS, partial(documents, 8192)),
    "evaluation_bfloat16": (BERT, evaluation),
    "decoding_bfloat16": (synthetic.write_random_writer, generation),
    "long_bert_bfloat16": (FOUR_BERT_BLOCKS, partial(documents, 2048)),
    "long_gpt2_bfloat16": (FOUR_GPT2_BLOCKS, partial(documents, 2048)),
    "long_modernbert_bfloat16": (synthetic.write_random_modernbert, partial(documents, 2048)),
    "reviews_bfloat16": (BERT, partial(documents, 512)),
    "sentences_float32": (BERT, sentences),
    "long_bert_float32": (FOUR_BERT_BLOCKS, partial(documents, 2048)),
}


def programs_of(name, model=None):
    write, job = JOBS[name]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The head of")
        return job(model or write(Path(scratch)), name.rpartition("_")[2])
