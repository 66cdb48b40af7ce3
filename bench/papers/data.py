"""The papers' data sets, from a folder of files or from the Hub."""

from dataclasses import dataclass, field

import numpy as np

import jaxplain as jx


@dataclass(frozen=True)
class DataSet:
    classes: tuple[str, ...]
    files: tuple[str, str] | None  # to train on and to evaluate, in the data folder
    hub: tuple[str, str | None, str]  # name, config, and the split to evaluate
    hub_columns: dict = field(default_factory=dict)
    long: bool = False


SENTIMENT = ("negative", "positive")
DATA_SETS = {
    "sst2": DataSet(SENTIMENT, ("sst2/train.tsv.gz", "sst2/dev.tsv"), ("nyu-mll/glue", "sst2", "validation")),
    "sst5": DataSet(
        ("very negative", "negative", "neutral", "positive", "very positive"),
        ("sst5/train.tsv", "sst5/dev.tsv"),
        ("SetFit/sst5", None, "validation"),
    ),
    "ag_news": DataSet(
        ("World", "Sports", "Business", "Sci/Tech"),
        ("ag_news/train_subset.csv.gz", "ag_news/test.csv.gz"),
        ("fancyzhx/ag_news", None, "test"),
    ),
    "tweets": DataSet(
        ("negative", "neutral", "positive"),
        ("tweeteval_sentiment/val_text.txt", "tweeteval_sentiment/test_text.txt.gz"),
        ("cardiffnlp/tweet_eval", "sentiment", "test"),
    ),
    "imdb": DataSet(
        SENTIMENT,
        ("imdb/train_subset.jsonl.gz", "imdb/test_subset.jsonl.gz"),
        ("stanfordnlp/imdb", None, "test"),
        long=True,
    ),
    "yelp": DataSet(
        SENTIMENT,
        ("yelp_polarity/test_subset_b.csv.gz", "yelp_polarity/test_subset_a.csv.gz"),
        ("fancyzhx/yelp_polarity", None, "test"),
        long=True,
    ),
    "yelp5": DataSet(
        tuple(f"{stars} of 5" for stars in range(1, 6)),
        None,
        ("Yelp/yelp_review_full", None, "test"),
        long=True,
    ),
    "amazon": DataSet(
        SENTIMENT,
        ("amazon_polarity/fit_subset.csv.gz", "amazon_polarity/eval_subset.csv"),
        ("fancyzhx/amazon_polarity", None, "test"),
        {"text_column": "content", "pair_column": "none"},
        long=True,
    ),
    "mnli": DataSet(
        ("entailment", "neutral", "contradiction"),
        ("mnli/train_subset.jsonl", "mnli/dev_matched_subset.jsonl.gz"),
        ("nyu-mll/glue", "mnli", "validation_matched"),
    ),
    "qqp": DataSet(
        ("not_duplicate", "duplicate"),
        ("qqp/train_subset.jsonl", "qqp/dev_subset.jsonl.gz"),
        ("nyu-mll/glue", "qqp", "validation"),
    ),
    "multirc": DataSet(
        ("False", "True"),
        ("eraser_multirc/val.jsonl.gz", "eraser_multirc/test.jsonl.gz"),
        ("CogComp/eraser_multi_rc", None, "test"),
        {"text_column": "passage", "pair_column": "query_and_answer"},
        long=True,
    ),
}
SQUAD = {
    "squad_v1": ("squad/xquad.en.json", "rajpurkar/squad"),
    "squad_v2": ("squad/dev-v2.0-subset.json.gz", "rajpurkar/squad_v2"),
}


def select(columns, rows):
    return {name: [values[row] for row in rows] for name, values in columns.items()}


def sample(columns, count, seed):
    """Rows drawn at random. A smaller sample is the start of a larger one."""
    return select(columns, np.random.default_rng(seed).permutation(len(columns["texts"]))[:count])


def _columns(examples):
    pairs = [example.pair for example in examples]
    return {"texts": [example.text for example in examples]} | ({"pairs": pairs} if any(pairs) else {})


def _from_file(path):
    if path.match("ag_news/test.*"):  # the training file has title and description joined
        rows = jx.read_examples(path, header=False, label_column="1", text_column="2", pair_column="3")
        return [jx.Example(text=f"{row.text} {row.pair}".replace("\\", " "), label=row.label) for row in rows]
    if path.match("*_text.txt*"):
        labels = path.with_name(f"{path.name.partition('_')[0]}_labels.txt").read_text().split()
        rows = jx.read_examples(path, input_format="text")
        return [jx.Example(text=row.text, label=label) for row, label in zip(rows, labels, strict=True)]
    return list(jx.read_examples(path, wants_label=True))


def classified(name, folder, training):
    """`texts`, `labels` as indices into the data set's classes, and any `pairs`."""
    own = DATA_SETS[name]
    if folder and not own.files:
        raise SystemExit(f"{name} is only on the Hub. Leave out --data.")
    if folder:
        examples = _from_file(folder / own.files[not training])
    else:
        source, config, split = own.hub
        split = "train" if training else split
        examples = list(
            jx.read_examples(source, config=config, split=split, wants_label=True, **own.hub_columns)
        )
    found = {example.label for example in examples}
    # Labels that are not the classes' names are numbers, or names that sort in the classes' order.
    order = own.classes if found <= set(own.classes) else sorted(found)
    if len(order) != len(own.classes):
        raise SystemExit(f"{name} has the labels {order}. It should have one for each of {own.classes}.")
    return _columns(examples) | {"labels": [order.index(example.label) for example in examples]}


def answerable_questions(name, folder):
    """`texts`, `pairs` and `answers`. The papers leave out questions that have no answer."""
    file, source = SQUAD[name]
    place = {"source": folder / file} if folder else {"source": source, "split": "validation"}
    examples = [own for own in jx.read_examples(**place, wants_pair=True) if own.answers]
    return _columns(examples) | {"answers": [example.answers for example in examples]}
