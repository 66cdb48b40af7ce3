"""The tables of reproduction.md."""

from importlib import import_module

from bench.common import RESULTS, recorded, table
from bench.papers.claims import CLAIMS
from bench.papers.tables import PUBLISHED, step_text

PAPERS = {
    "gradsam": "Grad-SAM",
    "attcat": "AttCAT",
    "mask_lrp": "Mask-LRP",
    "wu_ong": "Wu and Ong",
    "decoded_grad_cam": "Decoded Grad-CAM",
}
_DATA = {"sst2": "SST-2", "sst5": "SST-5", "ag_news": "AG News", "tweets": "tweets", "yelp5": "Yelp-5"}
_DATA |= {
    "squad_v1": "SQuAD v1",
    "squad_v2": "SQuAD v2",
    "yelp": "Yelp",
    "amazon": "Amazon",
    "multirc": "MultiRC",
}
_SETTINGS = {"gold": ", gold class", "tweets": " and tweets", "all": " and three others"}
_MODELS = {"distilbert": "DistilBERT", "roberta": "RoBERTa", "gpt2": "GPT-2", "bert": "BERT"}


def _results(paper):
    return recorded(RESULTS / "papers" / f"{paper}.json")


def _data_set(experiment):
    name = experiment.partition("/")[0]
    return _DATA.get(name, name.upper())


def _model(step):
    name = step["model"].rpartition("/")[2]
    return next((shown for family, shown in _MODELS.items() if family in name), name)


def _texts(name, step):
    """Those that count. A correlation's n is of tokens."""
    if not name.endswith("/printed"):
        return step["texts"]
    return next(iter(step["results"]["random"].values()))["n"]


def verdicts():
    rows = []
    for claim in CLAIMS:
        paper, steps = PAPERS[claim.paper], _results(claim.paper)
        if not (run := [name for name in claim.experiments if name in steps]):
            rows.append(
                (paper, claim.statement, "undecided", "not run", "", _data_set(claim.experiments[0]), "")
            )
        for name in run:
            step, setting = steps[name], _SETTINGS.get(name.partition("/")[2], "")
            agreeing, opposing, total = claim.tally(step["results"])
            tally = f"{agreeing} for, {opposing} against, {total - agreeing - opposing} unclear"
            basis = _model(step), _data_set(name) + setting, f"{_texts(name, step):,}"
            rows.append((paper, claim.statement, claim.verdict(step["results"]), tally, *basis))
    return table(("Paper", "Claim", "Verdict", "Comparisons", "Model", "Data", "Texts"), rows)


def paper_models():
    rows = {}
    for paper, title in PAPERS.items():
        for name, step in _results(paper).items():
            theirs = PUBLISHED[paper].get("accuracy", {}).get(name.partition("/")[0])
            rows[title, _data_set(name), f"`{step['model']}`"] = (
                "{} × {:,}".format(*step["training"]) if step["training"] else "as published",
                f"{step['accuracy']:.1%} of {step['accuracy_texts']:,}",
                f"{theirs:.1%}" if theirs else "",
                f"{100 * (step['accuracy'] - theirs):+.1f}" if theirs else "",
            )
    headings = "Paper", "Data", "Model", "Epochs × texts", "Accuracy", "The paper's", "Difference"
    return table(headings, [(*key, *own) for key, own in rows.items()])


def paper_step(paper, name):
    return step_text(paper, name, _results(paper)[name])


def papers_not_run():
    commands = []
    for paper in PAPERS:
        names = [
            own for own in import_module(f"bench.papers.{paper}").EXPERIMENTS if own not in _results(paper)
        ]
        if names:
            commands.append(f"python -m bench.papers.{paper} {' '.join(names)}")
    return "\n".join(["```text", *commands, "```"])


TABLES = (verdicts, paper_models, paper_step, papers_not_run)
