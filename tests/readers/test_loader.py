"""`load`, `fit` and `Predictor.score` accept lists of `Row` and of `slu.Example`."""

from dataclasses import replace

import numpy as np
import pytest
from basics import make_example

from joint_slu import InputError, fit, load, slu
from joint_slu.preprocessing.lexicon import build_canonical_map, merge_lexicons
from joint_slu.preprocessing.span_alignment import format_markup

RECORDS = [
    {"text": f"Play [{genre}](genre)!", "intent": "play"} for genre in ("jazz", "pop", "ska")
]
RECORDS += [{"text": text, "intent": "taxi"} for text in ("call a cab", "get me a taxi")]
EXAMPLE = make_example("play jazz/B-genre", "play")


def test_load_keeps_text_slots_and_lexicon_of_rows(tmp_path):
    path = tmp_path / "nlu.yml"
    path.write_text(
        "nlu:\n- intent: fly\n  examples: |\n    - To  [NYC](city:New York), cafe\u0301!\n"
        "- lookup: city\n  examples: |\n    - Lima\n",
        "utf-8",
    )
    [original] = load(path)["train"]
    [row] = load([original])["train"]
    assert row == original
    assert row.source == original.source._replace(split="")
    assert build_canonical_map([row])["city"]["nyc"] == "New York"
    assert merge_lexicons([row]).lookups == {"city": ["Lima"]}


def test_load_ignores_split_and_held_out_index_of_rows():
    splits = load([RECORDS[0] | {"split": "test"}, RECORDS[1] | {"split": "dev"}])
    rows = [*splits["test"], replace(splits["dev"][0], held_out_index=3), EXAMPLE]
    reloaded = load(rows)
    assert reloaded == {"train": rows}
    assert [row.held_out_index for row in reloaded["train"]] == [None] * 3


@pytest.mark.parametrize(
    "changes, expected",
    [
        (dict(words=("play", "jaz", "!")), "play [jaz](genre) !"),
        (dict(tags=("B-verb", "O", "O")), "[Play](verb) jazz !"),
        (dict(words=["jazz"], tags=["B-genre"]), "[jazz](genre)"),
        (dict(intents=frozenset({"stop"})), "Play [jazz](genre)!"),
    ],
)
def test_load_reads_modified_row_by_new_words_and_tags(changes, expected):
    modified = replace(load(RECORDS)["train"][0], **changes)
    [row] = load([modified])["train"]
    assert (format_markup(row), row.intents) == (expected, modified.intents)


def test_load_keeps_file_is_tagged_unless_tags_are_added():
    [without_slots] = load(load(RECORDS)["train"][-1:])["train"]
    assert without_slots.source.file_is_tagged
    [intent_only] = load(load(RECORDS[-1:])["train"])["train"]
    assert not intent_only.source.file_is_tagged
    [tagged] = load([replace(intent_only, tags=("O", "O", "O", "B-vehicle"))])["train"]
    assert tagged.source.file_is_tagged


@pytest.mark.parametrize("container", [list, tuple, iter])
def test_load_accepts_examples(container):
    examples = [EXAMPLE, make_example("hm", "")]
    assert load(container(examples)) == {"train": examples}


def test_load_normalizes_example_fields():
    example = slu.Example(list(np.array(["play ", "jazz"])), ["o", "S-genre"], {"play"})
    assert load([example]) == {"train": [EXAMPLE]}


@pytest.mark.parametrize(
    "item, message",
    [
        (replace(EXAMPLE, tags=("O",)), "2 words and 1 tags"),
        (replace(EXAMPLE, tags=("O", "genre")), "the tag 'genre'"),
        (replace(EXAMPLE, tags=(0, 1)), "'tags' is .* a tuple of strings"),
        (replace(EXAMPLE, tags=np.zeros((2, 1))), "'tags' is .* a tuple of strings"),
        (replace(EXAMPLE, words="hi"), "'words' is 'hi', and must be a tuple of strings"),
        (replace(EXAMPLE, words=("play", " ")), "an empty word"),
        (replace(EXAMPLE, words=(), tags=()), "no words"),
        (replace(EXAMPLE, words=("play", "\ud83c")), "surrogate"),
        (replace(EXAMPLE, intents="play"), "'intents' is 'play', and must be a frozenset"),
        (replace(EXAMPLE, intents=None), "'intents' is None"),
        (RECORDS[0], "found a dict in a list of examples"),
    ],
)
def test_load_rejects_malformed_example_in_one_line(item, message):
    with pytest.raises(InputError, match=rf"\Adata\[1\]: .*{message}.*\Z"):
        load([EXAMPLE, item])


def test_load_rejects_dict_of_splits():
    with pytest.raises(InputError, match="data is a dict; .* one split .* `load` returns"):
        load(load(RECORDS))


def test_fit_and_score_treat_rows_as_their_records(tiny_encoder, tmp_path):
    rows = load([record | {"split": "test"} for record in RECORDS])["test"]
    options = dict(encoder=tiny_encoder, max_steps=3)
    fit(RECORDS, out=tmp_path / "records", **options)
    predictor = fit(rows, out=tmp_path / "rows", **options)
    weights = {(tmp_path / run / "model.safetensors").read_bytes() for run in ("records", "rows")}
    assert len(weights) == 1
    assert predictor.score(rows) == predictor.score(RECORDS)

    modified = [replace(row, words=("zzz",), tags=("B-genre",)) for row in rows]
    records = [dict(words=row.words, tags=row.tags, intents=row.intents) for row in modified]
    assert predictor.score(modified) == predictor.score(records) != predictor.score(rows)


def test_fit_and_score_accept_examples(tiny_encoder, tmp_path):
    examples = slu.load("sample")["train"]
    options = dict(model="tfmn", recipe="small", encoder=tiny_encoder, max_steps=2)
    predictor = fit(
        examples[:20], dev=examples[20:24], test=examples[24:28], out=tmp_path, **options
    )
    assert {"dev", "test"} <= predictor.run.read_scores().keys()
    records = [dict(words=e.words, tags=e.tags, intents=e.intents) for e in examples[:4]]
    assert predictor.score(examples[:4]) == predictor.score(records)
