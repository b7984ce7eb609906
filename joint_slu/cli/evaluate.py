"""evaluate.py's arguments and output."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from joint_slu.cli.error_handling import create_parser, format_json_line
from joint_slu.download import write_file_atomically
from joint_slu.errors import InputError
from joint_slu.logging_utils import escape_control_characters, logger
from joint_slu.readers.file_discovery import is_data_path
from joint_slu.reports import error_analysis, plots
from joint_slu.reports.evaluator import EvaluationSet
from joint_slu.reports.metric_tables import format_group_table, format_split_table
from joint_slu.reports.result import METRIC_NAMES, Result
from joint_slu.study import compare, markdown


def parse_evaluate_args() -> Namespace:
    parser = create_parser("Score a run, or a file of predictions.")
    add = parser.add_argument
    runs_help = "a run, a directory of seeds, or an export; any more are compared with the first"
    add("runs", nargs="*", metavar="RUN", help=runs_help)
    add("--average", action="store_true", help="ensemble a directory of seeds")
    add("--data", help="a data set or a file; default: what the run was trained on")
    add("--split", choices=["dev", "test"], help="default: test if there is one, else dev")
    add("--device", help="default: cuda if there is one, else cpu")
    add("--save", type=Path, metavar="PRED.jsonl", help="write the run's predictions")
    add("--gold", help="instead of a run: the gold labels")
    add("--pred", help="instead of a run: the predicted labels, in the same order")
    add("--json", action="store_true", help="print one JSON object")
    add("--markdown", action="store_true", help="print one table, with a row for each run")
    add("--errors", action="store_true", help="add scores per label, and the most frequent errors")
    add("--by", metavar="COLUMN", help="add the scores for each value of a column of the data")
    require_options: dict[str, Any] = dict(type=parse_requirement, action="append", default=[])
    require_help = "exit with 1 unless the score is this high, in every group of --by"
    add("--require", metavar="SCORE=N", help=require_help, **require_options)
    add("--plot", type=plots.parse_plot_path, metavar="FILE", help="draw the losses and confusions")
    args = parser.parse_intermixed_args()
    files = [name for name in (args.gold, args.pred) if name]
    if len(files) != (0 if args.runs else 2):
        raise InputError("give either a run directory, or both --gold and --pred")
    run_options = ["data", "split", "save", "device", "average", "markdown"]
    if not args.runs and any(getattr(args, option) for option in run_options):
        raise InputError(f"--{', --'.join(run_options)} go with a run directory, not --gold")
    for option in ("json", "errors", "by", "save"):
        if getattr(args, option) and args.markdown:
            raise InputError(f"--markdown prints only its table; leave out --{option}")
    if args.save and len(args.runs) > 1:
        raise InputError("--save writes one run's predictions; name only that run")
    if args.save and (args.save.suffix.lower() != ".jsonl" or not args.save.parent.is_dir()):
        raise InputError(f"--save {args.save}: name a .jsonl file in an existing directory")
    return args


def parse_requirement(text: str) -> tuple[str, float]:
    key, _, value = text.partition("=")
    if key not in METRIC_NAMES or not value.replace(".", "", 1).isdecimal():
        names = ", ".join(METRIC_NAMES)
        raise InputError(f"--require {text}: write SCORE=PERCENT, with one of {names}")
    minimum = float(value)
    if 0 < minimum <= 1:
        raise InputError(f"--require {text}: scores are in percent; write {key}={100 * minimum:g}")
    return key, minimum


def validate_save_path(path: Path, data_paths: list[str]) -> None:
    """Never overwrite a file: saved predictions may since have been corrected by hand."""
    if any(is_data_path(path, data) for data in data_paths):
        raise InputError(f"--save {path} would overwrite the data or add a split; use another name")
    if path.exists():
        raise InputError(f"--save {path} exists; remove it, or choose another name")


def save_predictions(path: Path, result: Result) -> None:
    rows = [dict(words=p.words, tags=p.tags, intents=sorted(p.intents)) for p in result.predicted]
    write_file_atomically(path, "".join(format_json_line(row) + "\n" for row in rows).encode())


def print_result(result: Result, rows: EvaluationSet | None, args: Namespace) -> None:
    """Print a run's scores, or the mean over its seeds. `rows` is None with --gold and --pred."""
    scores = dict(result.scores)
    title, data = (rows.title, rows.data) if rows else ("score", "")
    text = format_split_table({title: result}, data)
    if args.by:
        groups = result.group_by(args.by)
        scores["by"] = {value: group.scores for value, group in groups.items()}
        text += "\n\n" + format_group_table(args.by, groups)
    if len(result.aligned_rows) > 1 and (args.save or args.errors):
        logger.info("note: --save and --errors use the first seed")
    if args.errors:
        gold, predicted = result.gold, result.predicted
        scores["errors"] = error_analysis.analyze_errors(gold, predicted, result.rankings)
        if result.rankings:
            scores["errors"] |= error_analysis.measure_calibration(
                gold, predicted, result.top_intents, result.threshold
            )
        text += "\n" + error_analysis.format_error_report(scores["errors"])
    print(format_json_line(scores) if args.json else text)


def print_results(results: list[Result], rows: EvaluationSet | None, args: Namespace) -> None:
    """Print one result or, if there are several, how each differs from the first."""
    first, *others = results
    comparisons = [compare.compare_results(first, other, args.by) for other in others]
    if args.markdown and rows:
        print(markdown.format_markdown_table(results, comparisons, rows))
    elif not others:
        print_result(first, rows, args)
    elif args.json:
        combined = {"runs": args.runs, "comparisons": comparisons}
        print(format_json_line(comparisons[0] if len(comparisons) == 1 else combined))
    elif len(comparisons) == 1:
        print(compare.format_comparison(comparisons[0], args.errors))
    else:
        for other, comparison in zip(others, comparisons, strict=True):
            print(escape_control_characters(f"first: {first.name}, second: {other.name}"))
            print(compare.format_comparison(comparison, args.errors), end="\n\n")
