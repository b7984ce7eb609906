import json
import random
import re
from argparse import Namespace
from pathlib import Path

import pytest

from joint_slu.cli.train_workflow import train_and_score
from joint_slu.config import Config
from joint_slu.preprocessing.splits import prepare_splits
from joint_slu.readers import loader
from joint_slu.readers.pretokenizer import WordSplitter

FINE_SPLITTER = WordSplitter(False, True, "", [], is_fine=True)
CHARACTERS = "abcXYZ019 .,;'\"-$@:!?/é去北ि🎷"


def to_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_examples(path, examples):
    rows = ({"words": e.words, "tags": e.tags, "intents": sorted(e.intents)} for e in examples)
    path.write_text(to_jsonl(rows), "utf-8")


def train_run(config, splits, out, resume=False, device=None):
    """Train as the command does, from a config and loaded splits. Return scores.json's data."""
    args = Namespace(out=Path(out), resume=resume, device=device, seeds=None, folds=None)
    args.choose_encoder = False
    train_and_score(args, config, splits)
    return read_json(args.out / "scores.json")


def generate_text(rng):
    text = "".join(rng.choices(CHARACTERS, k=rng.randint(0, 25))).strip() + "z"
    words = list(FINE_SPLITTER(text))
    boundaries = sorted(rng.choices(range(len(words) + 1), k=6))
    slots = [
        (slot_type, words[i].start, words[j - 1].end)
        for slot_type, i, j in zip(
            ("a", "to-city", "é"), boundaries[::2], boundaries[1::2], strict=True
        )
        if i < j
    ]
    return text, set(rng.sample(["x", "faq/why", "yes"], rng.randint(0, 2))), slots


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def with_tolerance(value, tolerance=2e-3):
    """Wrap each float in `pytest.approx`, to allow for another CPU's rounding."""
    if isinstance(value, dict):
        return {key: with_tolerance(part, tolerance) for key, part in value.items()}
    if isinstance(value, list):
        return [with_tolerance(part, tolerance) for part in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value


def parse_metrics(output):
    """Return the first number in each row of a printed metric table, by the row's label."""
    return {name: float(n) for name, n in re.findall(r"(?m)^([a-z][\w -]+?)  +(\d+\.\d+)", output)}


def load_splits(data):
    """Load and preprocess the splits as train.py does."""
    return prepare_splits(loader.load(str(data)), Config(data=str(data)))


def assert_batch_invariant(predictor, texts, tolerance):
    rng = random.Random(0)
    frames_by_text = {text: predictor(text) for text in rng.sample(texts, 30)}
    for batch_size in (2, 7, 60):
        batch = rng.choices(list(frames_by_text), k=batch_size)
        assert predictor(batch) == with_tolerance(
            [frames_by_text[text] for text in batch], tolerance
        )
