"""Features whose optional packages are not installed."""

import os
import sys

import pytest
from conftest import ROOT

import predict
import train
from joint_slu.export import command as export
from joint_slu.runs.extras import import_extra

ARGUMENTS = {
    export: ["run", "out"],
    predict: [ROOT / "tests" / "released" / "export-1", "play jazz"],
    train: "--model graph2seq --data sample --encoder elmo --set graph=window".split(),
}


@pytest.mark.parametrize(
    "version, advice", [((3, 14), 'pip install ".['), ((3, 15), "needs Python 3.14")]
)
@pytest.mark.parametrize(
    "module, package", [(export, "onnxruntime"), (predict, "onnxruntime"), (train, "h5py")]
)
def test_missing_package_gives_a_one_line_error(
    run_command, monkeypatch, tmp_path, module, package, version, advice
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setattr("joint_slu.runs.extras.PYTHON_VERSION", version)
    assert advice in run_command(module, *ARGUMENTS[module]).get_error_line()


@pytest.mark.parametrize("package", ["onnx", "onnxscript"])
def test_export_names_the_other_missing_packages(run_command, monkeypatch, package):
    pytest.importorskip("onnxruntime")
    monkeypatch.setitem(sys.modules, package, None)
    assert f"needs {package}; in the clone" in run_command(export, "run", "out").get_error_line()


def test_telemetry_variable_set_by_the_user_is_kept(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "true")
    import_extra("json", "testing", "export")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "true"
