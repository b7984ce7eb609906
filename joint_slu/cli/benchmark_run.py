"""What train.py's `main` calls: argument parsing, dispatch to the tools, and the run directory."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from joint_slu.cli.error_handling import exit_on_error
from joint_slu.cli.train_arguments import parse_args
from joint_slu.cli.training_process import configure_torch, print_scores
from joint_slu.config import Config
from joint_slu.devices import resolve_device
from joint_slu.preprocessing.splits import prepare_splits
from joint_slu.readers.benchmarks import convert_to_rows, is_benchmark
from joint_slu.reports.result import build_split_results
from joint_slu.runs import active_run
from joint_slu.runs.run_directory import SCORES, Run
from joint_slu.slu import Splits
from joint_slu.train import MODEL_CLASSES

__all__ = ["exit_on_error", "open_run", "parse_args", "requires_tools", "run_tools"]


def requires_tools(args: Namespace, config: Config) -> bool:
    """False only for training one of the papers' models once, on a benchmark."""
    if args.seeds or args.folds or args.check or Run(args.out).has_file(SCORES):
        return True
    return config.model not in MODEL_CLASSES or not is_benchmark(config.data)


def run_tools(args: Namespace, config: Config) -> None:
    from joint_slu.cli.data_check import check_data  # imported here, so a benchmark run skips them
    from joint_slu.cli.train_workflow import train_and_score
    from joint_slu.readers.loader import load

    data = load(config.data)
    if args.check:
        check_data(args, config, data)
    else:
        print_scores(args, config, train_and_score(args, config, data))


@contextmanager
def open_run(args: Namespace, config: Config, data: Splits) -> Iterator[active_run.ActiveRun]:
    """Open --out for training. On exit, print the scores that were passed to `run.finish`."""
    splits = prepare_splits(convert_to_rows(config.data, data), config)
    device = str(resolve_device(args.device))
    with (
        configure_torch(device),
        active_run.open_run(Run(args.out), config, splits, args.resume, device) as run,
    ):
        yield run
    tokenizer = run.checkpoints.model.tokenizer
    print_scores(args, config, build_split_results(run.scores, run.data, run.config, tokenizer))
