"""evaluate.py --require: minimum scores, for CI."""

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.reports.result import Result


def check_requirements(
    results: list[Result], required: list[tuple[str, float]], by: str | None
) -> int:
    """Return the exit status. Of several results, the first is the baseline and is not checked."""
    checked = results[1:] or results
    status = 0
    for result in checked:
        run_suffix = f" for {result.name}" if len(checked) > 1 else ""
        for failure in list_failures(result, required, by, run_suffix):
            logger.info(f"failed: {failure}")
            status = 1
    return status


def list_failures(
    result: Result, required: list[tuple[str, float]], by: str | None, run_suffix: str
) -> list[str]:
    """Each minimum in `required` must be reached overall, and in every group of --by."""
    failures = []
    total = len(result.gold)
    if required and result.trained_row_count > total / 2:
        failures.append(
            f"the scores{run_suffix} are invalid, since the run trained on"
            f" {result.trained_row_count:,} of these {total:,} rows; give --data an unseen file"
        )
    groups = {f" in the group '{name}'": group for name, group in result.group_by(by).items()}
    for key, minimum in required:
        if key not in result.support:
            raise InputError(f"--require {key}: the data has nothing for that score to measure")
        for group_suffix, group in {"": result, **groups}.items():
            if key in group.support and group.scores[key] < minimum:
                actual = f"{key} is {group.scores[key]:.2f}{group_suffix}{run_suffix}"
                failures.append(f"{actual}, and {minimum:g} is required")
    return failures
