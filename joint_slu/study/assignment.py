"""Write a handout: the lessons with their equations removed, and the tests that grade them.

python -m joint_slu.study.assignment DIRECTORY
"""

import argparse
import ast
import json
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


class Gap(NamedTuple):
    file: str
    function: str
    equation: str
    test: str  # the prefix of the test's name


GAPS = [  # in the order of docs/assignment.md
    Gap("slu.py", "spans", "the spans", "test_the_spans"),
    Gap("slu.py", "count_metric_terms", "the scores", "test_the_scores"),
    Gap("tfmn.py", "LayerSum.forward", "TFMN's eq. 1 and 3", "test_eq_1_and_3"),
    Gap("tfmn.py", "TFMN.intent_head", "TFMN's eq. 1 and 2", "test_eq_1_and_2"),
    Gap("tfmn.py", "TFMN.fuse", "TFMN's eq. 4", "test_eq_4_puts"),
    Gap("tfmn.py", "TFMN.slot_head", "TFMN's eq. 3 to 5", "test_eq_3_to_5"),
    Gap("tfmn.py", "TFMN.count_head", "TFMN's eq. 6", "test_eq_6_gives"),
    Gap("tfmn.py", "TFMN.top_k", "TFMN's eq. 7 and 9", "test_eq_7_and_9_rank"),
    Gap("tfmn.py", "TFMN.loss_of", "TFMN's eq. 8 and 10", "test_eq_8_and_10"),
    Gap("train.py", "train_step", "the training step", "test_the_training_step"),
    Gap("graph.py", "laplacian", "the Laplacian", "test_the_laplacian"),
    Gap("graph.py", "rescale", "the rescaled Laplacian", "test_the_rescaled"),
    Gap("graph.py", "chebyshev", "Graph-to-Seq's eq. 2", "test_eq_2s"),
    Gap("graph2seq.py", "ChebyshevConv.forward", "Graph-to-Seq's eq. 3", "test_eq_3_sums"),
    Gap("graph2seq.py", "GCLSTM.word_step", "Graph-to-Seq's eq. 4", "test_eq_4_updates"),
    Gap("graph2seq.py", "GCLSTM.sentence_step", "Graph-to-Seq's eq. 5", "test_eq_5_updates"),
    Gap("graph2seq.py", "ContextGate.forward", "Graph-to-Seq's eq. 6 and 7", "test_eq_6_and_7"),
    Gap("graph2seq.py", "Decoder.forward", "Graph-to-Seq's eq. 8 to 10", "test_eq_8_to_10"),
]
DEPENDENCIES = {2: [1], 4: [3], 6: [3, 5], 15: [14]}  # the gaps that a gap calls, by number
COPIED_PATTERNS = [
    "slu.py", "tfmn.py", "graph.py", "graph2seq.py", "LICENSE", "sample/*",
    "joint_slu/*.py", "joint_slu/public.json", "joint_slu/recipes/*.py",
    "tests/basics.py", "tests/grading.py", "tests/test_slu.py", "tests/test_tfmn.py",
    "tests/test_train_loop.py", "tests/test_graph.py", "tests/test_graph2seq.py",
]  # fmt: skip
EXCLUDED_FILES = ("spotter.py", "evaluate.py", "predict.py")

PYTEST_INI = """[pytest]
pythonpath = . tests
testpaths = tests
addopts = --tb=short --show-capture=stdout -rN
"""
CONFTEST = """from basics import *  # noqa: F403 (the fixtures)
from grading import Grader

GAPS = {gaps}


def pytest_configure(config):
    config.pluginmanager.register(Grader(GAPS, {dependencies}))
"""


def find_body_lines(source: str, function: str) -> slice:
    """Return the lines of `function` that follow its signature and its docstring."""
    node: Any = ast.parse(source)
    for name in function.split("."):
        node = next(child for child in node.body if getattr(child, "name", "") == name)
    statement = node.body[0]
    start = statement.end_lineno if ast.get_docstring(node) else statement.lineno - 1
    return slice(start, node.end_lineno)


def remove_body(source: str, gap: Gap) -> str:
    lines = source.splitlines(keepends=True)
    body = find_body_lines(source, gap.function)
    first_line = lines[body.start]
    indent = first_line.removesuffix(first_line.lstrip())
    message = f"gap {GAPS.index(gap) + 1}: {gap.equation}"
    lines[body] = [f'{indent}raise NotImplementedError("{message}")\n']
    return "".join(lines)


def remove_tools(source: str) -> str:
    """Edit train.py's `main`: import handout_command.py, and drop the branch to the tools."""
    source = source.replace("joint_slu.cli import benchmark_run as", "joint_slu import")
    return re.sub(r"(?s) +if command\.requires_tools.*?return\n", "", source)


def write_handout(directory: Path, gaps: Sequence[Gap] = GAPS) -> None:
    if not (REPOSITORY_ROOT / "docs" / "assignment.md").is_file():
        raise InputError("the handout is built from the tests and docs; run this in a clone")
    if directory.is_file() or any(directory.glob("*")):
        raise InputError(f"{directory} exists and is not an empty directory; pass a new one")

    for path in [path for pattern in COPIED_PATTERNS for path in REPOSITORY_ROOT.glob(pattern)]:
        if path.is_file() and path.name not in EXCLUDED_FILES:
            destination = directory / path.relative_to(REPOSITORY_ROOT)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)

    def read_source(name: str) -> str:
        return (REPOSITORY_ROOT / name).read_text("utf-8")

    functions = {gap.test: gap.function for gap in GAPS}
    conftest = CONFTEST.format(gaps=json.dumps(functions, indent=4), dependencies=DEPENDENCIES)
    files = {
        "README.md": read_source("docs/assignment.md").replace("](../", "]("),
        "requirements.txt": read_source("requirements.txt") + "pytest\nseqeval\n",
        "pytest.ini": PYTEST_INI,
        "tests/conftest.py": conftest,
        "joint_slu/__init__.py": '"""The modules that the lessons import."""\n',
        "train.py": remove_tools(read_source("train.py")),
        "joint_slu/command.py": read_source("joint_slu/study/handout_command.py"),
    }
    for gap in gaps:
        files[gap.file] = remove_body(files.get(gap.file) or read_source(gap.file), gap)
    for name, text in files.items():
        (directory / name).write_text(text, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a handout for a course, or for self-study.")
    parser.add_argument("directory", type=Path, help="a new or empty directory")
    directory = parser.parse_args().directory.expanduser()
    try:
        write_handout(directory)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    logger.info(f"wrote {directory}, with {len(GAPS)} gaps to fill; start with its README.md")


if __name__ == "__main__":
    main()
