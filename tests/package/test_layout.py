"""The lessons run without the tools, and imports follow one order."""

import ast
import os
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from safetensors.torch import load_file

import train
from joint_slu import slu
from joint_slu.config import SPIN_WAIT_LIMITS
from joint_slu.download import SAMPLE_DIRECTORY
from joint_slu.readers import loader

TOP_LEVEL_MODULES = "slu graph tfmn graph2seq spotter train evaluate predict".split()
# A component (a module or a package) imports only those before it. A top-level file belongs to
# the component of the same name.
LESSONS = """
    errors logging_utils download recipes config clone slu graph tokenization decoding augmentation
    devices pretrained elmo encoder syntax features base_model data_loader tfmn graph2seq
    train
""".split()
TOOLS = """
    readers preprocessing spotter_pipeline runs reports inference study cli evaluate predict export
""".split()
IMPORT_ORDER = LESSONS + TOOLS
SOURCE_PATHS = [
    *ROOT.glob("*.py"),
    *(p for p in ROOT.glob("joint_slu/**/*.py") if p.stem != "__init__"),
]


def get_component(name):
    return "spotter_pipeline" if name == "spotter" else name


def get_path_component(path):
    relative_path = path.relative_to(ROOT).as_posix().removeprefix("joint_slu/")
    return get_component(relative_path.split("/")[0].removesuffix(".py"))


