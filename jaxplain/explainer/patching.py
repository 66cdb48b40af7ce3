"""From pairs of texts and their targets, to the batches that are patched."""

from dataclasses import replace
from functools import partial
from os.path import commonprefix
from typing import Any

import numpy as np

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import RESPONSE, Item
from jaxplain.inputs.text.items import check_texts
from jaxplain.inputs.text.tokens import Tokens, length, stack
from jaxplain.methods.patching.edges import edge_names
from jaxplain.methods.patching.effects import Estimate, effects
from jaxplain.methods.patching.faithfulness import circuit_faithfulness
from jaxplain.methods.patching.patched import Parts, shape_of
from jaxplain.models.targets.target import Contrast, contrast
from jaxplain.results.circuits import Effects
from jaxplain.tasks.classification.pipeline import ClassifierPipeline
from jaxplain.tasks.generation.pipeline import GenerationPipeline
from jaxplain.tasks.pipeline import Pipeline


def _read(pipeline: Pipeline, texts: Any) -> tuple[list[Item], list[Tokens]]:
    listed = [texts] if isinstance(texts, str) else texts
    items = [check_texts(Item(row, own), takes_chats=True, writes=False) for row, own in enumerate(listed)]
    encode = pipeline.prompts if isinstance(pipeline, GenerationPipeline) else pipeline.encode
    usable, skipped = encode(items)
    skipped |= {item.row: "it is too long. Shorten it" for item, text in usable if text.truncated}
    if skipped:
        raise JaxplainError(f"Text {min(skipped)} cannot be patched, because {skipped[min(skipped)]}.")
    if not items:
        raise JaxplainError("There are no texts to patch. Give at least one.")
    return items, [text.tokens for text in usable.encoded]


def _check_lined_up(pipeline: Pipeline, texts: list[Tokens], others: list[Tokens]) -> None:
    if len(texts) != len(others):
        raise JaxplainError(f"There are {len(texts)} texts, against {len(others)}. Give one for each.")
    for number, pair in enumerate(zip(texts, others, strict=True)):
        if not np.array_equal(pair[0]["word_ids"], pair[1]["word_ids"]):
            same = len(commonprefix([each["word_ids"].tolist() for each in pair]))
            near = (each["input_ids"][max(same - 3, 0) : same + 3].tolist() for each in pair)
            own, other = ([pipeline.encoder.decode([token]) for token in ids] for ids in near)
            raise JaxplainError(
                f"The tokens of pair {number} do not line up at token {same}, near {own} and {other}. "
                "Swap a word only for one with as many tokens."
            )


def _next_token(pipeline: GenerationPipeline, item: Item, word: Any) -> int:
    pipeline.read_index(word)
    usable, _ = pipeline.prompts([replace(item, target=Contrast(word, word))])
    ids = [
        own for _, text in usable for own in text.tokens["input_ids"][text.tokens["sequence_ids"] == RESPONSE]
    ]
    if len(ids) != 1:
        raise JaxplainError(f"After text {item.row}, {word!r} is {len(ids)} tokens. Choose a word of one.")
    return int(ids[0])


def _target(pipeline: Pipeline, items: list[Item], target: Any) -> Any:
    writes = isinstance(pipeline, GenerationPipeline)
    if target is None or (callable(target) and not (writes and isinstance(target, Contrast))):
        return target
    each = [target] * len(items) if pipeline.is_one_target(target) else list(target)
    contrasts = sum(isinstance(own, Contrast) for own in each)
    if len(each) != len(items) or contrasts not in (0, len(each) * writes):
        raise JaxplainError(
            "Give one target, or one for each text: all classes, all words, or all contrasts of words."
        )
    if not isinstance(pipeline, GenerationPipeline):
        return np.array([pipeline.read_index(own) for own in each])
    sides = [[own.a for own in each], [own.b for own in each]] if contrasts else [each]
    ids = [np.array(list(map(partial(_next_token, pipeline), items, words))) for words in sides]
    return contrast(*ids) if contrasts else ids[0]


def effects_of(
    pipeline: Pipeline, texts: Any, against: Any, target: Any, of: Parts, method: Estimate | None
) -> Effects:
    model, config = pipeline.engine.model, pipeline.config
    shape_of(of, model, 0)
    if not isinstance(pipeline, ClassifierPipeline | GenerationPipeline):
        raise JaxplainError(f"Explainer.effects does not take the task {config.task}. Call jaxplain.effects.")
    items, tokens = _read(pipeline, texts)
    width, source = max(map(length, tokens)), against
    if not (isinstance(against, str) and against in ("zero", "mean")):
        _check_lined_up(pipeline, tokens, others := _read(pipeline, against)[1])
        source = stack(others, width, 0)
    if (of == "residual" or source == "mean") and min(map(length, tokens)) < width:
        raise JaxplainError(
            "The texts differ in length, so their tokens have no mean. Give texts of one pattern."
        )
    batch, target = stack(tokens, width, 0), _target(pipeline, items, target)
    if method is None:  # a gradient misses what saturates, but neurons and edges are too many to measure
        method = "gradient" if of in ("neurons", "edges") else "exact"
    values = np.asarray(effects(model, batch, target, source=source, of=of, method=method))
    rows, columns = ([str(own) for own in range(size)] for size in values.shape[1:])
    if of == "edges":
        rows, columns = edge_names(config)
    if of == "residual":
        columns = [
            f"{place} {pipeline.encoder.decode([int(own[0])])!r}" + " etc." * (len(set(own)) > 1)
            for place, own in enumerate(batch["input_ids"].T)
        ]
    curve = partial(circuit_faithfulness, model, batch, target=target, source=source)
    return Effects(config.name, of, method, values, rows, columns, curve)
