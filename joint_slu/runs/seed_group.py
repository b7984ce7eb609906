"""Read a directory of seeds, as study/multi_seed.py trains it. They must be one experiment."""

from pathlib import Path
from typing import Any

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.runs import migrations
from joint_slu.runs.config_overrides import find_unused_settings
from joint_slu.runs.run_directory import CHECKPOINT, SCORES, WEIGHTS, Header, Run
from joint_slu.spotter_pipeline.config import SpotterConfig


def get_comparable_settings(header: Header) -> dict[str, Any]:
    """Return the settings that the model reads, without `seed`, and with contents for paths."""
    settings = dict(vars(header.config))
    for name in ["seed", "data", *find_unused_settings(header.config.model, settings)]:
        del settings[name]
    if "labels" in settings:
        settings["labels"] = header.labels.descriptions
        settings["phrases"] = header.rules.phrases if header.rules else {}
    return settings


def has_different_data(a: Header, b: Header) -> bool:
    """Compare the data hashes. With `shots` they cannot tell, since each seed samples its own."""
    if a.config.shots or b.config.shots:
        return False
    is_same_scheme = migrations.get_hash_scheme(a) == migrations.get_hash_scheme(b)
    return is_same_scheme and a.data_sha256 != b.data_sha256


def compare_data(a: Header, b: Header) -> dict[str, list[Any]]:
    """Return the names of the two runs' data sets, if the data may differ."""
    first, second = (Path(header.config.data).name for header in (a, b))
    if first != second and a.data_sha256 != b.data_sha256:
        return {"data": [first, second]}
    return {"data": [first, f"another {second}"]} if has_different_data(a, b) else {}


def compare_settings(a: Header, b: Header) -> dict[str, list[Any]]:
    """Return each setting that differs, with its two values.

    A built-in setting counts only if both models read it. A custom model's setting always does.
    """
    first = get_comparable_settings(a)
    second = get_comparable_settings(b)
    differences: dict[str, list[Any]] = {}
    for name in first | second:
        values = [first.get(name), second.get(name)]
        if values[0] == values[1] or (None in values and hasattr(SpotterConfig, name)):
            continue
        if isinstance(values[0], dict):  # too long for a line
            values = [Path(getattr(h.config, name)).name or "none" for h in (a, b)]
        differences[name] = values
    return differences


def validate_same_release(parent: Run, runs: list[Run]) -> None:
    """Check the seeds or folds in `parent`, before any of them is trained from its first epoch."""
    if all(run.has_file(CHECKPOINT, SCORES) for run in runs):
        return
    for run in runs:
        if run.has_file(WEIGHTS, SCORES):
            migrations.validate_extendable(run.read_header(), parent.directory)


def validate_distinct_seeds(seeds: list[Run]) -> None:
    paths: dict[int, Path] = {}
    for run in seeds:
        seed = run.read_header().config.seed
        if seed in paths:
            raise InputError(f"{paths[seed]} and {run.directory} are both seed {seed}; remove one")
        paths[seed] = run.directory


def find_runs(directory: str | Path) -> list[Run]:
    """Return the finished seeds, or else those with saved weights, or else the run itself."""
    run = Run(Path(directory).expanduser())
    seeds = run.find_seed_runs()
    finished = [seed for seed in seeds if seed.has_file(SCORES)]
    usable = finished or [seed for seed in seeds if seed.has_file(WEIGHTS)]
    for seed in usable[1:]:
        headers = usable[0].read_header(), seed.read_header()
        differences = ["data"] if has_different_data(*headers) else []
        differences += compare_settings(*headers)
        if differences:
            raise InputError(
                f"{seed.directory} and {usable[0].directory} differ in {', '.join(differences)},"
                " so they have no mean; name one of them, or both to compare them"
            )
    validate_distinct_seeds(usable)
    if len(finished) < len(seeds):
        logger.warning(f"{directory} has an unfinished seed; train.py --resume continues it")
    return usable or seeds or [run]
