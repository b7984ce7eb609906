"""Training from Python."""

from pathlib import Path
from threading import RLock
from typing import Any

from joint_slu.cli.train_arguments import parse_keywords
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor
from joint_slu.readers.loader import IN_MEMORY, get_data_name, load, load_split

TRAINING_LOCK = RLock()  # torch's RNG and a directory's lock are both per process


def fit(data: Any, *, dev: Any = None, test: Any = None, **options: Any) -> Predictor:
    """Train as train.py does, and return a `Predictor` for the run.

        bot = fit([{"text": "where is my parcel", "intent": "track"}, ...], out="my-bot")

    `data`, `dev` and `test` are each a name or a path, a list of paths, dicts or examples,
    a pandas DataFrame or a Hugging Face Dataset. Every flag and setting of train.py is a keyword.
    With `seeds`, the first seed is returned. With `check`, nothing is trained or returned.
    Calls from several threads are serialized.
    """
    with TRAINING_LOCK:
        try:
            return run_fit(data, {"dev": dev, "test": test}, options)
        except OSError as error:  # such as a read-only directory
            raise InputError(str(error)) from error


def run_fit(data: Any, split_sources: dict[str, Any], options: dict[str, Any]) -> Any:
    from joint_slu.cli.data_check import check_data  # deferred: these import torch
    from joint_slu.cli.train_workflow import train_and_score
    from joint_slu.cli.training_process import print_scores

    args, config = parse_keywords(get_data_name(data), options)
    splits = load(data)
    split_paths = {}
    for name, source in split_sources.items():
        if source is not None:
            splits[name] = load_split(source, name)
            if (path := get_data_name(source)) != IN_MEMORY:
                split_paths[name] = path
    if args.check:
        check_data(args, config, splits)
        return None
    print_scores(args, config, train_and_score(args, config, splits, split_paths))
    return Predictor(Path(args.out, f"seed{config.seed}" if args.seeds else ""), args.device)
