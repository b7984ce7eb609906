"""Joint intent detection and slot filling: `from joint_slu import Predictor, fit`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from joint_slu.cli.fit import fit
    from joint_slu.errors import InputError
    from joint_slu.inference.predictor import Predictor
    from joint_slu.readers.loader import load

__version__ = "0.7.0"
__all__ = ["InputError", "Predictor", "fit", "load"]
MODULES = {
    "InputError": "errors",
    "Predictor": "inference.predictor",
    "fit": "cli.fit",
    "load": "readers.loader",
}


def __getattr__(name: str) -> object:
    """Each name is imported when it is first used, so `import joint_slu` is instant."""
    if name not in MODULES:
        raise AttributeError(f"module 'joint_slu' has no attribute '{name}'")
    if name == "fit" and not find_spec("joint_slu.train"):
        raise ImportError("fit is not in the light install; run `pip install .` in a clone")
    return getattr(import_module(f"joint_slu.{MODULES[name]}"), name)
