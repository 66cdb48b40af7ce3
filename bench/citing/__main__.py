"""Citations on SQuAD questions with distracting documents. A stopped run goes on from --cache.

Only `warm` and `speed` are timed. `citing` and `injection` run on --model, and their `_larger` forms on --larger.
"""

import argparse
import warnings
from pathlib import Path

import jaxplain as jx
from bench.citing import quality, service
from bench.citing.cases import cases
from bench.common import RESULTS, machine, record
from bench.questions import MODEL

LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Study:
    def __init__(self, given):
        self.given, self._explainers = given, {}

    def explainer(self, model=None):
        if (model := model or self.given.model) not in self._explainers:
            self._explainers[model] = jx.Explainer(model, chunk_size=6)
        return self._explainers[model]

    def cases(self, count=None, reported=True):
        return cases(
            self.given.data, jx.load_tokenizer(self.given.model), count or self.given.questions, reported
        )

    def explained(self, model, name, **request):
        """Each response as one statement."""
        checkpoint = self.given.cache / f"{Path(model).name}-{name}"
        return self.explainer(model).explain(**request, statements="paragraph", checkpoint=checkpoint)

    def record(self, name, result, model=None):
        key = name if model is None else f"{name} {Path(model).name}"
        record(self.given.output, key, result | {"machine": machine()})


JOBS = {
    "choosing": quality.choosing,
    "citing": lambda study: quality.citing(study, study.given.model),
    "injection": lambda study: quality.injection(study, study.given.model),
    "citing_larger": lambda study: quality.citing(study, study.given.larger),
    "injection_larger": lambda study: quality.injection(study, study.given.larger),
    "stand_in": quality.stand_in,
    "warm": service.warm,
    "speed": service.speed,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="+", choices=JOBS)
    add("--data", required=True, help="the folder that holds squad/")
    add("--model", default=MODEL)
    add("--larger", default=LARGER)
    add("--questions", type=int, default=100)
    add("--choosing", type=int, default=60, help="how many other questions choose the measure of support")
    add("--max-tokens", type=int, default=1024, help="of the job warm")
    add("--exact", type=int, default=service.REQUESTS, help="how many of its requests are timed")
    add("--cache", type=Path, default=Path("build/citing"))
    add("--output", type=Path, default=RESULTS / "citing.json")
    given = parser.parse_args(arguments)
    given.cache.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jx.JaxplainWarning)
        study = Study(given)
        for name in given.jobs:
            JOBS[name](study)


if __name__ == "__main__":
    main()
