import sys

import pytest

import train
from joint_slu.errors import InputError
from joint_slu.syntax import PARSER, Parser


@pytest.fixture(scope="module")
def parser():
    return Parser()


def test_parser_returns_dependency_heads(parser):
    assert parser([("the", "cat", "chased", "a", "mouse")]) == [[1, 2, 2, 4, 2]]


@pytest.mark.parametrize(
    "text", ["hi", "okay thanks . now i'd like a cab to st. louis", "go . " * 128]
)
def test_parser_returns_one_tree_over_the_given_words(parser, text):
    [heads] = parser([tuple(text.split())])
    assert len(heads) == len(text.split())
    roots = list(range(len(heads)))
    for _ in heads:
        roots = [heads[i] for i in roots]
    assert len(set(roots)) == 1


def test_missing_parser_error_gives_the_install_command(
    run_command, monkeypatch, tiny_encoder, tmp_path
):
    monkeypatch.setitem(sys.modules, PARSER, None)
    args = ["--model", "graph2seq", "--data", "sample"]
    args += ["--encoder", tiny_encoder, "--out", tmp_path]
    assert "python -m spacy download en_core_web_sm" in run_command(train, *args).get_error_line()


def test_broken_spacy_is_not_reported_as_a_missing_parser(monkeypatch, tmp_path):
    (tmp_path / f"{PARSER}.py").write_text("import lost_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, PARSER, raising=False)
    with pytest.raises(InputError, match="spaCy does not start .*lost_dependency"):
        Parser()
