"""The top-level graph2seq.py, which the wheel ships in place of this file."""

from typing import TYPE_CHECKING

from joint_slu.clone import alias_module

if TYPE_CHECKING:
    from graph2seq import *  # noqa: F403

alias_module(__name__)
