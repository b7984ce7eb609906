"""Labels under a documented name are read or rejected, in every reader of tables."""
# ruff: noqa: E501 (a case reads best on one line)

import json
import sys

import pandas as pd
import pytest
from helpers import to_jsonl

from joint_slu import InputError, load
from joint_slu.preprocessing.span_alignment import format_markup

LABEL_STUDIO = {"annotator": 1, "annotation_id": 1, "lead_time": 1.5}
GENRE_SPANS = [{"type": "genre", "start": 5, "end": 9}]
PLAY_JAZZ = {"text": "play jazz", "intent": "play"}


@pytest.fixture(params=["list", "DataFrame", "csv", "tsv", "json", "jsonl"])
def load_rows(request, tmp_path):
    """A function that loads a list of dicts through one of the readers."""

    def load_rows(rows):
        path = tmp_path / f"a.{request.param}"
        match request.param:
            case "list":
                return load(rows)
            case "DataFrame":
                return load(pd.DataFrame(rows))
            case "csv" | "tsv":
                separator = "," if request.param == "csv" else "\t"
                pd.DataFrame(rows).to_csv(path, index=False, sep=separator)
            case "json":
                path.write_text(json.dumps(rows), "utf-8")
            case "jsonl":
                path.write_text(to_jsonl(rows), "utf-8")
        return load(path)

    return load_rows


def format_examples(splits):
    return [f"{format_markup(row)}: {'#'.join(sorted(row.intents))}" for row in splits["train"]]


@pytest.mark.parametrize(
    "columns",
    [
        dict(id=1, date="2026-01-01", annotator="kim"),
        dict(id=1, notes="", annotator="kim"),
        dict(category="media", annotator="kim"),
        dict(annotation_id=1, category="media"),
        dict(lead_time=3, category="media"),
        dict(id=1, label="play", Comments="ok"),
        dict(label="easy", Comments=["ok"]),
        dict(label=["easy"], data="2026-01-01"),
        dict(id=1, source="web") | LABEL_STUDIO,
        dict(id=1, topic="play") | LABEL_STUDIO,
    ],
)
def test_load_reads_intent_column(load_rows, columns):
    assert format_examples(load_rows([PLAY_JAZZ | columns])) == ["play jazz: play"]


@pytest.mark.parametrize(
    "first_row, second_row, keys",
    [
        (dict(intent="play", topic="play") | LABEL_STUDIO, dict(topic="stop"), "'intent' and 'topic'"),
        (dict(intent="play", topic="play") | LABEL_STUDIO, dict(topic=None), "'intent' and 'topic'"),
        (dict(intent="play", category="media") | LABEL_STUDIO, {}, "'intent' and 'category'"),
        (dict(label="media", choice="play") | LABEL_STUDIO, {}, "'label' and 'choice'"),
        (dict(id=1, intent="play", label="easy", Comments=""), {}, "'intent' and 'label'"),
        (dict(id=1, intent="play", label="play", Comments=""), dict(label=""), "'intent' and 'label'"),
    ],
)  # fmt: skip
def test_load_rejects_ambiguous_annotation_columns(load_rows, first_row, second_row, keys):
    row = {"text": "play jazz"} | first_row
    with pytest.raises(InputError, match=f"{keys} disagree"):
        load_rows([row, row | second_row])


def test_load_skips_blank_intent_only_in_annotation_export(load_rows):
    rows = [PLAY_JAZZ, {"text": "hm", "intent": "[]"}, {"text": "stop", "intent": None}]
    splits = load_rows([row | LABEL_STUDIO for row in rows])
    assert format_examples(splits) == ["play jazz: play", "hm: "]
    with pytest.raises(InputError, match="has no intent"):
        load_rows([row | {"id": 1, "annotator": "kim"} for row in rows])


def test_load_keeps_offsets_with_comments_column(load_rows):
    row = {"text": "🎉🎉 a b c", "intent": "x", "slots": [dict(type="n", start=5, end=6)]}
    for comments in ("ok", ["ok"]):
        assert format_examples(load_rows([row | {"Comments": comments}])) == ["🎉🎉 a [b](n) c: x"]


@pytest.mark.parametrize(
    "columns",
    [
        dict(slot_tags="O B-genre", slots=""),
        dict(slots=[], slot_labels=["O", "B-genre"]),
        dict(slots=GENRE_SPANS, slot_tags=None),
        dict(slots=GENRE_SPANS, Slots=[]),
        dict(slots=GENRE_SPANS, tags="O B-genre"),
        dict(slots=GENRE_SPANS, tags="e-mail e-book"),
        dict(slots=GENRE_SPANS, words=["jazz"]),
        dict(text="play [jazz](genre)", words=["play", "jazz"]),
        dict(text="play [jazz](genre)", words=["jazz"], tags=["music"]),
        dict(text="play [jazz](genre)", tags="O B-genre"),
        dict(tags="o b-genre"),
        dict(Tags=["o", "s-genre"], entities=[]),
        dict(tags="O B-genre", words=["jazz"]),
        dict(tags="music", ner_tags="O B-genre"),
    ],
)
def test_load_reads_slots_in_either_column_order(load_rows, columns):
    row = PLAY_JAZZ | columns
    for ordered_row in (row, dict(reversed(row.items()))):
        assert format_examples(load_rows([ordered_row])) == ["play [jazz](genre): play"]


