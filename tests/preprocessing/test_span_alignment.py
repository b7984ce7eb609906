"""Conversion between character spans and tags, and the scores of spans."""

import json
import random
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest
from helpers import FINE_SPLITTER, generate_text, load_splits, parse_metrics, to_jsonl, train_run

from joint_slu import evaluate
from joint_slu.inference.predictor import Predictor
from joint_slu.preprocessing import lexicon
from joint_slu.preprocessing.span_alignment import convert_slots_to_tags, convert_tags_to_slots
from joint_slu.readers.schema import Slot
from joint_slu.runs.run_directory import CONFIG, Run


def test_splitter_separates_letters_digits_and_punctuation():
    forms = [word.form for word in FINE_SPLITTER("Ada’s -1,200kg a@b.c 去北 दिल्ली cafe\u0301 👍🏽")]
    assert forms == "Ada ' s - 1 , 200 kg a @ b . c 去 北 दिल्ली café 👍🏽".split()


def test_slots_to_tags_round_trips():
    rng = random.Random(0)
    for text, _, slots in (generate_text(rng) for _ in range(1000)):
        words, slots = list(FINE_SPLITTER(text)), [Slot(*slot) for slot in slots]
        assert "".join(text[w.start : w.end] for w in words) == text.replace(" ", "")
        assert convert_tags_to_slots(words, convert_slots_to_tags(words, slots)) == slots


@pytest.fixture(scope="module")
def partial_word_run(make_config, tmp_path_factory):
    """A run on a CSV file whose slot boundaries are inside words."""
    rng, directory = random.Random(0), tmp_path_factory.mktemp("partial_words")
    rows = ["text,intent"]
    for _ in range(30):
        name, a, b = rng.choice(["Ada", "Bo", "Kim", "Lee"]), rng.randint(1, 60), rng.randint(1, 60)
        rows += [f"show [{name}](person)'s list {a},list", f"open [{a}](from)-[{b}](to),hours"]
        rows += [f"freeze [{a}](amount)[kg](unit:kilogram) at [-{b}](degrees),freeze"]
    (directory / "train.csv").write_text("\n".join(rows))
    config = replace(
        make_config(min_steps=120, batch_size=16, lr=1e-2, encoder_lr=1e-3), data=str(directory)
    )
    train_run(config, load_splits(config.data), directory / "run")
    return directory / "run"


def test_predictor_returns_values_with_labeled_boundaries(partial_word_run):
    frames = Predictor(partial_word_run)(["show Kim's list 7", "open 4-9", "freeze 5KG at -18"])
    assert [[(s["type"], s["value"], s.get("canonical")) for s in f["slots"]] for f in frames] == [
        [("person", "Kim", None)],
        [("from", "4", None), ("to", "9", None)],
        [("amount", "5", None), ("unit", "KG", "kilogram"), ("degrees", "-18", None)],
    ]


def test_synonym_lookup_miss_does_not_scan_synonyms(partial_word_run, tmp_path, monkeypatch):
    run = Run(shutil.copytree(partial_word_run, tmp_path / "run"))
    header = run.read_json(CONFIG)
    synonyms = {f"name {n}": "other" for n in range(500)}
    header["labels"]["canonical"]["person"] = synonyms | {"kım": "Kimberly"}
    run.write_json(CONFIG, header)
    predictor = Predictor(run.directory)
    monkeypatch.setattr(
        lexicon, "normalize_dotted_i", spy := Mock(wraps=lexicon.normalize_dotted_i)
    )
    frames = predictor(["show Kim's list 7", "show Ada's list 7"])
    assert [frame["slots"][0].get("canonical") for frame in frames] == ["Kimberly", None]
    assert spy.call_count == 2


def test_ambiguous_dotless_i_has_no_canonical_value():
    assert lexicon.get_canonical_value("KIRI", {"kırı": "a", "kıri": "b", "kirı": "a"}) is None


def test_evaluate_scores_predicted_character_spans(run_command, partial_word_run, tmp_path):
    texts = ["open [4](from)-[9](to)", "show [Ki](person)m's list 7", "[open](to) " + "a " * 300]
    rows = [dict(text=t, intent=i) for t, i in zip(texts, ["hours", "list", "hours"], strict=True)]
    (gold := tmp_path / "gold.jsonl").write_text(to_jsonl(rows))
    result = run_command(
        evaluate, partial_word_run, "--data", gold, "--json", "--save", tmp_path / "p.jsonl"
    )
    [scores] = result.parse_rows()
    assert scores["slot_f1"] == pytest.approx(200 * 2 / (3 + 4))  # Kim is not Ki
    assert (scores["intent_acc"], scores["overall_acc"]) == pytest.approx((200 / 3, 100 / 3))
    assert (
        "gold.jsonl, line 3: more words than the limit of 256, so it counts as a miss" in result.err
    )
    assert run_command(
        evaluate, "--gold", gold, "--pred", tmp_path / "p.jsonl", "--json"
    ).parse_rows() == [scores]


def test_evaluate_counts_overlong_row_as_miss(run_command, partial_word_run, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"text,intent\nopen 4-9,hours\n{'a' * 10_001},hours")
    result = run_command(evaluate, partial_word_run, "--data", path)
    assert (
        parse_metrics(result.out) == {"intent accuracy": 50}
        and "line 3: 10,001 characters" in result.err
    )


def test_evaluate_scores_only_labeled_fields_and_counts_train_overlap(
    run_command, partial_word_run, tmp_path
):
    train_row = load_splits(str(partial_word_run.parent))["train"][0]
    rows = [(train_row.source.text.upper() + "!", *train_row.intents), ("open 61-62", "hours")]
    (path := tmp_path / "a.jsonl").write_text(to_jsonl(dict(text=t, intent=i) for t, i in rows))
    result = run_command(evaluate, partial_word_run, "--data", path)
    assert parse_metrics(result.out) == {"intent accuracy": 100}
    assert "the run trained on 1 of these 2" in result.err
    path.write_text(to_jsonl(dict(text=t, intent=i, slots=[]) for t, i in rows))
    assert (
        json.loads(run_command(evaluate, partial_word_run, "--data", path, "--json").out)[
            "overall_acc"
        ]
        == 0
    )
