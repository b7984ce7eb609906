"""The runs that train.py's arguments request: one, several seeds, or folds and a final run."""

from argparse import Namespace

from joint_slu.cli.data_check import select_encoder
from joint_slu.cli.training_process import configure_torch
from joint_slu.config import Config
from joint_slu.devices import resolve_device
from joint_slu.preprocessing.splits import prepare_splits
from joint_slu.readers.schema import RowSplits
from joint_slu.reports.evaluator import read_results
from joint_slu.reports.result import Result
from joint_slu.runs.run_directory import Run
from joint_slu.runs.training import train_run
from joint_slu.study.cross_validation import cross_validate
from joint_slu.study.multi_seed import train_seeds


def train_and_score(
    args: Namespace, config: Config, data: RowSplits, split_paths: dict[str, str] | None = None
) -> dict[str, Result]:
    """Train into --out, and return the scores on dev and on test. See `Header.split_paths`."""
    splits = prepare_splits(data, config)  # holds out dev, if one is needed and the data has none
    config = select_encoder(args, config, splits)
    device = str(resolve_device(args.device))
    run = Run(args.out)
    with configure_torch(device):
        if args.seeds:
            return train_seeds(run, config, data, args.seeds, args.resume, device, split_paths)
        if args.folds:
            cross_validate(run, config, splits, args.folds, args.resume, device)
        model = train_run(run, config, splits, args.resume, device, split_paths=split_paths)
        return read_results(run, splits, model.tokenizer)
