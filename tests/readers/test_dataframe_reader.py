"""A table gives the same examples as a file and in memory, and annotations override imports."""
# ruff: noqa: E501 (a case reads best on one line)

import json
import random
from datetime import date
from itertools import product

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import generate_text, to_jsonl

from joint_slu import InputError, load
from joint_slu.preprocessing.data_validation import find_joined_intents
from joint_slu.preprocessing.lexicon import merge_lexicons
from joint_slu.preprocessing.span_alignment import format_markup
from joint_slu.readers.spans import parse_markup, render_markup


def load_summary(data):
    splits = load(data)
    return [
        (split, format_markup(example), sorted(example.intents))
        for split in splits
        for example in splits[split]
    ]


def write_file(tmp_path, name, content):
    (tmp_path / name).write_text(content, "utf-8")
    return tmp_path / name


def generate_table(rng):
    """Return random rows in one of the supported styles, and the expected examples."""
    style = rng.choice(["markup", "spans", "escaped"])
    labels = rng.choice(["joined", "list", "array", "number"])
    has_split = rng.random() < 0.5
    rows, expected = [], []
    for n in range(rng.randint(1, 6)):
        text, intents, slots = generate_text(rng)
        text = text if style == "spans" else f"a{text}"
        slots = (
            slots if style == "spans" else [(slot_type, i + 1, j + 1) for slot_type, i, j in slots]
        )
        intents = [str(n % 3)] if labels == "number" else sorted(intents)
        row = {"text": render_markup(text, slots), "created": date(2026, 1, n + 1)}
        row["intent"] = {
            "joined": "#".join(intents) or "[]",
            "list": intents,
            "array": np.array(intents),
            "number": n % 3,
        }[labels]
        if style == "spans":
            row["text"] = text
            row["slots"] = [{"type": slot_type, "start": i, "end": j} for slot_type, i, j in slots]
        if style == "escaped":
            row |= {"text": f"'{row['text']}", "intent": f"'{row['intent']}", "checked": 1}
        if has_split:
            row["split"] = rng.choice(["train", "test"])
        rows.append(row)
        expected.append((row.get("split", "train"), render_markup(text, slots), intents))
    if style == "escaped":
        rows.append({"text": "'not read yet", "intent": pd.NA, "checked": rng.choice([0, None])})
    return rows, sorted(expected, key=lambda example: example[0] == "test")


@pytest.mark.parametrize("seed", range(150))
def test_load_reads_table_equally_from_file_and_memory(seed, tmp_path):
    rows, expected = generate_table(random.Random(seed))
    frame = pd.DataFrame(rows)
    frame.to_csv(file := tmp_path / "a.csv", index=False)
    inputs = [rows, frame, file, pd.read_csv(file), pd.read_csv(file).convert_dtypes()]
    if "split" in frame:
        inputs.append(frame.set_index("split"))
    for data in inputs:
        assert load_summary(data) == expected


PLAY = [("train", "play jazz", ["play"])]
JAZZ = [("train", "play [jazz](genre)", ["play"])]


@pytest.mark.parametrize(
    "content, expected",
    [
        ("text,intent\n'a,'x\n'b,'[]\nc,x", [("train", "a", ["x"]), ("train", "b", []), ("train", "c", ["x"])]),
        ("text,intent\n'tis here,x\nb,x", [("train", "'tis here", ["x"]), ("train", "b", ["x"])]),
        ("text,intent,checked\nplay jazz,play,1.0\nb,x,0.0\nc,x,", PLAY),
        ("text,intent,checked\nplay jazz,play,WAHR\nb,x,FALSCH", PLAY),
        ("text,intent\nplay jazz,play\n,\ntext,intent", PLAY),
        ("text,intent\n4471,x", [("train", "4471", ["x"])]),
        ("text,labels\nplay jazz,[]", [("train", "play jazz", [])]),
        ("tokens,ner_tags,intent\n['play' 'jazz'],['O' 'B-genre'],play", JAZZ),
        ("text,slots,intent\nplay jazz,O B-genre,play", JAZZ),
        ('text,spans,intent\n play jazz,"[(6, 10, \'genre\')]",play', [("train", " play [jazz](genre)", ["play"])]),
    ],
)  # fmt: skip
def test_load_reads_csv_and_data_frame_equally(tmp_path, content, expected):
    file = write_file(tmp_path, "a.csv", content)
    assert load_summary(file) == load_summary(pd.read_csv(file)) == expected


