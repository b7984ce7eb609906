import json
import re
import socket
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
from conftest import ROOT
from werkzeug.serving import make_server

from experiments import tables
from experiments.claims import INSIDE, ROWS
from joint_slu.readers import loader

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL_PAGES = [page for page in PAGES if page.name.startswith("tutorial")]


def read_code_block(page_name, language):
    """Return the page's only fenced block in `language`."""
    page = (ROOT / "docs" / page_name).read_text("utf-8")
    [block] = re.findall(rf"(?s)```{language}\n(.*?)```", page)
    return block


@pytest.mark.parametrize("path", TUTORIAL_PAGES, ids=lambda path: path.name)
def test_tutorial_prints_documented_output(path, capsys, monkeypatch, tmp_path, reset_registry):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    page = path.read_text("utf-8")
    blocks = re.findall(
        r"(?s)```python\n(.*?)```\n(?:\n```text\n(.*?)```\n)?(?:\n<!-- prints: (.*?) -->)?", page
    )
    assert len(blocks) == page.count("```python") > 0
    namespace = {"__name__": "__main__"}
    for code, documented, pattern in blocks:  # a pattern matches output that depends on the CPU
        for _ in range(2):  # a notebook's cell is often run again
            exec(code, namespace)
            output = capsys.readouterr().out
            assert re.search(pattern, output, re.DOTALL) if pattern else output == documented, code
        assert not documented or re.search(pattern, documented, re.DOTALL), code


def test_python_page_trains_and_serves(tmp_path, monkeypatch):
    def post_text(text):
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
            connection.request("POST", "/", iter([text.encode()]))  # chunked transfer encoding
            response = connection.getresponse()
            return response.status, [i["name"] for i in json.load(response)["intents"]]

    monkeypatch.chdir(tmp_path)
    page, namespace = (ROOT / "docs" / "python.md").read_text("utf-8"), {"__name__": "page"}
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code, namespace)  # spotter needs its default encoder to reject gibberish
    assert namespace["scores"]["intent_acc"] == 100
    assert namespace["loss"].isfinite()
    trained_weights = namespace["model"].encoder.bert.state_dict()
    loaded_weights = namespace["bert"].state_dict()
    assert all(loaded_weights[name].equal(weight) for name, weight in trained_weights.items())
    assert "overall_acc" in namespace["typo_scores"]
    server = make_server("127.0.0.1", 0, namespace["app"], threaded=True)  # as `flask run` does
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with socket.create_connection(("127.0.0.1", server.port)):  # an idle client blocks no other
        responses = list(map(post_text, ["has my order shipped", "xkcdq zzzrt", "a " * 300]))
    server.shutdown()
    assert responses == [(200, ["track"]), (200, []), (422, [])]


def test_your_data_page_code_runs(trained_run, capsys):
    code = read_code_block("your-data.md", "python")
    exec(code.replace('"my-run"', repr(str(trained_run("spotter")))), {})
    assert capsys.readouterr().out.startswith("play_music\ngenre jazz\ndid you mean [")


def test_your_data_page_csv_parses(tmp_path):
    csv_text = read_code_block("your-data.md", "csv")
    (tmp_path / "a.csv").write_text(csv_text)
    counts = [(len(e.intents), len(e.source.slots)) for e in loader.read_file(tmp_path / "a.csv")]
    assert counts == [(1, 1), (2, 2), (1, 1), (0, 0)]


def test_tutorial_cites_existing_tests():
    page = "".join(path.read_text("utf-8") for path in TUTORIAL_PAGES)
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/test_*.py"))
    names = re.findall(r"`(test_\w+)`", page)
    assert names and all(f"def {name}(" in source for name in names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_tables_match_records():
    pages = "".join(path.read_text("utf-8") for path in tables.PAGES)
    assert tables.fill_tables(pages) == pages
    table_names = " ".join(names for _, _, names, _ in tables.TABLE.findall(pages)).split()
    derived = {row.name for name in table_names for row in ROWS.get(name, [])}
    if INSIDE in table_names:
        derived |= {f"inside_{data}" for data in tables.INSPECTED}
    assert set(tables.load_records()) <= {*table_names, *derived}  # every record is in a table


def test_study_page_custom_model_builds(build_model, reset_registry):
    code = read_code_block("study.md", "python")
    exec(code, {"__name__": __name__})
    [T], *_ = build_model("star", graph="window", window=0, hub=1).prepare([("a", "b", "c")])
    assert T[1].ne(0).tolist()[0][1:] == [True, False] and len(T) == 2
