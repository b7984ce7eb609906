"""`read_file` on the papers' formats and JSON Lines: encodings, spans and error messages."""

import json
import unicodedata

import pytest
from conftest import make_row

from joint_slu.errors import InputError
from joint_slu.readers import loader

EXPECTED = [
    make_row("fly to são/B-to-city paulo/I-to-city", "trip/book#greet"),
    make_row("संगीत चलाओ", "play"),
]
BLOCKS = "fly O\nto O\nsão B-to-city\npaulo I-to-city\ntrip/book#greet\n\nसंगीत O\nचलाओ O\nplay\n"
THREE_FILES = {
    "seq.in": "fly to são paulo\nसंगीत चलाओ\n",
    "seq.out": "O O B-to-city I-to-city\nO O\n",
    "label": "trip/book#greet\nplay\n",
}


def format_jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def format_span_record(text, *slots, **extra):
    slots = [dict(zip(("type", "start", "end", "value"), slot, strict=False)) for slot in slots]
    return format_jsonl({"text": text, "intents": ["x"], "slots": slots} | extra)


WORDS = format_jsonl(
    *(dict(words=e.words, tags=e.tags, intents=sorted(e.intents)) for e in EXPECTED)
)
SPANS = format_span_record("fly to são paulo", ("to-city", 7, 16), intents=["greet", "trip/book"])
SPANS += format_jsonl({"text": "संगीत चलाओ", "intents": "play", "id": 7})
FILE_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n\n", "\n \n\n") + "\n\n",
    "spaces at the ends": lambda text: " " + text.replace("\n", " \t\n"),
    "lower-case prefixes": lambda text: text.replace("B-", "b-").replace("I-", "i-"),
}


def write_data(directory, name, content):
    if isinstance(content, dict):
        for file_name, text in content.items():
            write_data(directory, file_name, text)
        return directory
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


