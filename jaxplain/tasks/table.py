"""Every task, with the pipeline that takes a user's texts to it and records what it predicts."""

from jaxplain.models.config import Config
from jaxplain.models.targets.task import Task, task_of
from jaxplain.tasks.classification.pipeline import ClassifierPipeline
from jaxplain.tasks.classification.task import Classification, MultiLabel, Regression
from jaxplain.tasks.generation.pipeline import GenerationPipeline
from jaxplain.tasks.generation.task import Generation
from jaxplain.tasks.generation.two_stacks import TwoStackPipeline
from jaxplain.tasks.masked_words.pipeline import BlanksPipeline
from jaxplain.tasks.masked_words.task import MaskedWords
from jaxplain.tasks.pipeline import Pipeline
from jaxplain.tasks.question_answering.pipeline import AnswerPipeline
from jaxplain.tasks.question_answering.task import QuestionAnswering
from jaxplain.tasks.similarity.pipeline import SimilarityPipeline
from jaxplain.tasks.similarity.task import Similarity
from jaxplain.tasks.tagging.pipeline import TaggingPipeline
from jaxplain.tasks.tagging.task import Tagging

PIPELINES: dict[type[Task], type[Pipeline]] = {
    Classification: ClassifierPipeline,
    MultiLabel: ClassifierPipeline,
    Regression: ClassifierPipeline,
    Generation: GenerationPipeline,
    MaskedWords: BlanksPipeline,
    QuestionAnswering: AnswerPipeline,
    Similarity: SimilarityPipeline,
    Tagging: TaggingPipeline,
}


def pipeline_of(config: Config) -> type[Pipeline]:
    if config.layout.encoder_decoder and config.predicts_next_token:
        return TwoStackPipeline
    return PIPELINES[type(task_of(config))]
