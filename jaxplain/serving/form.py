"""What the editor asks for, by the model's task."""

from typing import Any, NamedTuple

from jaxplain.tasks.pipeline import Pipeline

_PASSAGE = "Ann wrote the report in Paris. Bo signed it in May."


class Form(NamedTuple):
    example: dict[str, Any]  # the body that it opens with
    text: str = "Text"  # the headings of its fields
    pair: str | None = "Second text"
    target: str | None = None  # where that is typed
    takes_candidates: bool = False


def form_of(pipeline: Pipeline) -> Form:
    config, task = pipeline.config, pipeline.task.name
    if config.predicts_next_token:
        documents = [{"id": "report", "text": _PASSAGE}, {"id": "weather", "text": "It rained all week."}]
        example = {"text": "Who signed the report?", "documents": documents, "max_new_tokens": 48}
        return Form(example, "Question", "Context", "Words of the response")
    if task == "question_answering":
        return Form({"text": "Who signed the report?", "pair": _PASSAGE}, "Question", "Context")
    if task == "similarity":
        return Form({"text": "Bo signed the report.", "pair": "The paper has Bo's signature."})
    if task == "masked_words":
        (mask,) = pipeline.encoder.spell([config.special_id("mask")])
        return Form({"text": f"Paris is the {mask} of France."}, pair=None, target="A word for the blank")
    if config.reads_every_token:
        return Form({"text": _PASSAGE}, pair=None)
    judges_entailment = any(own.lower().startswith("entail") for own in config.labels)
    return Form({"text": "The plot is thin, but the cast is wonderful."}, takes_candidates=judges_entailment)
