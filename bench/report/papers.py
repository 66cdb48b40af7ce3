"""The tables of reproduction.md."""

from bench.common import RESULTS, recorded
from bench.papers.tables import step_text


def paper_step(paper, name):
    return step_text(paper, name, recorded(RESULTS / "papers" / f"{paper}.json")[name])


TABLES = (paper_step,)
