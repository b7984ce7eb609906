import random
import re
from collections import Counter
from string import ascii_lowercase

import pytest
from helpers import to_jsonl

import train
from joint_slu.preprocessing import data_validation
from joint_slu.preprocessing.edit_distance import is_one_edit_apart

CLEAN_ROWS = [dict(text=f"play song {n}", intent="play", slots=[]) for n in range(5)]


@pytest.fixture
def collect_warnings(run_command, tiny_encoder, tmp_path):
    def run_check(*rows):
        (tmp_path / "train.jsonl").write_text(to_jsonl([*CLEAN_ROWS, *rows]))
        result = run_command(train, "--data", tmp_path, "--check", "--encoder", tiny_encoder)
        assert result.status == 0 and " train" in result.out
        stderr = result.err.replace(f"{tmp_path}/", "").splitlines()
        return [line.removeprefix("warning: ") for line in stderr if line.startswith("warning")]

    return run_check


def make_record(text, *slots):
    return dict(text=text, intent="play", slots=[[i, j, slot_type] for slot_type, i, j in slots])


@pytest.mark.parametrize(
    "row, message",
    [
        (dict(text="Play song 0!", intents=[]), "has other intents at train.jsonl, line 1"),
        (make_record("play song 1", ("n", 10, 11)), "has other slots at train.jsonl, line 2"),
        (
            make_record("a b", ("city", 0, 1), ("City", 2, 3)),
            "'City' differs only by case from 'city'",
        ),
        (make_record(" at 6:30", ("time", 3, 7)), "the span '6:3' (time) cuts a word"),
        (make_record("play [jazz](genre)"), "seems to hold markup"),
        (dict(text="a", intent="play|play"), "looks like 2 intents"),
        (dict(text="a", intent="plays"), "'plays' is nearly 'play'"),
        (dict(text="for [two] (people)", intent="play"), "seems to hold markup"),
        (dict(text="[a](n:1) [a](n:2)", intent="play"), "'a' has the value '2' here, and '1' at"),
        (dict(text="a", intent="rare"), "'rare' has only 1 example"),
        (make_record("播放爵士乐"), "try --encoder sentence-transformers/paraphrase-multilingual"),
    ],
)
def test_check_warns_with_line_number(collect_warnings, row, message):
    assert any(
        line.startswith("train.jsonl, line 6: ") and message in line
        for line in collect_warnings(row)
    )


def test_check_has_no_warning_for_clean_data(collect_warnings):
    assert (
        collect_warnings(make_record("Ada's 5kg, -18", ("a", 0, 3), ("b", 6, 7), ("c", 11, 14)))
        == []
    )


def test_check_limits_warnings_per_category(collect_warnings, tmp_path):
    (tmp_path / "test.jsonl").write_text(to_jsonl(CLEAN_ROWS * 3))
    first, *_, last = warnings = collect_warnings()
    assert first == "test.jsonl, line 1: 'play song 0' is in train too, at train.jsonl, line 1"
    assert (len(warnings), last) == (11, "and 5 more test examples that are in train too")


def test_check_warns_of_dev_rows_in_train(collect_warnings, tmp_path):
    (tmp_path / "dev.jsonl").write_text(to_jsonl([make_record("play a tune"), CLEAN_ROWS[2]]))
    expected = "dev.jsonl, line 2: 'play song 2' is in train too, at train.jsonl, line 3"
    assert collect_warnings() == [expected]


def test_misspelled_labels_match_pairwise_search():
    rng = random.Random(0)
    names = ["".join(rng.choices("abcd", k=rng.randint(5, 7))) for _ in range(300)]
    counts = Counter({name: rng.randint(1, 4) for name in names})
    expected = {
        (name, other)
        for name in counts
        for other in counts
        if counts[name] <= 2 and counts[other] > counts[name] and is_one_edit_apart(name, other)
    }
    pairs = list(data_validation.find_misspelled_labels(counts))
    assert expected and set(pairs) <= expected
    assert sorted(name for name, _ in pairs) == sorted({name for name, _ in expected})


@pytest.mark.parametrize("alphabet", [ascii_lowercase, "0123456789"])
def test_label_comparison_count_is_linear(monkeypatch, alphabet):
    def record_comparison(first, second):
        comparisons.append((first, second))
        return is_one_edit_apart(first, second)

    comparisons, rng = [], random.Random(0)
    names = ["intent_" + "".join(rng.choices(alphabet, k=6)) for _ in range(1000)]
    counts = Counter({name: rng.randint(1, 3) for name in names})
    monkeypatch.setattr(data_validation, "is_one_edit_apart", record_comparison)
    list(data_validation.find_misspelled_labels(counts))
    assert 0 < len(comparisons) < 10 * len(names)


def test_check_prints_summary_and_writes_nothing(run_command, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command(train, "--data", "sample", "--check", "--encoder", tiny_encoder)
    assert result.out.startswith("600 train, 100 dev, 150 test; 7 intents, 12 slot types\n")
    assert re.search(r"(?s)\nplay_music +\d+\n.*\ngenre +81\n.*\]\(\w+\)", result.out)
    assert "note:" not in result.err
    assert not list(tmp_path.iterdir())


def test_check_rejects_overlong_text(run_command, tiny_encoder, tmp_path):
    (data := tmp_path / "a.jsonl").write_text(to_jsonl([dict(text="qzx " * 200, intent="x")]))
    result = run_command(train, "--data", data, "--check", "--encoder", tiny_encoder)
    assert (
        result.status == 1
        and "line 1: 602 subword tokens, and the encoder's limit is 512" in result.err
    )


def test_check_counts_duplicates_once(run_command, tiny_encoder, tmp_path):
    (data := tmp_path / "a.jsonl").write_text(
        to_jsonl(CLEAN_ROWS * 10 + [dict(text="a", intent="b")] * 9)
    )
    result = run_command(
        train, "--data", data, "--check", "--encoder", tiny_encoder, "--model", "tfmn"
    )
    assert (
        "59 train (6 distinct); 2 intents" in result.out and "'b' has only 1 example" in result.err
    )


def test_check_notes_missing_slots(run_command, tiny_encoder, tmp_path):
    (tmp_path / "train.tsv").write_text("sentence\tlabel\nto rio\t0")
    (tmp_path / "train_slots.tsv").write_text("0 1")
    stderr = run_command(train, "--data", tmp_path, "--check", "--encoder", tiny_encoder).err
    assert re.search("note: no slots were read.*not used: train_slots.tsv", stderr)
