"""Experts, recurrent blocks and quantised weights. Only `experts_speed` is timed."""

import argparse
import warnings
from pathlib import Path

import jaxplain as jx
from bench.common import RESULTS, machine, record
from bench.newer.experts import experts, experts_speed
from bench.newer.hybrid import hybrid
from bench.newer.plan import plan
from bench.newer.quantised import int8

JOBS = {job.__name__: job for job in (experts, experts_speed, hybrid, int8, plan)}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m bench.newer", description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--data", required=True, help="the folder that holds squad/ and sst2/")
    parser.add_argument("--questions", type=int, default=20, help="of the job experts")
    parser.add_argument("--cache", type=Path, default=Path("build/newer"))
    parser.add_argument("--output", type=Path, default=RESULTS / "newer.json")
    given = parser.parse_args(arguments)
    given.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", jx.JaxplainWarning)
    for name in given.jobs:
        record(given.output, name, JOBS[name](given) | {"machine": machine()})


if __name__ == "__main__":
    main()
