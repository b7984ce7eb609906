"""Import an optional dependency, or raise an error that says how to install it."""

import os
import sys
from importlib import import_module
from typing import Any

from joint_slu.errors import EnvironmentSetupError

PYTHON_VERSION = sys.version_info[:2]


def import_extra(package: str, feature: str, extra: str) -> Any:
    """Import a package of the optional dependency group `extra`, which `feature` requires."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import
    try:
        return import_module(package)
    except ModuleNotFoundError:
        message = f'{feature} needs {package}; in the clone, run: pip install ".[{extra}]"'
        if PYTHON_VERSION >= (3, 15) and package in ("onnxruntime", "h5py"):
            message = f"{feature} needs Python 3.14, because {package} has no later build"
        raise EnvironmentSetupError(message) from None