def iter_imports(path):
    tree = ast.parse(path.read_text("utf-8"))
    if path == ROOT / "train.py":  # whose main uses the tools
        tree.body = [node for node in tree.body if getattr(node, "name", "") != "main"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_imported_components(path):
    names = [name.split(".")[1] for name in iter_imports(path) if name.startswith("joint_slu.")]
    return set(map(get_component, names)) - {"__version__"}


def test_imports_follow_the_import_order():
    assert {get_path_component(path) for path in SOURCE_PATHS} == set(IMPORT_ORDER)
    for path in SOURCE_PATHS:
        index = IMPORT_ORDER.index(get_path_component(path))
        assert get_imported_components(path) <= set(IMPORT_ORDER[: index + 1]), path
        packages = {name.split(".")[0] for name in iter_imports(path)}
        top_level_imports = packages & {*TOP_LEVEL_MODULES, "experiments"}
        assert top_level_imports <= {path.stem} - {"evaluate"}, path


@pytest.mark.parametrize("name", ["tfmn", "graph2seq", "spotter"])
def test_model_imports_no_file_handling_or_augmentation(name):
    forbidden = {"readers", "preprocessing", "augmentation", "runs"}
    assert not get_imported_components(ROOT / f"{name}.py") & forbidden


def list_lesson_files():
    return [path for path in SOURCE_PATHS if get_path_component(path) in LESSONS]


def test_lessons_never_mention_spotter():
    assert [
        path for path in list_lesson_files() if "spotter" in path.read_text("utf-8").lower()
    ] == []


def test_docs_link_to_every_lesson_file():
    readme = (ROOT / "README.md").read_text("utf-8")
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    docs = readme + reference.split("## The lessons' parts")[1].replace("](../", "](")
    for path in list_lesson_files():
        is_alias = path.parent.name == "joint_slu" and path.stem in TOP_LEVEL_MODULES
        assert is_alias or f"]({path.relative_to(ROOT).as_posix()})" in docs, path


def test_slu_load_agrees_with_the_file_reader():
    assert slu.load("sample") == {
        s: loader.read_file(SAMPLE_DIRECTORY / f"{s}.txt") for s in ("train", "dev", "test")
    }


PROGRAM = """
import sys
import slu
from graph2seq import Graph2Seq
from joint_slu.config import configure
from safetensors.torch import save_file
from tfmn import TFMN
from train import score, train

data = slu.load("sample")
for name, model_class in {"tfmn": TFMN, "graph2seq": Graph2Seq}.items():
    settings = dict(encoder=sys.argv[1], epochs=2, min_steps=0, copies=1, width=40, lr=0.01)
    model = train(model_class, configure(name, "sample", "small", **settings), data, "cpu")
    save_file(model.state_dict(), f"{name}.safetensors")
    print(score(model, data["test"])["slot_f1"])
assert sys.modules["joint_slu"].__file__.startswith(sys.path[0])
"""


def test_lessons_alone_train_the_same_weights_as_the_command(run_command, tiny_encoder, tmp_path):
    lessons_directory = tmp_path / "alone"
    other_files = [
        "joint_slu/__init__.py",
        "joint_slu/recipes/__init__.py",
        "joint_slu/public.json",
    ]
    for path in [
        *list_lesson_files(),
        *(ROOT / name for name in other_files),
        *ROOT.glob("sample/*"),
    ]:
        copy = lessons_directory / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (lessons_directory / "program.py").write_text(PROGRAM)
    output = subprocess.check_output(
        [sys.executable, "program.py", tiny_encoder], cwd=lessons_directory, text=True
    )

    args = ["--data", "sample", "--recipe", "small", "--encoder", tiny_encoder, "--device", "cpu"]
    args += ["--set", "epochs=2", "min_steps=0", "copies=1", "width=40", "lr=0.01"]
    for name, slot_f1 in zip(["tfmn", "graph2seq"], output.split(), strict=True):
        result = run_command(train, *args, "--model", name, "--out", tmp_path / name)
        assert f" {float(slot_f1):.2f} (" in result.out
        actual = load_file(lessons_directory / f"{name}.safetensors")
        expected = load_file(tmp_path / name / "model.safetensors")
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_user_modules_do_not_shadow_the_lessons(tmp_path):
    for name in ("slu", "graph", "tfmn", "train", "evaluate"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong file')")
    code = f"import sys; sys.path.append({str(ROOT)!r})\n"
    code += "import joint_slu.cli.train_workflow, joint_slu.evaluate"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_train_command_calls_the_lessons_read_train_and_score(
    run_command, tiny_encoder, tmp_path, monkeypatch
):
    def add_marker(name, function):
        def with_marker(*args):
            print(f"marker in {name}", file=sys.stderr)
            return function(*args)

        return with_marker

    for module, name in ((slu, "read"), (train, "train")):
        monkeypatch.setattr(module, name, add_marker(name, getattr(module, name)))
    score = add_marker("score", train.score)
    monkeypatch.setattr(train, "score", lambda *args: score(*args) | {"slot_f1": 12.34})
    args = ["--model", "tfmn", "--data", "sample", "--encoder", tiny_encoder, "--max-steps", 2]
    for n, (extra_args, run_count) in enumerate(
        [([], 1), (["--seeds", 2], 2), (["--folds", 2], 3)]
    ):
        result = run_command(train, *args, *extra_args, "--out", tmp_path / str(n))
        assert result.err.count("marker in read") == 3  # each split, once
        assert result.err.count("marker in train") == run_count
        assert "marker in score" in result.err and result.out.count("12.34") == 2  # dev and test


def test_train_script_configures_openmp_before_importing_torch(tmp_path):
    (tmp_path / "torch.py").write_text("import os; raise SystemExit(os.environ['GOMP_SPINCOUNT'])")
    env = {key: value for key, value in os.environ.items() if "MP_" not in key}
    env["PYTHONPATH"] = str(tmp_path)
    result = subprocess.run([sys.executable, ROOT / "train.py"], env=env, capture_output=True)
    assert result.stderr.decode().strip() == SPIN_WAIT_LIMITS["GOMP_SPINCOUNT"]


def test_benchmark_run_loads_the_weights_once_and_skips_the_other_tools(tiny_encoder, tmp_path):
    code = """
import sys, train
from joint_slu import encoder
read_transformer = encoder.read_transformer
encoder.read_transformer = lambda *a, **k: print("weights loaded") or read_transformer(*a, **k)
train.main()
print(*sys.modules)
"""
    args = ["--model", "tfmn", "--data", "sample", "--encoder", tiny_encoder, "--max-steps", "1"]
    command = [sys.executable, "-c", code, *args, "--out", tmp_path]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert output.count("weights loaded") == 1 and "joint_slu.runs.active_run" in output
    unused = "inference study readers.loader spotter_pipeline.training reports.evaluator"
    for name in unused.split():
        assert f"joint_slu.{name}" not in output
