"""Sentence boundary markers around every example are dropped on loading."""

import pytest

from joint_slu import InputError, load
from joint_slu.readers import loader


@pytest.mark.parametrize("first, last", [("BOS", "EOS"), ("bos", "eos"), ("<s>", "</s>")])
def test_load_drops_markers_from_words(tmp_path, capsys, first, last):
    path = tmp_path / "a.txt"
    path.write_text(f"{first} O\nto O\nRio B-city\n{last} O\nfly\n")
    [row] = load(path)["train"]
    assert (row.words, row.tags) == (("to", "Rio"), ("O", "B-city"))
    assert f"dropped {first} and {last}" in capsys.readouterr().err


@pytest.mark.parametrize("template", ["BOS {} EOS", "<s> {} </s>", "<s>{}</s>"])
@pytest.mark.parametrize("text", ["[Rio](city:GIG), or [Lima](city)", "no slots"])
def test_load_drops_markers_from_text(template, text):
    [expected] = load([{"text": text, "intent": "fly"}])["train"]
    [row] = load([{"text": template.format(text), "intent": "fly"}])["train"]
    assert row == expected
    assert row.source._replace(row=None) == expected.source._replace(row=None)


def test_load_keeps_markers_unless_every_row_has_them():
    texts = ["BOS to EOS", "BOS to Rio"]
    rows = load([{"text": text, "intent": "fly"} for text in texts])["train"]
    assert [row.text for row in rows] == texts


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"text": "BOS EOS"}, "no words between its markers"),
        ({"text": "BOS to [Rio EOS](city)"}, "a slot includes a boundary marker"),
        ({"text": "BOS to EOS", "tags": "B-city O O"}, "a slot includes a boundary marker"),
    ],
)
def test_load_rejects_invalid_marked_example(columns, message):
    with pytest.raises(InputError, match=rf"data\[0\]: .*{message}"):
        load([columns | {"intent": "fly"}])


def test_read_file_allows_tagged_marker_in_predictions(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("BOS O\nRio B-city\nEOS I-city\nfly\n")
    [row] = loader.read_file(path, predictions=True)
    assert (row.words, row.tags) == (("Rio",), ("B-city",))
