"""The top-level slu.py, which the wheel ships in place of this file."""

from typing import TYPE_CHECKING

from joint_slu.clone import stand_in

if TYPE_CHECKING:
    from slu import *  # noqa: F403

stand_in(__name__)
