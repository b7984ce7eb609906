from collections import Counter
from itertools import combinations

import pytest
from conftest import make_row
from helpers import load_splits, write_examples

from joint_slu import slu
from joint_slu.errors import InputError
from joint_slu.preprocessing.splits import split_off_dev
from joint_slu.slu import spans


def test_sample_test_split_has_new_phrasings_and_values(sample):
    def get_values(split):
        return {e.words[start:end] for e in sample[split] for _, start, end in spans(e.tags)}

    def get_context_words(split):
        return {w for e in sample[split] for w, t in zip(e.words, e.tags, strict=True) if t == "O"}

    assert len(get_values("test") - get_values("train") - get_values("dev")) > 30
    assert (
        len(get_context_words("test") - get_context_words("train") - get_context_words("dev")) > 30
    )
    assert {len(e.intents) for e in sample["test"]} == {1, 2, 3}


def test_dataset_name_is_case_insensitive(tmp_path, monkeypatch, small_splits):
    monkeypatch.setenv("SLU_DATA", str(tmp_path))
    (tmp_path / "MixATIS").mkdir()
    for name, split in {"train": "train", "valid": "dev", "test": "test"}.items():
        write_examples(tmp_path / "MixATIS" / f"{name}.jsonl", small_splits[split])
    assert load_splits("mixatis") == small_splits


def test_dev_split_is_deterministic_tenth_of_train(tmp_path, capsys):
    examples = [make_row(f"w{i}", "ab"[i % 2]) for i in range(40)] * 2 + [make_row("rare", "c")]
    write_examples(tmp_path / "train.jsonl", examples)
    splits = load_splits(str(tmp_path))
    assert "holds out 4" in capsys.readouterr().err
    assert sorted("".join(e.intents) for e in set(splits["dev"])) == ["a", "a", "b", "b"]
    assert set(splits["train"]) == set(examples) - set(splits["dev"])
    assert load_splits(str(tmp_path / "train.jsonl")) == splits


def test_dev_split_falls_back_to_train_and_logs_it(tmp_path, capsys):
    write_examples(tmp_path / "train.jsonl", [make_row("hi")])
    assert load_splits(str(tmp_path)) == {"train": [make_row("hi")], "dev": [make_row("hi")]}
    assert "dev is the train split" in capsys.readouterr().err


@pytest.mark.parametrize(
    "names, message",
    [
        ([], "no train.txt"),
        (["test.txt"], "no train.txt"),
        (["train.txt", "dev.txt", "valid.txt"], "dev.txt and valid.txt are both dev"),
    ],
)
def test_load_rejects_missing_or_ambiguous_split_files(tmp_path, names, message):
    for name in names:
        (tmp_path / name).write_text("hi O\nx\n")
    with pytest.raises(InputError, match=message):
        load_splits(str(tmp_path))


def test_split_off_dev_groups_duplicates_and_pools_rare_intent_sets():
    intent_sets = ["#".join(pair) for pair in combinations("abcdefghij", 2)]
    examples = [make_row(t, s) for i, s in enumerate(intent_sets) for t in (f"w{i}", f"W{i} !")]
    train, dev = split_off_dev(examples).values()
    assert len(dev) == 10
    assert not {e.words[0].lower() for e in train} & {e.words[0].lower() for e in dev}


def test_few_shots_samples_each_intent_by_seed():
    examples = [make_row(f"w{i}", ["a", "b", ""][i % 3]) for i in range(60)] + [make_row("x", "c")]
    sample = slu.few_shots(examples, 4, seed=1)
    assert Counter("".join(e.intents) for e in sample) == {"a": 4, "b": 4, "": 4, "c": 1}
    assert slu.few_shots(examples, 4, seed=1) == sample != slu.few_shots(examples, 4, seed=2)


def test_split_off_dev_keeps_every_intent_in_train():
    rows = [make_row(f"w{i}", "track") for i in range(5)]
    [dev_row] = split_off_dev(rows)["dev"]
    late = make_row(dev_row.words[0].upper(), "late")
    assert late in split_off_dev([*rows, late])["train"]