def test_load_aligns_tags_with_selected_text_column(load_rows):
    row = {"question": "which genre"} | PLAY_JAZZ | {"tags": "O B-genre"}
    assert format_examples(load_rows([row])) == ["play [jazz](genre): play"]


def test_load_does_not_read_tags_in_labels_column_as_intents(load_rows):
    row = {"text": "play jazz", "labels": ["O", "B-genre"]}
    assert format_examples(load_rows([row | {"category": "play"}])) == ["play [jazz](genre): play"]
    with pytest.raises(InputError, match="but no 'intent'"):
        load_rows([row])


def test_load_reads_lowercase_tags_of_one_word_texts(load_rows):
    rows = [dict(text="jazz", tags="b-genre", intent="x"), dict(text="hi", tags="o", intent="x")]
    assert format_examples(load_rows(rows)) == ["[jazz](genre): x", "hi: x"]


def test_load_keeps_canonical_value_with_tag_column(load_rows):
    row = PLAY_JAZZ | {"tags": "O B-genre", "slots": [GENRE_SPANS[0] | {"value": "bebop"}]}
    assert load_rows([row])["train"][0].source.slots[0].canonical == "bebop"


@pytest.mark.parametrize(
    "columns, message",
    [
        (dict(text="play jazz!", tags="O B-genre O"), "2 words and 3 tags"),
        (dict(text="东京", tags="B-city I-city"), "1 words and 2 tags"),
        (dict(text="play jazz!", tags=["o", "b-genre", "o"]), "2 words and 3 tags"),
        (dict(tags="O,B-genre"), "the tag 'O,B-genre'"),
        (dict(tags="O genre"), "the tag 'genre'"),
        (dict(tags=[0, 3]), "the tags are numbers"),
        (dict(ner_tags=GENRE_SPANS), '"ner_tags" must be a list of strings'),
        (dict(slot_tags="O B-genre", slots="O B-artist"), "'slot_tags' and 'slots' give different slots"),
        (dict(slots=GENRE_SPANS, tags="O O"), "'slots' and 'tags' give different slots"),
        (dict(text="[play](verb) jazz", words=["play", "jazz"], tags=["O", "B-genre"]), "'text' and 'tags' give"),
        (dict(annot_utt="[verb : play] jazz", slots=GENRE_SPANS), "'annot_utt' and 'slots' give"),
        (dict(text=None, tokens=["play", "jazz"], tags="O O", spans=GENRE_SPANS), "'spans' would be lost"),
        (dict(text="", tags="O B-genre"), "0 words and 2 tags"),
        (dict(text="", words=["jazz"]), "the example has no words"),
    ],
)  # fmt: skip
def test_load_rejects_slots_that_would_be_lost(load_rows, columns, message):
    with pytest.raises(InputError, match=rf"(line \d|data\[0\]): {message}"):
        load_rows([PLAY_JAZZ | columns])


@pytest.mark.parametrize("keywords", ["e-mail", "e-mail e-book", "b-side, music", ["u-turn", "x"]])
def test_load_logs_keywords_in_tags_column_as_unused(load_rows, capsys, keywords):
    assert format_examples(load_rows([PLAY_JAZZ | {"tags": keywords}])) == ["play jazz: play"]
    assert "not used: 'tags'" in capsys.readouterr().err


@pytest.mark.parametrize("names", ["train val test", "Training Validation Testing"])
def test_load_detects_split_column_by_values(load_rows, names):
    rows = [dict(text=name, intent="x", subset=name, split="") for name in names.split()]
    texts = {split: row.text for split, [row] in load_rows(rows).items()}
    assert texts == dict(zip(["train", "dev", "test"], names.split(), strict=True))


def test_load_rejects_ambiguous_split_columns(load_rows):
    rows = [PLAY_JAZZ | dict(a="train", b="test"), PLAY_JAZZ | dict(a="test", b="train")]
    with pytest.raises(InputError, match="both 'a' and 'b' could be the split"):
        load_rows(rows)


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"a": value}])
@pytest.mark.parametrize("depth", [101, 5000])
def test_load_rejects_deeply_nested_row_in_memory(wrap, depth):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    frame = pd.DataFrame([PLAY_JAZZ | {"meta": None}] * 2)
    frame.at[1, "meta"] = value
    for data in ([PLAY_JAZZ, PLAY_JAZZ | {"meta": value}], frame):
        with pytest.raises(InputError, match=r"data\[1\]: nested more than 100 deep"):
            load(data)


@pytest.mark.parametrize("key", ["slots", "intent", "tags"])
def test_load_rejects_deeply_nested_json_in_cell(load_rows, key):
    with pytest.raises(InputError, match=f"'{key}': nested more than 100 deep"):
        load_rows([PLAY_JAZZ | {key: "[" * 200 + "]" * 200}])


def count_calls(function, *args):
    call_count = 0

    def record_event(frame, event, argument):
        nonlocal call_count
        call_count += event in ("call", "c_call")

    sys.setprofile(record_event)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.parametrize("columns", [{}, LABEL_STUDIO, dict(id=1, label="play", Comments="")])
def test_load_call_count_is_linear_with_unique_keys(columns):
    rows = [PLAY_JAZZ | columns | {f"note_{index}": "train"} for index in range(400)]
    assert count_calls(load, rows) < 5 * count_calls(load, rows[:100])
