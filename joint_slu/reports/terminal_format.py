"""Text layout for a terminal, in any script."""

import textwrap
import unicodedata

from joint_slu.logging_utils import escape_control_characters

WIDTH = 100  # columns
EMPTY_LABEL = "(none)"


def format_intents(intents: frozenset[str]) -> str:
    return "#".join(sorted(intents)) or EMPTY_LABEL


def wrap_line(line: str, title: str = "") -> list[str]:
    """Escape `line`, and wrap it to WIDTH columns even if all its characters are double-width."""
    line = escape_control_characters(line)
    max_width = WIDTH - len(title)
    parts = textwrap.wrap(line, max_width)
    if any(get_display_width(part) > max_width for part in parts):
        parts = textwrap.wrap(line, max_width // 2)
    return [(" " * len(title) if i else title) + part for i, part in enumerate(parts)]


def truncate_middle(label: str, width: int) -> str:
    """Long labels often share a prefix, so keep both ends."""
    label = escape_control_characters(label)
    length = (width - 1) // 2 if get_display_width(label) == len(label) else (width - 1) // 4
    return label if get_display_width(label) <= width else f"{label[:length]}…{label[-length:]}"


def format_table(rows: list[list[str]]) -> list[str]:
    rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(pad_cell, row, widths)).rstrip() for row in rows]


def pad_cell(cell: str, width: int) -> str:
    return cell + " " * (width - get_display_width(cell))


def get_display_width(cell: str) -> int:
    """Count terminal columns: 0 for a combining accent, and 2 for a Chinese character."""
    visible = [c for c in cell if unicodedata.category(c) not in ("Mn", "Me", "Cf")]
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in visible)
