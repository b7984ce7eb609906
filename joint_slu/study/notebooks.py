"""Write the tutorial's pages as notebooks, into notebooks/, which git ignores.

python -m joint_slu.study.notebooks
"""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from joint_slu.download import write_file_atomically
from joint_slu.logging_utils import logger

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# A code block, and the output that the page shows for it: text, an image, or a test's pattern.
CODE_BLOCK = re.compile(
    r"```python\n(.*?)\n```\n(?:\n```text\n.*?```\n|\n!\[[^\n]*\n|\n<!-- prints: [^\n]*\n)*",
    re.DOTALL,
)
LINK_TO_DOCS = re.compile(r"\]\(([\w-]+\.(?:md|png))")
SETUP_CODE = """\
# Work in the repository's root directory, as the commands do.
import os

if os.path.basename(os.getcwd()) == "notebooks":
    os.chdir("..")"""


def create_code_cell(source: str) -> dict[str, Any]:
    return dict(cell_type="code", metadata={}, source=source, execution_count=None, outputs=[])


def create_markdown_cell(source: str) -> dict[str, Any]:
    def rewrite_link(link: re.Match[str]) -> str:
        if link[1].startswith("tutorial"):
            return "](" + link[1].replace(".md", ".ipynb")
        return f"](../docs/{link[1]}"

    source = LINK_TO_DOCS.sub(rewrite_link, source.strip())
    return dict(cell_type="markdown", metadata={}, source=source)


def build_notebook(page: str) -> dict[str, Any]:
    title, _, body = page.partition("\n")
    cells = [create_markdown_cell(title), create_code_cell(SETUP_CODE)]
    for i, part in enumerate(CODE_BLOCK.split(body)):  # text and code alternate
        if i % 2:
            cells.append(create_code_cell(part))
        elif part.strip():
            cells.append(create_markdown_cell(part))
    return {"cells": cells, "metadata": {"kernelspec": KERNEL}, "nbformat": 4, "nbformat_minor": 4}


def compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def write_notebooks(directory: Path) -> None:
    """Overwrite a notebook only if it is unmodified since it was generated."""
    pages = sorted(REPOSITORY_ROOT.glob("docs/tutorial*.md"))
    if not pages:
        sys.exit("error: the notebooks are made from the docs; run this in a clone")
    directory.mkdir(exist_ok=True)
    for page in pages:
        path = directory / f"{page.stem}.ipynb"
        digest_path = directory / f".{page.stem}.sha256"
        saved_digest = digest_path.read_bytes() if digest_path.exists() else b""
        if path.exists() and compute_digest(path.read_bytes()) != saved_digest:
            logger.info(f"kept your {directory.name}/{path.name}; delete it to get a new one")
            continue
        content = json.dumps(build_notebook(page.read_text("utf-8")), indent=1).encode()
        write_file_atomically(path, content)
        write_file_atomically(digest_path, compute_digest(content))


if __name__ == "__main__":
    write_notebooks(REPOSITORY_ROOT / "notebooks")