@pytest.mark.parametrize(
    "row, cause",
    [
        ({"intent": pd.NA}, "has no intent"),
        ({"intent": date(2026, 1, 1)}, "give a string, a number or a list"),
        ({"text": b"hi"}, "must be a string"),
        ({"checked": "todo"}, "'todo', which is no known mark"),
        ({"split": ""}, "no split"),
        ({"tokens": ["hi"], "ner_tags": [0]}, 'strings, such as "B-city"'),
        ({"ner_tags": ["O", "O"]}, "would be lost"),
    ],
)
def test_load_error_gives_row_index_and_logs_nothing(row, cause, capsys):
    valid_row = {"text": "hi", "intent": "greet", "checked": "x", "split": "test"}
    for data in ([valid_row, valid_row | row], pd.DataFrame([valid_row, valid_row | row])):
        with pytest.raises(InputError, match=rf"data\[1\]: .*{cause}"):
            load(data)
    assert capsys.readouterr().err == ""


def test_load_logs_note_for_numeric_intents(capsys):
    load([{"text": "a", "label": 0}, {"text": "b", "label": 1}])
    assert "the intents are numbers" in capsys.readouterr().err


def test_load_maps_dataset_class_labels_to_names():
    tags = datasets.Sequence(datasets.ClassLabel(names=["O", "B-genre"]))
    rows = [{"text": "play jazz", "tokens": ["play", "jazz"], "ner_tags": [0, 1], "intent": "play"}]
    assert load_summary(datasets.Dataset.from_list(rows).cast_column("ner_tags", tags)) == JAZZ


IMPORTED_SPANS = [{"start": 0, "end": 4, "label": "artist"}]
ANNOTATED_SPAN = {"start": 5, "end": 9, "labels": ["genre"]}
RESULTS = [
    {"type": "choices", "from_name": "intent", "to_name": "text", "value": {"choices": ["play"]}},
    {"type": "labels", "from_name": "label", "to_name": "text", "value": ANNOTATED_SPAN},
]
TEXT = {"text": "play jazz"}
DOCCANO = TEXT | {"id": 1, "Comments": []}
LABEL_STUDIO = {"annotator": 1, "annotation_id": 1, "lead_time": 1.5}


@pytest.mark.parametrize(
    "rows, expected",
    [
        ([DOCCANO | {"intent": "stop", "label": ["play"]}, DOCCANO | {"intent": "x", "label": []}], PLAY),
        ([DOCCANO | {"intent": "play", "entities": IMPORTED_SPANS, "label": [[5, 9, "genre"]]}], JAZZ),
        ([DOCCANO | {"intent": "x", "spans": IMPORTED_SPANS, "cats": ["play"], "entities": [[5, 9, "genre"]]}], JAZZ),
        ([{"data": TEXT | {"label": "stop", "entities": IMPORTED_SPANS}, "annotations": [{"result": RESULTS}]}], JAZZ),
        ([TEXT | {"entities": IMPORTED_SPANS, "intent": "play", "label": [ANNOTATED_SPAN]} | LABEL_STUDIO], JAZZ),
        ([TEXT | {"labels": [], "Comments": "off topic"}], [("train", "play jazz", [])]),
    ],
)  # fmt: skip
def test_load_prefers_annotation_to_imported_labels(tmp_path, rows, expected):
    path = write_file(tmp_path, "a.jsonl", to_jsonl(rows))
    assert load_summary(path) == load_summary(pd.DataFrame(rows)) == expected


def test_load_merges_spans_of_every_control():
    verb = {"start": 0, "end": 4, "labels": ["verb"]}
    row = TEXT | {"intent": "play"} | LABEL_STUDIO
    data = load([row | {"kinds": [ANNOTATED_SPAN], "verbs": [verb]}, row | {"verbs": [verb]}, row])
    assert [example.tags for example in data["train"]] == [
        ("B-verb", "B-genre"),
        ("B-verb", "O"),
        ("O", "O"),
    ]


def test_load_rejects_conflicting_intents_in_flat_export():
    with pytest.raises(InputError, match="'intent' and 'label' disagree"):
        load([TEXT | {"intent": "stop", "label": "play"} | LABEL_STUDIO])


@pytest.mark.parametrize(
    "target",
    ["www.example.de", "example.com", "example.de/u/4471", "mailto:a@example.de", "tel:5550100",
     "/help", "#top", "faq.html", "a@example.de", 'example.org "Help"', "https://example.de"],
)  # fmt: skip
def test_parse_markup_ignores_markdown_link(target):
    text, slots = parse_markup(f"see [this]({target}) for [48213](number)", "")
    assert (text, [slot.type for slot in slots]) == (f"see [this]({target}) for 48213", ["number"])