@pytest.mark.parametrize("transform", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_read_file_ignores_line_endings_and_whitespace(tmp_path, transform):
    for name, text in {"a.txt": BLOCKS, "b.jsonl": WORDS, "c.jsonl": SPANS}.items():
        assert loader.read_file(write_data(tmp_path, name, transform(text))) == EXPECTED
    files = {name: transform(text) for name, text in THREE_FILES.items()}
    assert loader.read_file(write_data(tmp_path, "", files)) == EXPECTED


def test_read_file_handles_tabs_nfd_and_concatenated_files(tmp_path):
    text = unicodedata.normalize("NFD", BLOCKS).replace(" ", "\t")
    assert (
        loader.read_file(write_data(tmp_path, "a.txt", f"\ufeff{text}\n\ufeff{text}"))
        == EXPECTED * 2
    )


@pytest.mark.parametrize(
    "line, expected",
    [
        (format_span_record("at 5pm, ok?", ("hour", 3, 4)), "at 5/B-hour pm , ok ?"),
        (format_span_record("to  oslo now", ("city", 3.0, 9.0)), "to oslo/B-city now"),
        (format_span_record("cafe\u0301 in rome", ("city", 9, 13, "rome")), "café in rome/B-city"),
        (format_span_record("🎵 by\u2028abba", ("artist", 5, 9)), "🎵 by abba/B-artist"),
        (format_span_record("去北京吧", ("city", 1, 3)), "去 北/B-city 京/I-city 吧"),
        (format_span_record("ab", ("x", 1, 2), ("x", 0, 1)), "a/B-x b/B-x"),
        (format_jsonl({"words": ["hi"], "intents": ["x"]}), "hi"),
    ],
)
def test_read_file_converts_spans_to_words_and_tags(tmp_path, line, expected):
    assert loader.read_file(write_data(tmp_path, "a.jsonl", line)) == [make_row(expected)]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.txt", "", "a.txt: no examples"),
        ("a.txt", BLOCKS.encode("utf-16"), "a.txt, line 1: not UTF-8"),
        ("a.txt", "hi O\nx\n".encode("utf-16-le"), "a.txt, line 1: not UTF-8"),
        ("a.txt", "to O\nsão B-city\nx".encode("cp1252"), "a.txt, line 2: not UTF-8"),
        ("a.txt", "to O\nrome city\nx", "a.txt, line 2: the tag 'city'"),
        ("a.txt", "to O\nrome B-\nx", "a.txt, line 2: the tag 'B-'"),
        ("a.txt", "to O\nsan jose B-city\nx", "a.txt, line 2: 3 fields"),
        ("a.txt", "to\nrome B-city\nx", "a.txt, line 1: 'to' is a word with no tag"),
        ("a.txt", "hi O\nx\n\nto O\nrome B-city\n", "a.txt, lines 4 to 5: .* no intent line"),
        ("a.txt", "hi O\nx\n\ny\n", "a.txt, line 4: the example has no words"),
        ("a.txt", "hi O\n#\n", "a.txt, line 1: the example has no intent"),
        ("a.txt", "hi O\n" * 257 + "x", "a.txt, line 1: 257 words, and the limit is 256"),
        pytest.param("a.txt", "a" * 10_001 + " O\nx", "line 1: 10,001 characters", id="word"),
        pytest.param("a.txt", "a O\n" + "x" * 10_001, "line 1: intents of 10,001", id="intent"),
        pytest.param("a.txt", f"a B-{'x' * 9_999}\nx", "line 1: a tag of 10,001", id="tag"),
        pytest.param(
            "a.jsonl", format_span_record("a " * 10**6), "line 1: 2,000,000 characters", id="text"
        ),
        ("", THREE_FILES | {"label": "x\n"}, "label has 1 lines, and seq.in has 2"),
        ("", THREE_FILES | {"seq.out": "O O O O\nO\n"}, "line 2: 2 words and 1 tags"),
        ("", THREE_FILES | {"seq.out": "O O O O\nO x\n"}, "seq.out, line 2: the tag 'x'"),
        ("", {"seq.in": "hi\n", "label": "x\n"}, "no seq.out"),
        ("a.jsonl", WORDS + "{oops\n", "a.jsonl, line 3: not JSON"),
        ("a.jsonl", "[1]\n", "line 1: found 1; expected an object"),
        ("a.jsonl", format_jsonl({"text": "hi"}), "found 'text', but no 'intent'"),
        ("a.jsonl", format_jsonl({"words": ["hi", 5], "intents": "x"}), '"words" must be a list'),
        ("a.jsonl", format_jsonl({"words": ["hi", ""], "intents": "x"}), "an empty word"),
        ("a.jsonl", '{"text": "hi \\ud83c", "intents": "x"}', "surrogate"),
        (
            "a.jsonl",
            format_jsonl({"text": "a", "intents": "x", "entities": [1]}),
            "'entities': found .1., and need",
        ),
        ("a.jsonl", format_span_record("to rome", ("city", 3, 8)), "3 to 8 .* outside the text"),
        ("a.jsonl", format_span_record("to rome", ("city", -4, 7)), "-4 to 7 .* outside the text"),
        ("a.jsonl", format_span_record("to rome", ("city", 5, 3)), "5 to 3 .* holds no word"),
        ("a.jsonl", format_span_record("to rome", ("city", 3.5, 7)), "'slots': found .* and need"),
        ("a.jsonl", format_span_record("to rome", ("city", "3", 7)), "'slots': found .* and need"),
        ("a.jsonl", format_span_record("to rome", ("a", 0, 5), ("b", 3, 7)), "3 to 7 .* overlaps"),
        (
            "a.jsonl",
            format_span_record("to rome", ("city", 3, 6, "rome")),
            "covers 'rom', not its value",
        ),
    ],
)
def test_read_file_error_gives_location_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        loader.read_file(write_data(tmp_path, name, content))
