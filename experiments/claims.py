"""claims.yml as rows, one for each run that a table needs."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

INSIDE = "tfmn-inside"  # the one experiment that needs the weights, and not only the scores
SEEDS = {"MixATIS": 3, "ATIS": 3, "MixSNIPS": 1, "SNIPS": 1}  # unless a row says otherwise


class Row(NamedTuple):
    label: str
    data: str
    paper: str
    name: str  # of its records, without the seed. Experiments that share a row share its runs
    args: list[str]
    seeds: int


def expand_row(row: dict[str, Any]) -> list[Row]:
    overrides, rows = row.get("set", "").split(), []
    pairs = row.get("shared", "").split() + overrides
    for data, paper in row["paper"].items():
        stem = (
            "-".join([row["model"], data, row["recipe"], *overrides])
            .replace("=", "_")
            .replace("/", "_")
        )
        args = ["--model", row["model"], "--data", data, "--recipe", row["recipe"]]
        args += ["--set", *pairs] if pairs else []
        seeds = row.get("seeds", SEEDS[data])
        rows.append(Row(row["label"], data, paper, stem, args, seeds))
    return rows


EXPERIMENTS = yaml.safe_load(Path(__file__).with_name("claims.yml").read_text("utf-8"))
ROWS = {
    name: [expanded for row in e["rows"] for expanded in expand_row(e["defaults"] | row)]
    for name, e in EXPERIMENTS.items()
}
