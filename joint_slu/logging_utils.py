"""Progress on standard error, and the losses that training records."""

import logging
import math
import sys
import time
from contextlib import AbstractContextManager
from statistics import fmean
from typing import Any, SupportsFloat

import regex

from joint_slu.errors import InputError

# Characters that a terminal interprets, or that UTF-8 cannot encode.
CONTROL_CHARACTERS = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]")
LOG_INTERVAL = 30  # seconds between progress lines, if there is no terminal for a bar
FLUSH_INTERVAL = 0.25  # seconds between reads of the losses from the device
History = list[dict[str, Any]]  # an entry for each finished epoch


def escape_control_characters(text: str) -> str:
    return CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(escape_control_characters(prefix + record.getMessage()), file=sys.stderr, flush=True)


logger = logging.getLogger("joint_slu")  # progress and warnings. Standard output is for results
logger.addHandler(StderrHandler())
logger.setLevel(logging.INFO)
logger.propagate = False


def create_progress_bar(title: str, total: int, **options: Any) -> Any:
    """A tqdm bar, which is drawn only on a terminal."""
    from tqdm import tqdm

    return tqdm(desc=title, total=total, leave=False, delay=1, disable=None, **options)


class EpochLogger(AbstractContextManager["EpochLogger"]):
    """Records one epoch's losses. Its bar spans the whole run, so that the ETA is the run's."""

    def __init__(self, epoch: int, steps_per_epoch: int, total_steps: int) -> None:
        self.epoch_number = epoch + 1
        self.first_step = epoch * steps_per_epoch
        self.total_steps = total_steps
        self.title = f"epoch {self.epoch_number}/{math.ceil(total_steps / steps_per_epoch)}"
        options = dict(initial=self.first_step, unit="step", smoothing=0.05)
        self.bar = create_progress_bar(self.title, total_steps, **options)
        self.start_time = time.monotonic()
        self.losses: list[dict[str, float]] = []  # each step's loss, and its unweighted terms
        self.pending: list[tuple[SupportsFloat, dict[str, Any]]] = []  # still on the device

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self.bar:  # which closes it
            if self.pending and not error_type:  # so a non-finite loss is found before the save
                self.flush_pending_losses()

    def record_step(self, loss: SupportsFloat, gradient_norm: SupportsFloat, terms: dict) -> None:
        self.pending.append((gradient_norm, {"loss": loss} | terms))
        if not self.losses or time.monotonic() - self.last_flush_time > FLUSH_INTERVAL:
            self.flush_pending_losses()

    def flush_pending_losses(self) -> None:
        """Reading a tensor synchronizes with the GPU, so several steps are read together."""
        for gradient_norm, losses in self.pending:
            self.losses.append({name: float(value) for name, value in losses.items()})
            if not math.isfinite(self.losses[-1]["loss"] + float(gradient_norm)):
                step = self.first_step + len(self.losses)
                advice = "lower lr and encoder_lr"
                if step == 1:
                    advice = "no weight has been updated yet, so look for a bug in the model's code"
                raise InputError(f"the loss or its gradient is not finite at step {step}; {advice}")
        self.bar.update(len(self.pending))
        self.pending = []
        self.last_flush_time = time.monotonic()
        self.log_eta(self.last_flush_time)

    def log_eta(self, now: float) -> None:
        loss = f"{self.losses[-1]['loss']:.3f}"
        self.bar.set_postfix(loss=loss, refresh=False)
        if len(self.losses) == 1:
            self.first_step_time = self.last_log_time = now
        elif self.bar.disable and now - self.last_log_time > LOG_INTERVAL:
            step = self.first_step + len(self.losses)
            seconds_per_step = (now - self.first_step_time) / (len(self.losses) - 1)
            eta = self.bar.format_interval(seconds_per_step * (self.total_steps - step))
            position = f"step {step}/{self.total_steps}"
            logger.info(f"{self.title}  {position}  loss {loss}  time left {eta}")
            self.last_log_time = now

    def build_history_entry(self, dev: dict[str, Any]) -> dict[str, Any]:
        terms = average_by_key(self.losses)
        loss = terms.pop("loss")
        seconds = round(time.monotonic() - self.start_time, 1)
        return dict(epoch=self.epoch_number, loss=loss, losses=terms, dev=dev, seconds=seconds)

    def log_epoch(self, entry: dict[str, Any]) -> None:
        line = f"{self.title}  loss {entry['loss']:.3f}"
        dev = entry["dev"]
        if dev and dev["slot_f1"]:
            line += f"  dev: slot F1 {dev['slot_f1']:.2f}, intent accuracy {dev['intent_acc']:.2f}"
            line += f", overall accuracy {dev['overall_acc']:.2f}"
        elif dev:
            line += f"  dev: intent accuracy {dev['intent_acc']:.2f}"
        logger.info(line)


def average_by_key(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(row[name] for row in rows if name in row) for name in rows[-1]}
