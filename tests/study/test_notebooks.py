"""The notebooks that are generated from the tutorials."""

import re

import nbclient
import nbformat
from conftest import ROOT

from joint_slu.study import assignment, notebooks


def test_notebook_has_the_page_code_and_valid_links_but_no_output(tmp_path):
    notebooks.write_notebooks(tmp_path)
    for page in ROOT.glob("docs/tutorial*.md"):
        notebook = nbformat.read(tmp_path / f"{page.stem}.ipynb", as_version=4)
        nbformat.validate(notebook)
        assert notebook.metadata.kernelspec.name == "python3"
        code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        assert code[1:] == re.findall(r"(?s)```python\n(.*?)\n```", page.read_text("utf-8"))
        texts = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
        assert not any(text.startswith(("```text", "![", "<!-- prints")) for text in texts)
        for target in re.findall(r"\]\((?!http)([^)#]+)", "".join(texts)):
            in_clone = target.startswith("../") and (ROOT / target[3:]).exists()
            assert in_clone or (tmp_path / target).exists(), target


def test_write_notebooks_overwrites_only_unmodified_notebooks(tmp_path, monkeypatch):
    notebooks.write_notebooks(tmp_path)
    edited, untouched = tmp_path / "tutorial.ipynb", tmp_path / "tutorial-tfmn.ipynb"
    edited.write_text(edited_text := edited.read_text().replace("hip", "trip"))
    monkeypatch.setattr(notebooks, "SETUP_CODE", "# a newer version")
    notebooks.write_notebooks(tmp_path)
    assert edited.read_text() == edited_text
    assert "# a newer version" in untouched.read_text()


def test_tfmn_notebook_trains_and_plots_in_a_jupyter_kernel(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    assignment.write_handout(tmp_path, gaps=[])  # the lessons alone, in place of the clone
    notebooks.write_notebooks(directory := tmp_path / "notebooks")
    notebook = nbformat.read(directory / "tutorial-tfmn.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=directory)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    output = "".join(output.get("text", "") for output in outputs)
    assert "step 300: loss" in output and "overall_acc" in output
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 1
