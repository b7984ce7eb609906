"""Opening a run directory for training, and finishing it. Every command trains through these."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from joint_slu.base_model import Model
from joint_slu.config import Config
from joint_slu.preprocessing.splits import validate_intents
from joint_slu.readers.schema import RowSplits
from joint_slu.runs import locking, preparation, serialization
from joint_slu.runs.checkpoints import Checkpoints
from joint_slu.runs.run_directory import CHECKPOINT, SCORES, Run
from joint_slu.train import select_best_epoch


@dataclass
class ActiveRun:
    """The arguments of train.py's `train`, for a new or a resumed run."""

    config: Config  # a resumed run keeps the settings that it began with
    data: dict[str, Any]  # train, dev, test and values, pretokenized by the run's splitter
    device: str
    checkpoints: Checkpoints
    scores: dict[str, Any] = field(default_factory=dict)  # set by `finish`

    def finish(self, model: Model, test_scores: dict, dev_scores: dict | None = None) -> None:
        """Write scores.json. By default, the dev scores are those of the selected epoch."""
        best_epoch = select_best_epoch(self.checkpoints.history, self.config)
        by_split = {"dev": dev_scores or best_epoch["dev"], "test": test_scores}
        self.scores = {"epoch": best_epoch["epoch"]}
        self.scores |= {split: scores for split, scores in by_split.items() if scores}
        if model.threshold is not None:
            self.scores["threshold"] = model.threshold
        run = self.checkpoints.run
        self.checkpoints.write_logs()  # again, in case another program had losses.csv open
        run.write_json(SCORES, self.scores)
        (run.directory / CHECKPOINT).unlink(missing_ok=True)


@contextmanager
def open_run(
    run: Run,
    config: Config,
    splits: RowSplits,
    resume: bool,
    device: str,
    warn: bool = True,
    split_paths: dict[str, str] | None = None,
) -> Iterator[ActiveRun]:
    """Lock the directory, and validate the data. `warn` logs probable mistakes in the data."""
    with locking.lock_directory(run.directory):
        validate_intents(splits, config)
        run.validate_reuse(config, splits, resume)
        if run.has_file(CHECKPOINT, SCORES):
            saved_model = serialization.load_model_to_resume(run)
            header, data = preparation.prepare_resumed_run(run, splits)
        else:
            saved_model = None
            header, data = preparation.prepare_new_run(config, splits, warn)
            header = replace(header, split_paths=split_paths or {})
        yield ActiveRun(header.config, data, device, Checkpoints(run, header, saved_model))


def load_resumable_model(run: Run, config: Config, splits: RowSplits, resume: bool) -> Model:
    """Load the saved model. Raise if the run had other settings, other data or other code."""
    run.validate_reuse(config, splits, resume)
    return serialization.load_model_to_resume(run)
