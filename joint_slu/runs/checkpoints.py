"""Save a run after each epoch, and resume from the last save: train.py's `checkpoints`."""

import json
import math

from safetensors import safe_open
from torch import Tensor
from torch.optim import Optimizer

from joint_slu.base_model import Model
from joint_slu.download import write_file_atomically
from joint_slu.errors import InputError
from joint_slu.logging_utils import EpochLogger, History, average_by_key, logger
from joint_slu.runs import migrations, serialization
from joint_slu.runs.run_directory import CHECKPOINT, HISTORY, LOSSES, Header, Run
from joint_slu.spotter_pipeline.rule_state import Rules
from joint_slu.train import select_best_epoch

STEPS_PER_ROW = 5  # of losses.csv


class Checkpoints:
    def __init__(self, run: Run, header: Header, saved_model: Model | None) -> None:
        self.run = run
        self.header = header
        self.saved_model = saved_model  # of an interrupted run, with its best epoch's weights
        self.rules: Rules | None = None  # set by spotter after each epoch, and saved with it
        self.history: History = []
        self.loss_rows: list[str] = []  # the lines of losses.csv

    def resume(self, model: Model, optimizer: Optimizer) -> History:
        """Load the last epoch, or else write the files that a new run starts with."""
        self.model = model
        self.optimizer = optimizer
        if self.saved_model:
            self.load_checkpoint()
        else:
            serialization.write_initial_files(self.run, model, self.header)
        return self.history

    def save(self, history: History, epoch_log: EpochLogger) -> None:
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            raise serialization.create_divergence_error()
        self.history = history
        # The model is saved first, so that a kill between the two saves only repeats this epoch.
        if select_best_epoch(history, self.model.config) is history[-1]:
            serialization.save_model(self.run, self.model, self.rules)
        self.add_losses(epoch_log)
        self.save_checkpoint()
        self.write_logs()

    def save_checkpoint(self) -> None:
        """Write all the training state to one file, so that its parts cannot be inconsistent."""
        parameters = self.model.named_parameters()
        tensors = {f"model/{name}": p.data for name, p in parameters if p.requires_grad}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{key}": value for key, value in state.items()}
        metadata = {"history": json.dumps(self.history), "losses": "\n".join(self.loss_rows)}
        serialization.write_tensors(self.run, CHECKPOINT, tensors, **metadata)

    def load_checkpoint(self) -> None:
        with self.run.open_file(CHECKPOINT) as path, safe_open(path, "pt") as file:
            groups: dict[str, dict[str, Tensor]] = {}
            for name in file.keys():  # noqa: SIM118 (not a dict)
                prefix, key = name.split("/", 1)
                groups.setdefault(prefix, {})[key] = file.get_tensor(name).clone()
            self.model.load_state_dict(self.model.state_dict() | groups.pop("model"))
            state = {int(index): tensors for index, tensors in groups.items()}
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
            metadata = file.metadata()
            self.history = json.loads(metadata["history"])
        losses_path = self.run.directory / LOSSES
        self.loss_rows = migrations.read_loss_rows(metadata, losses_path, len(self.history))

    def add_losses(self, epoch_log: EpochLogger) -> None:
        names = list(epoch_log.losses[-1])
        self.loss_rows = self.loss_rows or [",".join(["step", "epoch", *names])]
        for start in range(0, len(epoch_log.losses), STEPS_PER_ROW):
            rows = epoch_log.losses[start : start + STEPS_PER_ROW]
            means = average_by_key(rows)
            cells = ",".join(f"{means.get(name, math.nan):.6g}" for name in names)
            step = epoch_log.first_step + start + len(rows)
            self.loss_rows.append(f"{step},{epoch_log.epoch_number},{cells}")

    def write_logs(self) -> None:
        self.run.write_json(HISTORY, self.history)
        if not self.loss_rows:
            return
        path = self.run.directory / LOSSES
        try:
            write_file_atomically(path, "".join(f"{row}\n" for row in self.loss_rows).encode())
        except InputError:  # Windows cannot replace an open file. The next call writes every row
            logger.warning(f"cannot write {path}; close it, if it is open")
