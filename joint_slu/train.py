"""The top-level train.py, which the wheel ships in place of this file."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from train import *  # noqa: F403

# By its path, since a program that calls `fit` is often named train.py itself.
path = Path(__file__).parent.parent / "train.py"
exec(compile(path.read_bytes(), path, "exec"))