@pytest.mark.parametrize(
    "slot_type", ["city.to", "date/time", "@sys.date", "tel", "www.x", "a.com"]
)
def test_render_markup_round_trips_any_slot_type(slot_type):
    assert parse_markup(render_markup("x", [(slot_type, 0, 1)]), "")[1][0].type == slot_type


def test_load_merges_lexicon_only_files(tmp_path):
    csv_path = write_file(tmp_path, "a.csv", "text,intent\npay [Ann](person),pay")
    first, second = (
        write_file(tmp_path, f"{name}.yml", f"nlu:\n- lookup: person\n  examples: |\n    - {name}")
        for name in ("Emre", "Enid")
    )
    train = load([first, csv_path, second])["train"]
    assert merge_lexicons(train).lookups == {"person": ["Emre", "Enid"]}
    with pytest.raises(InputError, match="only lists"):
        load(first)


@pytest.mark.parametrize(
    "name, content, excerpt",
    [
        ("a.txt", "BOS to rome EOS O O B-city O go\nBOS to new york EOS O O B-city I-city O go", "BOS to"),
        ("a.txt", "play some jazz\nstop", "play some jazz"),
        ("a.yml", "type: intent\nutterances:\n- play jazz", "type: intent"),
        ("a.md", "# My bot\n- play jazz", "# My bot"),
        ("a.json", json.dumps({"language": "en", "entities": {}}), "'language'"),
        ("a.parquet", "PAR1", ".parquet"),
        ("", "", "a.parquet"),
    ],
)  # fmt: skip
def test_load_rejects_unsupported_format_with_excerpt(tmp_path, name, content, excerpt):
    write_file(tmp_path, name or "a.parquet", content)
    with pytest.raises(InputError, match=f"{excerpt}.*your-data.md.*pandas"):
        load(tmp_path / name)


