"""In a clone, joint_slu/tfmn.py is an alias of the top-level tfmn.py, and so on."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

from joint_slu.config import set_runtime_environment

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent

# torch reads the settings of its threads as it is imported, which is before train.py's `main` runs.
SCRIPT = getattr(sys.modules["__main__"], "__file__", None)
if SCRIPT and Path(SCRIPT).resolve() == REPOSITORY_ROOT / "train.py":
    set_runtime_environment()


def alias_module(name: str) -> None:
    """Make the module `joint_slu.X` the top-level file X.py."""
    short_name = name.removeprefix("joint_slu.")
    spec = find_spec(short_name)
    if spec and spec.origin and Path(spec.origin).resolve() == REPOSITORY_ROOT / f"{short_name}.py":
        sys.modules[name] = import_module(short_name)  # one module, so one class of each name
    else:  # `import X` would find a user's own file of that name
        import_module_from_path(name)


def import_module_from_path(name: str) -> None:
    spec = spec_from_file_location(name, REPOSITORY_ROOT / f"{name.removeprefix('joint_slu.')}.py")
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
