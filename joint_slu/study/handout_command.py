"""Argument parsing and score printing for train.py. In the handout, this replaces the tools."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joint_slu.config import Config, configure
from joint_slu.errors import InputError
from joint_slu.slu import BENCHMARKS, Splits


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        sys.exit(f"error: {error}")


def parse_args() -> tuple[Namespace, Config]:
    parser = ArgumentParser()
    parser.add_argument("--model", choices=["tfmn", "bert", "graph2seq"], required=True)
    parser.add_argument("--data", choices=BENCHMARKS, required=True)
    parser.add_argument("--recipe", choices=["fast", "small", "paper", "best"], default="fast")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    return args, configure(args.model, args.data, args.recipe, seed=args.seed)


@contextmanager
def open_run(args: Namespace, config: Config, data: Splits) -> Iterator[Namespace]:
    """Yield a run on the default device, with no checkpoints and no run directory."""
    yield Namespace(config=config, data=data, device=None, checkpoints=None, finish=print_scores)


def print_scores(model: Any, test_scores: dict[str, Any]) -> None:
    for name in ("slot_f1", "intent_acc", "overall_acc"):
        print(f"test {name}: {test_scores[name]:.2f}")