@pytest.mark.parametrize("name", ["tags", "slot", "slots", "slot_labels", "anything"])
@pytest.mark.parametrize("words_key", ["text", "tokens"])
@pytest.mark.parametrize("to_cell", [str.split, str])
def test_load_detects_tag_column_by_values(tmp_path, name, words_key, to_cell):
    pairs = [("play soft jazz", "O B-genre I-genre"), ("play it", "O O"), ("folk", "B-genre")]
    rows = [
        {words_key: to_cell(text), name: to_cell(tags), "intent": "play"} for text, tags in pairs
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    for data in (rows, tmp_path / "a.csv"):
        examples = load(data)["train"]
        assert [(" ".join(example.words), " ".join(example.tags)) for example in examples] == pairs
    with pytest.raises(InputError, match=r"data\[3\]: 3 words and 1 tags"):
        load([*rows, rows[0] | {name: to_cell("O")}])


@pytest.mark.parametrize("name, first, second", [("slots", "O O", "O B-genre"), ("slots", "", "O B-genre"), ("ner_tags", "O O", "O B-genre"), ("split", "train", "test")])  # fmt: skip
def test_load_rejects_documented_columns_of_one_name_that_differ(tmp_path, name, first, second):
    def build_sources(*cells):
        frame = pd.DataFrame(
            [["play jazz", "play", *cells]], columns=["text", "intent", name, name]
        )
        frame.to_csv(tmp_path / "a.csv", index=False)
        return frame, tmp_path / "a.csv"

    for data in build_sources(first, second):
        with pytest.raises(InputError, match=rf"(\[0\]|line 2): two columns are called '{name}'"):
            load(data)
    expected = load_summary([{"text": "play jazz", "intent": "play", name: second}])
    for duplicate in (second, ""):
        for data in build_sources(second, duplicate):
            assert load_summary(data) == expected


def test_load_rejects_imported_intent_that_conflicts_with_annotation():
    metadata = dict(sentiment="play") | LABEL_STUDIO
    rows = [
        dict(id=n, text=f"text {n}", intent=name) | metadata
        for n, name in enumerate(["play", "taxi"])
    ]
    assert load(rows[:1])["train"][0].intents == {"play"}
    with pytest.raises(InputError, match=r"data\[1\]: 'intent' and '\w+' disagree"):
        load(rows)


def generate_labelled_row(rng, style):
    """Return a row with one slot in the given documented `style`, and its word count."""
    words = rng.choices(["play", "some", "jazz", "now"], k=rng.randint(1, 3))
    text, suffix = " ".join(words), " ".join(["", *words[1:]])
    tags = ["B-genre", *["O"] * (len(words) - 1)]
    slots = {
        "markup": dict(text=f"[{words[0]}](genre){suffix}"),
        "spans": dict(text=text, slots=[dict(type="genre", start=0, end=len(words[0]))]),
        "tags": dict(words=words, tags=tags),
        "tags in slots": dict(text=text, slots=" ".join(tags)),
        "ner_tags": dict(tokens=words, ner_tags=tags),
        "massive": dict(utt=text, annot_utt=f"[genre : {words[0]}]{suffix}"),
    }
    return slots[style] | {"intent": rng.choice(["play", "stop"])}, len(words)


@pytest.mark.parametrize(
    "style", ["markup", "spans", "tags", "tags in slots", "ner_tags", "massive"]
)
def test_load_ignores_extra_columns_at_any_index(tmp_path, style):
    rng = random.Random(0)
    cell_generators = [
        lambda n: f"U-{rng.randint(1000, 9999)}",
        lambda n: " ".join(rng.choices(["B-NP", "I-NP", "O"], k=n)),
        lambda n: rng.choices(["B-city", "O"], k=n),
        lambda n: [dict(type="city", start=0, end=3)],
        lambda n: [dict(labels=["city"], start=0, end=3)],
        lambda n: rng.choices([0, 1, 2], k=n),
        lambda n: rng.choice(["play", "stop", "", "[a](b)"]),
    ]
    names = ["user", "chunks", "predicted", "old", "id", "annotator", "Comments", "data"]
    for generate_cell, name in product(cell_generators, names):
        pairs = [generate_labelled_row(rng, style) for _ in range(rng.randint(1, 4))]
        rows = [row for row, _ in pairs]
        expected = load_summary(rows)
        assert all("(genre)" in text for _, text, _ in expected)

        # Some of the other names are there too, since an export is recognized by several keys.
        extra_names = [other for other in names if other != name and rng.random() < 0.5]
        keys = [*rows[0], *extra_names]
        rng.shuffle(keys)
        rows = [{key: generate_cell(n) for key in [name, *extra_names]} | row for row, n in pairs]
        for index in range(len(keys) + 1):
            ordered_keys = [*keys[:index], name, *keys[index:]]
            reordered = [{key: row[key] for key in ordered_keys} for row in rows]
            assert load_summary(reordered) == expected
        pd.DataFrame(reordered).to_csv(tmp_path / "a.csv", index=False)
        assert load_summary(tmp_path / "a.csv") == expected


def test_load_does_not_read_ids_as_tags():
    rows = [dict(text=text, intent="greet", ticket="B-1002") for text in ("hi", "hello")]
    assert load_summary(rows) == [("train", text, ["greet"]) for text in ("hi", "hello")]


@pytest.mark.parametrize("name", ["ner_tags", "slots", "slot_tags", "labels"])
def test_load_rejects_numeric_tags(name):
    with pytest.raises(InputError, match='strings, such as "B-city"'):
        load([{"tokens": ["play", "jazz"], name: [0, 3], "intent": "play"}])


def test_load_rejects_empty_conll_word(tmp_path):
    text = "# intent = play\n1\tplay\tO\n2\t\tB-genre\n3\tnow\tO\n"
    with pytest.raises(InputError, match="line 3: .* is empty"):
        load(write_file(tmp_path, "a.conll", text))


def test_load_rejects_rows_keyed_by_id(tmp_path):
    (tmp_path / "a.json").write_text('{"7": {"text": "hi", "intent": "greet"}}')
    with pytest.raises(InputError, match="keyed by id, and must be a list"):
        load(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["val", "Validation"])
def test_load_reads_validation_file_as_dev_outside_rasa_project(tmp_path, name):
    (tmp_path / "data").mkdir()
    for stem in ("nlu", name):
        (tmp_path / "data" / f"{stem}.md").write_text(f"## intent:{stem}\n- hello {stem}")
    assert list(load(tmp_path)) == ["train"]
    (tmp_path / "data" / "nlu.md").rename(tmp_path / "data" / "train.md")
    assert list(load(tmp_path / "data")) == ["train", "dev"]


def test_load_reads_hashtag_with_colon_as_word(tmp_path):
    (tmp_path / "a.conll").write_text("#intent: share\n#id: 7\npost\tO\n#oslo:\tB-city")
    [row] = load(tmp_path / "a.conll")["train"]
    assert (row.words, row.tags) == (("post", "#oslo:"), ("O", "B-city"))


def test_find_joined_intents_reports_space_separated_names():
    rows = load([dict(text="a", intent=name) for name in ("p", "q", "p q", "p r")])["train"]
    assert list(find_joined_intents(rows)) == ["data[2]: 'p q' looks like 2 intents; write p#q"]
