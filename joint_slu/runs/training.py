"""Train one run, from its rows to its directory: prepare, train, score."""

from contextlib import suppress
from typing import Any

from joint_slu import train
from joint_slu.base_model import Model
from joint_slu.config import Config
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.span_scoring import score_texts
from joint_slu.readers.schema import Row, RowSplits
from joint_slu.runs import active_run, serialization
from joint_slu.runs.run_directory import CHECKPOINT, SCORES, Header, Run
from joint_slu.spotter_pipeline.config import SpotterConfig
from joint_slu.spotter_pipeline.postprocessor import Postprocessor
from joint_slu.spotter_pipeline.training import train_spotter


def train_run(
    run: Run,
    config: Config,
    splits: RowSplits,
    resume: bool,
    device: str,
    warn: bool = True,
    split_paths: dict[str, str] | None = None,
) -> Model:
    """Train or resume a run, and write its scores. `warn` logs probable mistakes in the data."""
    if run.has_file(SCORES):  # takes no lock, so that its directory may be read-only
        model = active_run.load_resumable_model(run, config, splits, resume)
        with suppress(OSError):  # left by a process that was killed after writing SCORES
            (run.directory / CHECKPOINT).unlink()
        logger.info(f"{run.directory} has already finished")
        return model

    with active_run.open_run(run, config, splits, resume, device, warn, split_paths) as active:
        model_class = serialization.get_model_class(config.model)
        config, data, checkpoints = active.config, active.data, active.checkpoints
        if isinstance(config, SpotterConfig):
            splitter = checkpoints.header.splitter
            model = train_spotter(model_class, config, data, splitter, device, checkpoints)
        else:
            model = train.train(model_class, config, data, device, checkpoints)

        header = run.read_header()  # now with spotter's rules
        dev_scores = None
        # train.py scored word spans, but evaluate.py scores a text's character spans.
        if has_text(data["dev"]) and not header.rules and not config.mix:
            dev_scores = score_rows(model, header, data["dev"])
        active.finish(model, score_rows(model, header, data["test"]), dev_scores)
    return model


def score_rows(model: Model, header: Header, rows: list[Row]) -> dict[str, Any]:
    if not has_text(rows):
        return train.score(model, rows)
    postprocessor = None
    if header.rules:
        postprocessor = Postprocessor(header.config, model, header.splitter, header.rules)
    return score_texts(rows, model, header.splitter, postprocessor)


def has_text(rows: list[Row]) -> bool:
    return any(row.source.text for row in rows)
