"""Every supported format gives the same examples, and invalid input raises a one-line error."""

import csv
import io
import json
import random

import pytest
import yaml
from helpers import FINE_SPLITTER, generate_text, load_splits, to_jsonl

from joint_slu import slu
from joint_slu.errors import InputError
from joint_slu.preprocessing import lexicon
from joint_slu.readers import loader
from joint_slu.readers.file_discovery import find_split_paths
from joint_slu.readers.pretokenizer import list_plain_words

EXPECTED = [
    (
        "🎵 play Ada's 5kg mix",
        {"play", "order"},
        [("person", 7, 10), ("n", 13, 14), ("unit", 14, 16)],
    ),
    ('hi, "you"', set(), []),
]


def summarize_rows(examples):
    return [
        (e.source.text, e.intents, sorted((s[:3] for s in e.source.slots), key=lambda s: s[1]))
        for e in examples
    ]


def read_content(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    return loader.read_file(tmp_path / name)


def add_markup(text, slots, template="[{}]({})"):
    for slot_type, start, end in reversed(slots):
        text = text[:start] + template.format(text[start:end], slot_type) + text[end:]
    return text


def format_csv(examples, separator, *preamble):
    rows = [("#".join(sorted(i)) or "[]", "x", "'" + add_markup(t, s)) for t, i, s in examples]
    csv.writer(out := io.StringIO(), delimiter=separator).writerows(
        [*preamble, (" Intent", "Checked", "UTTERANCE"), *rows, ("", "", "")]
    )
    return "\ufeff" + out.getvalue()


def format_rasa_yaml(examples, template, as_list):
    items = []
    for text, intents, slots in examples:
        text = add_markup(text, slots, template)
        part = [{"text": text + "\n", "metadata": {"a": [1]}}] if as_list else f"- {text}\n"
        items.append({"intent": "+".join(intents) or [], "examples": part})
    return yaml.safe_dump({"version": "3.1", "nlu": items}, allow_unicode=True)


def count_utf16_units(text, i):
    return len(text[:i].encode("utf-16-le")) // 2


def build_studio_task(text, intents, slots, minimal=False):
    spans = [
        dict(
            start=count_utf16_units(text, i),
            end=count_utf16_units(text, j),
            text=text[i:j],
            labels=[k],
        )
        for k, i, j in slots
    ]
    choices = {"choices": sorted(intents)}
    if minimal:
        return {"id": 1, "text": text, "intent": choices, "label": spans}
    result = [dict(type="labels", from_name="s", to_name="body", value=span) for span in spans]
    result.append(dict(type="choices", from_name="c", to_name="body", value=choices))
    cancelled = {"was_cancelled": True, "result": result[-1:]}
    return {"data": {"body": text, "ref": "x"}, "annotations": [cancelled, {"result": result}]}


WRITERS = {
    "spans.jsonl": lambda examples: to_jsonl(
        dict(text=t, intents=[*i], slots=[dict(type=k, start=a, end=b) for k, a, b in s])
        for t, i, s in examples
    ),
    "markup.json": lambda examples: json.dumps(
        [dict(utterance=add_markup(t, s), intent=[*i]) for t, i, s in examples], indent=2
    ),
    "doccano.jsonl": lambda examples: to_jsonl(
        dict(
            id=1,
            text=t,
            cats=[*i] or ["[]"],
            entities=[[count_utf16_units(t, a), count_utf16_units(t, b), k] for k, a, b in s],
            Comments=["hm"],
        )
        for t, i, s in examples
    ),
    "offsets.json": lambda examples: to_jsonl(
        dict(
            text=t,
            label=[*i] or ["[]"],
            entities=[
                dict(
                    label=k,
                    start_offset=count_utf16_units(t, a),
                    end_offset=count_utf16_units(t, b),
                )
                for k, a, b in s
            ],
        )
        for t, i, s in examples
    ),
    "studio.json": lambda examples: json.dumps([build_studio_task(*e) for e in examples]),
    "studio-min.json": lambda examples: json.dumps(
        [build_studio_task(*e, minimal=True) for e in examples]
    ),
    "fold3.json": lambda examples: json.dumps(
        [
            dict(text=t, slots={k: dict(span=[a, b], value={}) for k, a, b in s})
            | (dict(intents=[*i]) if i else {})
            for t, i, s in examples
        ]
    ),
    "plain.csv": lambda examples: format_csv(examples, ","),
    "excel.csv": lambda examples: format_csv(
        examples, ";", ["sep=", ""], ["Draft 3, for the bot"], []
    ),
    "a.tsv": lambda examples: format_csv(examples, "\t"),
    "round.yml": lambda examples: format_rasa_yaml(examples, "[{}]({})", as_list=False),
    "curly.yaml": lambda examples: format_rasa_yaml(
        examples, '[{}]{{"entity": "{}"}}', as_list=True
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_file_round_trips_every_format(tmp_path, name):
    rng = random.Random(name)
    examples = EXPECTED + [generate_text(rng) for _ in range(150)]
    assert summarize_rows(read_content(tmp_path, name, WRITERS[name](examples))) == examples


@pytest.mark.parametrize(
    "header, line_format",
    [
        ("# sent_id = 1\n# intent = {i}\n", "{n}\t{w}\t{t}\n"),
        ("# a note\n# intent: {i}\n", "{w} {t}\n"),
        ("", "{n}\t{w}\t{i}\t{t}\n"),
        ("", "{w} {t} {i}\n"),
        ("# global.columns = FORM CHUNK TAG INTENT\n", "{w} O {t} {i}\n"),
    ],
)
@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
@pytest.mark.parametrize("tags", ["O B-a I-a B-a B-b", "O B-a E-a S-a S-b", "O B-a L-a U-a U-b"])
def test_read_conll_infers_columns_and_tag_scheme(tmp_path, header, line_format, name, tags):
    words = ("to", "#", "1", "O", "x")
    text = "\n".join(
        header.format(i=i)
        + "".join(
            line_format.format(n=n, w=w, t=t, i=i)
            for n, (w, t) in enumerate(zip(words, tags.split(), strict=True), 1)
        )
        for i in ("p#q", "[]")
    )
    bio = ("O", "B-a", "I-a", "B-a", "B-b")
    assert read_content(tmp_path, name, text) == [
        slu.Example(words, bio, frozenset(i)) for i in ("pq", "")
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.conll"])
def test_read_file_reads_blocks_with_txt_or_conll_suffix(tmp_path, name):
    [row] = read_content(tmp_path, name, "#\tO\nx\tI-a\ny\tE-a\nz\tI-a\n[]\n")
    assert (row.words, row.tags, row.intents) == ((*"#xyz",), ("O", "I-a", "I-a", "B-a"), set())


def test_read_csv_accepts_bare_quotes_and_tag_column(tmp_path):
    [row] = read_content(tmp_path, "a.tsv", 'text\tcategory\tintent\n"Help" is on\tmusic\tplay\n')
    assert (row.source.text, row.intents) == ('"Help" is on', {"play"})
    [row] = read_content(
        tmp_path, "a.csv", "utterance,slot_labels,intent\nto rome,O B-city,\"['a', 'b']\""
    )
    assert (row.tags, row.intents) == (("O", "B-city"), {"a", "b"})


def test_read_rasa_reads_roles_synonyms_and_lookup_tables(tmp_path, capsys):
    (tmp_path / "more").mkdir()
    (tmp_path / "stories.yml").write_text("stories:\n- story: a\n")
    (tmp_path / "more" / "values.yml").write_text(
        "nlu:\n- synonym: New York\n  examples: |\n    - the big apple\n- regex: zip\n"
        "  examples: |\n    - \\d+\n- lookup: city\n  examples: |\n    - Lima\n"
    )
    (tmp_path / "nlu.yml").write_text(
        "nlu:\n- intent: no\n  examples: |\n    - not [a link](https://x.org)\n\n"
        '    - to [NYC]{"entity": "city", "role": "to", "group": 2, "value": "New York"}\n'
        '    - [rush](speed:fast) to [Oslo][{"entity": "city"}]\n'
    )
    examples = loader.read_file(find_split_paths(str(tmp_path))["train"])
    assert capsys.readouterr().err == f"note: {tmp_path}: not used: stories.yml\n"
    assert lexicon.merge_lexicons(examples).patterns == {"zip": [r"\d+"]}
    assert summarize_rows(examples) == [
        ("not [a link](https://x.org)", {"no"}, []),
        ("to NYC", {"no"}, [("city.to.2", 3, 6)]),
        ("rush to Oslo", {"no"}, [("speed", 0, 4), ("city", 8, 12)]),
    ]
    assert examples[2].location.endswith("nlu.yml, line 7")
    assert lexicon.build_canonical_map(examples) == {
        "city.to.2": {"nyc": "New York", "the big apple": "New York", "new york": "New York"},
        "speed": {"rush": "fast", "fast": "fast"},
    }
    value_examples = {
        (e.tags[0], " ".join(e.words))
        for e in lexicon.build_value_examples(examples, FINE_SPLITTER)
    }
    assert {("B-city", "Lima"), ("B-city.to.2", "the big apple")} <= value_examples


def test_load_splits_nlupp_and_clinc_as_documented(tmp_path):
    for n in range(20):
        (tmp_path / f"fold{n}.json").write_text(json.dumps([{"text": str(n)}]))
    folds = {k: [int(e.words[0]) for e in part] for k, part in load_splits(str(tmp_path)).items()}
    assert folds == {"train": [*range(14)], "dev": [14, 15], "test": [16, 17, 18, 19]}
    parts = {p: [[p, "a"]] for p in ("train", "val", "test")}
    parts |= {f"oos_{p}": [["hm", "oos"]] for p in parts}
    (tmp_path / "data_full.json").write_text(json.dumps(parts))
    dev = load_splits(str(tmp_path / "data_full.json"))["dev"]
    assert summarize_rows(dev) == [("val", {"a"}, []), ("hm", set(), [])]


def test_find_split_paths_prefers_txt_suffix(tmp_path):
    for name in ("train.csv", "train.txt", "test.csv", "test.xlsx"):
        (tmp_path / name).touch()
    assert [p.name for p in find_split_paths(str(tmp_path)).values()] == ["train.txt", "test.csv"]


ALIAS_EXPANSION = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)
TASK = build_studio_task("hi", {"a"}, [])
TASK["annotations"][1]["result"].append(dict(type="choices", from_name="d", value={"choices": []}))
DEEP_CELL = "[" + '{"a": ' * 45_000 + "1" + "}" * 45_000 + "]"
INVALID_FILES = [
    ("a.csv", "hi,greet\n", "line 1: found 'hi', 'greet', but no 'text' and 'intent'"),
    ("a.csv", "text,intent\nhi,greet\nbye,\n", r"line 3: .* no intent; name one, or write \[\]"),
    ("a.csv", "text,intent\nhi, you,greet\n", "line 2: 3 cells"),
    ("a.csv", 'text,intent\n"a\nb",x\n"hi,greet\nbye,x\n', "line 4: .* stray quote"),
    ("a.csv", "query,message,intent\n", "line 1: both 'query' and 'message' could be the text"),
    (
        "a.csv",
        "text,intent,entities\nto rome,x,city=rome\n",
        "line 2, 'entities': found 'city=rome', and need",
    ),
    ("a.csv", "text,intent\n" + "a" * 20_000_000 + ",x", "line 2: .* very long cell"),
    (
        "a.json",
        '[\n{"text": "a", "intent": "x"},\n{"text": "b"}]',
        "line 3: found 'text', but no 'intent'",
    ),
    ("a.json", '[{"text": "a", "intent": "x"},\n', "line 2: not JSON"),
    ("a.json", "[" * 10_000 + "]" * 10_000, "line 1: not JSON .nested too deeply"),
    ("a.json", "[" * 1_000_000, "line 1: not JSON .nested too"),
    ("a.jsonl", '{"text": ' * 45_000 + "1" + "}" * 45_000, "line 1: not JSON .nested"),
    (
        "a.jsonl",
        json.dumps({"text": "a", "intent": "x", "slots": DEEP_CELL}),
        "line 1, 'slots': nested more than 100 deep",
    ),
    ("a.json", json.dumps([TASK]), "line 1: the task has c and d choices"),
    ("a.jsonl", '{"text": "a", "label": "x", "labels": "y"}', "line 1: both 'label' and 'labels'"),
    ("a.yml", "nlu:\n- intent: a\n examples: x", "line 3: not YAML"),
    ("a.yml", "nlu:\n- intent: a\n  examples: |\n    - x\n    y", "line 5: .* starts with a dash"),
    ("a.yml", "nlu:\n- intent: a\n  examples: >\n    - x\n    - y", "line 3: > joins the examples"),
    ("a.yml", "nlu:\n- intent: a\n  examples: |\n    - [x]{a}", r"line 4: cannot read \[x\]"),
    ("a.yml", "nlu:\n- intent: a\n  examples: [x]\n  intent: b", "line 4: a repeated"),
    (
        "a.yml",
        ALIAS_EXPANSION + "nlu: [{intent: a, examples: *a40}]",
        "line 40: expected an example",
    ),
    ("a.yml", "nlu:\n- &i {intent: a, examples: [x]}\n- *i", "line 2: an alias repeats"),
    ("a.yml", "[" * 100_000, "line 1: .*nest"),
    ("a.yml", "[" * 51 + "]" * 51, "line 1: nested more than 50 deep"),
    ("a.conll", "# intent = a\nx B-NP O\n", "line 2: both columns 2 and 3 could be the tag"),
    ("a.conll", "x O a\ny O a\n\nx O a\ny O b\n", "line 4: the example has 2 intent labels"),
    ("a.conll", "# intent = a\n1 x O\n2 y city\n", "line 3: the tag 'city'"),
]


@pytest.mark.parametrize(
    "name, content, message", INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_read_file_error_gives_line_number(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}, {message}"):
        read_content(tmp_path, name, content)


def test_ascii_patterns_match_unicode_patterns():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(chr(rng.choice([rng.randrange(128), 97, 49])) for _ in range(12))
        assert [*list_plain_words(text), "é"] == list_plain_words(text + " é")
        assert list(FINE_SPLITTER(text)) == list(FINE_SPLITTER(text + " é"))[:-1]
