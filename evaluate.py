"""Score saved runs on a data set, or one file of labels against another.

    python evaluate.py RUN [MORE RUNS] [--data NAME|DIRECTORY|FILE] [--split dev|test]
    python evaluate.py --gold FILE --pred FILE

`slu.score` computes every metric. This file selects its inputs.
"""

from argparse import Namespace

from joint_slu.cli import evaluate as command
from joint_slu.cli.error_handling import run_command
from joint_slu.errors import InputError
from joint_slu.reports import metric_thresholds, plots
from joint_slu.reports.evaluator import EvaluationSet, evaluate_files, load_shared_rows
from joint_slu.reports.result import Result
from joint_slu.runs.seed_group import find_runs
from joint_slu.study.compare import apply_none_intents, evaluate_directory


def run_evaluation() -> int:
    """Score, print, and return the exit status."""
    args = command.parse_evaluate_args()
    if args.runs:
        rows, results = evaluate_runs(args)
    else:
        rows, results = None, [evaluate_files(args.gold, args.pred)]
    command.print_results(results, rows, args)
    if args.save:
        command.save_predictions(args.save, results[0])
    if args.plot:
        plots.plot_training(results, args.plot)
    return metric_thresholds.check_requirements(results, args.require, args.by)


def evaluate_runs(args: Namespace) -> tuple[EvaluationSet, list[Result]]:
    """Evaluate each directory in `args.runs` on the same rows."""
    # 1. Find the runs. A directory contains one, or several that differ only in their seed.
    run_groups = [find_runs(directory) for directory in args.runs]
    if args.average and all(len(runs) < 2 for runs in run_groups):
        raise InputError("--average needs a directory of two or more finished seeds; see --seeds")

    # 2. Choose the rows: by default, the test split of the data that the first run trained on.
    rows = load_shared_rows(run_groups, args.data, args.split)
    if args.save:
        header = run_groups[0][0].read_header()
        data_paths = [rows.data, header.config.data, *header.split_paths.values()]
        command.validate_save_path(args.save, data_paths)

    # 3. Load each run, predict as predict.py does, and score the predictions.
    results = []
    for directory, runs in zip(args.runs, run_groups, strict=True):
        is_ensemble = args.average and len(runs) > 1
        results.append(evaluate_directory(directory, runs, rows, args.device, is_ensemble))
    return rows, apply_none_intents(results)


def main() -> None:
    run_command(run_evaluation)


if __name__ == "__main__":
    main()
