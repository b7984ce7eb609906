"""The handout and its grader."""

import json
import re
import subprocess
import sys
from itertools import zip_longest

import pytest
import torch
from basics import TINY_ENCODER
from conftest import ROOT
from grading import MISTAKES, describe_differences
from solutions import RIGHT, WRONG

from joint_slu.errors import InputError
from joint_slu.study import assignment
from joint_slu.study.assignment import DEPENDENCIES, GAPS

ASSIGNMENT_PAGE = (ROOT / "docs" / "assignment.md").read_text("utf-8")
GAP_ROWS = re.findall(r"(?m)^\| (\d+) \| `([\w.]+)` \|.*\| `(test_\w+)` \|$", ASSIGNMENT_PAGE)

# One process grades every handout, since importing torch takes longer than the tests do.
GRADING_SCRIPT = """
import json, os, sys
import pytest

class Results(dict):
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or report.failed:
            self[report.nodeid] = report.longreprtext if report.failed else report.outcome

for directory, selection in json.loads(sys.argv[2]):
    for name, module in list(sys.modules.items()):
        if (vars(module).get("__file__") or "").startswith(sys.argv[1]):
            del sys.modules[name]
    os.chdir(directory)
    results = Results()
    pytest.main(["-q", "-k", selection], [results])
    assert sys.modules["tfmn"].__file__.startswith(directory)
    open("results.json", "w").write(json.dumps(results))
"""


def grade_handouts(root, jobs, tiny_encoder):
    """Run pytest for each (directory, -k selection). Return each test's outcome or failure text."""
    for directory, _ in jobs:
        basics = directory / "tests" / "basics.py"
        basics.write_text(basics.read_text().replace(f'"{TINY_ENCODER}"', repr(tiny_encoder)))
    jobs_json = json.dumps([(str(directory), selection) for directory, selection in jobs])
    subprocess.run(
        [sys.executable, "-c", GRADING_SCRIPT, str(root), jobs_json], cwd=root, check=True
    )
    return [json.loads((directory / "results.json").read_text()) for directory, _ in jobs]


def write_solution(directory, edits):
    """Write a handout with no gaps, and apply `edits` to it."""
    assignment.write_handout(directory, gaps=[])
    for gap, old, new, *_ in edits:
        path = directory / GAPS[gap - 1].file
        source = path.read_text("utf-8")
        assert source.count(old) == 1, old
        path.write_text(source.replace(old, new), "utf-8")
    return directory


def test_grader_fails_each_wrong_solution_with_no_misleading_hint(tiny_encoder, tmp_path):
    jobs = [
        (write_solution(tmp_path / str(n), [e]), GAPS[e[0] - 1].test) for n, e in enumerate(WRONG)
    ]
    hints = {hint for mistakes in MISTAKES.values() for hint in mistakes}
    misjudged = []
    results = grade_handouts(tmp_path, jobs, tiny_encoder)
    for (_, _, new, expected_text), outcomes in zip(WRONG, results, strict=True):
        [failure] = outcomes.values()
        has_wrong_hint = any(expected_text not in hint for hint in hints if hint in failure)
        if expected_text not in failure or has_wrong_hint:
            misjudged.append(f"{new}\n{failure}")
    assert not misjudged, "\n\n".join(misjudged)
    assert {gap for gap, *_ in WRONG} == set(range(1, len(GAPS) + 1))


def test_grader_passes_each_right_solution_on_every_gap(tiny_encoder, tmp_path):
    by_gap = [[edit for edit in RIGHT if edit[0] == n] for n in range(1, len(GAPS) + 1)]
    rounds = zip_longest(*by_gap)  # each has one solution of every gap that has one left
    jobs = [(write_solution(tmp_path / str(n), filter(None, r)), "") for n, r in enumerate(rounds)]
    for outcomes in grade_handouts(tmp_path, jobs, tiny_encoder):
        assert list(outcomes.values()) == ["passed"] * len(GAPS)


def test_grader_prints_a_difference_that_rounding_would_hide():
    lines = describe_differences([torch.tensor([0.0, 3e-5])], [torch.zeros(2)], ["h"])
    assert "The largest difference is 3e-05, in `h[1]`:" in lines


def test_assignment_page_lists_the_gaps_in_order():
    assert [(str(n), gap.function, gap.test) for n, gap in enumerate(GAPS, 1)] == GAP_ROWS
    assert f"the {len(GAPS)} gaps" in ASSIGNMENT_PAGE


