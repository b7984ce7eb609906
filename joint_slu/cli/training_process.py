"""What every training command does around the loop: set torch's state, and print the scores."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from joint_slu.config import Config
from joint_slu.logging_utils import logger
from joint_slu.reports.metric_tables import format_split_table
from joint_slu.reports.result import Result
from joint_slu.runs.locking import count_usable_cores
from joint_slu.runs.memory import translate_oom_errors


@contextmanager
def configure_torch(device: str) -> Iterator[None]:
    """Limit the threads to a container's CPU quota. Restore the thread count and RNG on exit."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(min(thread_count, count_usable_cores()))
    gpus = range(torch.cuda.device_count()) if device.startswith("cuda") else []
    advice = "lower batch_size or width with --set, or use --recipe small"
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad(), translate_oom_errors(advice):
            yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt("add --resume to continue from the last save") from None
    finally:
        torch.set_num_threads(thread_count)


def print_scores(args: Namespace, config: Config, results: dict[str, Result]) -> None:
    logger.info(f"saved in {args.out}")
    if results:
        print(format_split_table(results, config.data))
    elif not args.folds:
        advice = "add test.csv to --data, or use --folds 5"
        logger.info(f"no dev or test split, so there is no score; {advice}")