def test_gap_fails_while_empty_and_passes_once_filled(tiny_encoder, tmp_path):
    """Handout n has its first n gaps filled, as after a student's n-th step."""
    jobs = []
    for filled_count in range(len(GAPS) + 1):
        assignment.write_handout(directory := tmp_path / f"step{filled_count}", GAPS[filled_count:])
        adjacent_gaps = GAPS[max(filled_count - 1, 0) : filled_count + 1]
        jobs.append((directory, " or ".join(gap.test for gap in adjacent_gaps)))
    results = grade_handouts(tmp_path, jobs, tiny_encoder)

    def get_outcome(filled_count, gap):
        [result] = [text for name, text in results[filled_count].items() if gap.test in name]
        return result

    for i, gap in enumerate(GAPS):
        assert f"Error: gap {i + 1}: {gap.equation}" in get_outcome(i, gap)
        assert get_outcome(i + 1, gap) == "passed"


@pytest.mark.parametrize("filled_count", [0, 3])
def test_grader_prints_each_outcome_and_the_total(tiny_encoder, tmp_path, capfd, filled_count):
    assignment.write_handout(directory := tmp_path / "handout", GAPS[filled_count:])
    grade_handouts(tmp_path, [(directory, "")], tiny_encoder)
    *lines, total, _ = capfd.readouterr().out.splitlines()[-len(GAPS) - 2 :]
    for n, (line, gap) in enumerate(zip(lines, GAPS, strict=True), 1):
        outcome = "passed" if n <= filled_count else "failed"
        assert line.split("(")[0].split() == ["gap", str(n), outcome, gap.function]
    assert total == f"total: {filled_count} of {len(GAPS)}"


def test_grader_names_the_failed_dependency_to_fix_first(tiny_encoder, tmp_path, capfd):
    """Handout n has only gap n empty, so each other failure is of a gap that calls it."""
    jobs = []
    for index, gap in enumerate(GAPS):
        assignment.write_handout(directory := tmp_path / str(index), [gap])
        tests = [other.test for other in GAPS[index:] if other.file == gap.file]
        jobs.append((directory, " or ".join(tests)))
    results = grade_handouts(tmp_path, jobs, tiny_encoder)
    output = capfd.readouterr().out
    for empty_number, outcomes in enumerate(results, 1):
        for number, outcome in enumerate(outcomes.values(), empty_number):
            if empty_number in DEPENDENCIES.get(number, []):
                advice = f"fix gap {empty_number} first: gap {number} calls it"
                assert outcome.startswith(advice)
                assert f"{GAPS[number - 1].function}  ({advice})" in output
            else:
                assert (outcome == "passed") == (number != empty_number)
                assert "fix gap" not in outcome


def test_handout_has_no_tools_and_no_broken_links(tmp_path):
    assignment.write_handout(tmp_path)
    assert {p.name for p in (tmp_path / "joint_slu").iterdir() if p.is_dir()} == {"recipes"}
    assert {p.stem for p in tmp_path.glob("*.py")} == {"slu", "tfmn", "train", "graph", "graph2seq"}
    for target in re.findall(r"\]\(([^)#]+)\)", (tmp_path / "README.md").read_text("utf-8")):
        assert ".." not in target and (tmp_path / target).exists()
    assert "(B, N, I)" in (tmp_path / "tfmn.py").read_text("utf-8").split("def fuse")[1][:300]
    with pytest.raises(InputError, match="not an empty directory"):
        assignment.write_handout(tmp_path)


def test_handout_scripts_name_only_files_and_modules_that_it_has(tmp_path):
    assignment.write_handout(tmp_path)
    for script in tmp_path.glob("*.py"):
        source = script.read_text("utf-8")
        paths = re.findall(r"[\w/]+\.(?:py|md)\b|\b(?:joint_slu|docs|tests)/[\w/.]*[\w/]", source)
        for path in paths:
            assert (tmp_path / path).exists(), f"{script.name} names {path}"
        for module in re.findall(r"(?:from|import) joint_slu(?:\.| import )([\w.]+)", source):
            path = tmp_path / "joint_slu" / module.replace(".", "/")
            assert path.is_dir() or path.with_suffix(".py").exists(), f"{script.name}: {module}"


def test_completed_handout_trains_from_the_command_line(tiny_encoder, tmp_path):
    assignment.write_handout(tmp_path, gaps=[])
    with (tmp_path / "joint_slu" / "recipes" / "tfmn.py").open("a") as recipes:
        recipes.write(f"SMALL.update(encoder={tiny_encoder!r}, epochs=1, min_steps=0)\n")
    command = [sys.executable, *"train.py --model tfmn --data sample --recipe small".split()]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert re.findall(r"test (\w+): \d", output) == ["slot_f1", "intent_acc", "overall_acc"]
