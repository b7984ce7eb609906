"""Time TFMN beside a plain transformers loop, interleaved. Needs Linux and an idle machine.

    python experiments/benchmark.py [--rounds N] [--device D] [--record]

Both sides have the same encoder, frozen layers and data. The plain side has random batches, fp32,
Adam, and transformers' defaults. Weights do not change the speed, so no trained run is needed.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

if not __package__:  # run as a file
    sys.path[0] = str(Path(__file__).parent.parent)


from experiments import record, tables
from joint_slu import load
from joint_slu.base_model import Model
from joint_slu.cli.error_handling import run_command
from joint_slu.config import configure
from joint_slu.data_loader import TrainingDataLoader
from joint_slu.devices import resolve_device, supports_bf16
from joint_slu.encoder import Encoder
from joint_slu.inference.predictor import Predictor
from joint_slu.runs import preparation, serialization
from joint_slu.runs.run_directory import Run
from joint_slu.slu import Example, Labels, spans
from joint_slu.tfmn import TFMN
from joint_slu.train import run_epochs

Rates = Iterator[float]  # each `next` runs one round, and returns its rate


class PlainModel(nn.Module):
    """The loop that one would write from transformers' own examples."""

    def __init__(self, encoder: str, labels: Labels, frozen: int) -> None:
        super().__init__()
        self.labels = labels
        self.tokenizer = AutoTokenizer.from_pretrained(encoder, add_prefix_space=True)
        self.bert = AutoModel.from_pretrained(encoder)
        self.bert.embeddings.requires_grad_(False)
        self.bert.encoder.layer[:frozen].requires_grad_(False)
        self.intent = nn.Linear(self.bert.config.hidden_size, len(labels.intents))
        self.slot = nn.Linear(self.bert.config.hidden_size, len(labels.tags))
        self.optimizer = torch.optim.Adam((p for p in self.parameters() if p.requires_grad), 2e-5)

    def forward(self, batch: list[list[str]]) -> tuple[Tensor, list[Tensor]]:
        """Each utterance's intent logits, and its words' slot logits."""
        inputs = self.tokenizer(batch, is_split_into_words=True, padding=True, return_tensors="pt")
        first = [list(map(inputs.word_ids(b).index, range(len(w)))) for b, w in enumerate(batch)]
        h = self.bert(**inputs.to(self.bert.device)).last_hidden_state
        return self.intent(h[:, 0]), [s[i] for s, i in zip(self.slot(h), first, strict=True)]

    def train_step(self, gold: Sequence[Example]) -> float:
        l_intent, l_slot = self.train()([list(e.words) for e in gold])
        intents = [[name in e.intents for name in self.labels.intents] for e in gold]
        tags = [self.labels.tags.index(tag) for e in gold for tag in e.tags]
        loss = F.binary_cross_entropy_with_logits(l_intent, l_intent.new_tensor(intents))
        loss += F.cross_entropy(torch.cat(l_slot), torch.tensor(tags, device=loss.device))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    @torch.no_grad()
    def predict_frames(self, texts: list[str]) -> list[dict[str, Any]]:
        frames = []
        for start in range(0, len(texts), 32):
            l_intent, l_slot = self.eval()([text.split() for text in texts[start : start + 32]])
            for row, slot in zip(l_intent.tolist(), l_slot, strict=True):
                intents = [name for name, l in zip(self.labels.intents, row, strict=True) if l > 0]
                tags = [self.labels.tags[i] for i in slot.argmax(-1).tolist()]
                frames.append({"intents": intents, "slots": spans(tags)})
        return frames


def time_call(work: Callable[..., object], *args: Any) -> float:
    """Seconds. All the work here reads a result back, so a GPU has finished too."""
    started = time.perf_counter()
    work(*args)
    return time.perf_counter() - started


def run_interleaved(rounds: int, **sides: Rates) -> dict[str, list[float]]:
    """Each side's rate in each round, after one round to warm up."""
    rates = [{name: next(side) for name, side in sides.items()} for _ in range(rounds + 1)]
    return {name: [round(row[name], 2) for row in rates[1:]] for name in sides}


def count_words(examples: Sequence[Example]) -> int:
    return sum(len(e.words) for e in examples)


def measure_plain_training(plain: PlainModel, train: list[Example], steps: int) -> Rates:
    """Words a second, on random batches."""
    rng = random.Random(0)
    while True:
        batches = [rng.sample(train, 32) for _ in range(steps)]
        yield sum(map(count_words, batches)) / sum(
            time_call(plain.train_step, gold) for gold in batches
        )


def synchronize_device(device: torch.device) -> None:
    """Reading a tensor waits for all queued work on a GPU."""
    torch.ones(1, device=device).item()


class TimedLoader(TrainingDataLoader):
    """Gives train.py's loop a few batches, and times them after a warm-up.

    The warm-up creates the optimizer's state and, on a GPU, loads each shape's kernels.
    """

    def __init__(self, model: Model, batches: list[list[Example]]) -> None:
        super().__init__(batches[0], model)
        self.batches = batches
        self.warm_up = batches[:1] if model.device.type == "cpu" else batches
        self.epoch_count = 1
        self.steps_per_epoch = self.total_steps = len(self.warm_up) + len(batches)

    def build_batches(self, epoch: int) -> Any:
        yield from self.warm_up
        synchronize_device(self.model.device)
        started = time.perf_counter()
        yield from self.batches
        synchronize_device(self.model.device)
        self.seconds = time.perf_counter() - started


def measure_our_training(model: Model, train: list[Example], steps: int) -> Rates:
    """Words a second, on a run's batches. Augmenting, batching and tokenizing are counted."""
    rng = random.Random(0)
    started = time.perf_counter()
    run_loader = TrainingDataLoader(train, model)
    plan = [x for epoch in range(run_loader.epoch_count) for x in run_loader.build_batches(epoch)]
    per_word = (time.perf_counter() - started) / sum(map(count_words, plan))
    plan.sort(key=lambda batch: sum(model.tokenizer.count_tokens(e.words) for e in batch))

    while True:
        # One batch from each band of lengths, so that a short round represents the epoch.
        chosen = [plan[int((band + rng.random()) * len(plan) / steps)] for band in range(steps)]
        loader = TimedLoader(model, chosen)
        run_epochs(model, loader, lambda _: dict.fromkeys(tables.SCORES, 0.0))
        words = sum(map(count_words, chosen))
        yield words / (loader.seconds + per_word * words)


def measure_inference(predict: Callable[[list[str]], object], texts: list[str]) -> Rates:
    """Utterances a second. The warm-up round is short."""
    yield time_call(predict, texts[:32])
    while True:
        yield len(texts) / time_call(predict, texts)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time TFMN beside a plain loop.")
    parser.add_argument("--rounds", type=int, default=3, choices=range(2, 11), metavar="N")
    parser.add_argument("--device", help="default: cuda if there is one, else cpu")
    parser.add_argument("--record", action="store_true", help="save it, for this kind of device")
    args = parser.parse_args()
    commit, device = record.get_clean_commit() if args.record else "", resolve_device(args.device)
    data: dict[str, Any] = load("MixATIS")
    config = configure("tfmn", "MixATIS")
    train = data["train"]
    steps = 4 if device.type == "cpu" else 40  # in a round

    torch.manual_seed(0)
    tfmn = TFMN(config, Labels.of(train), Encoder.pretrained(config)).to(device)
    plain = PlainModel(config.encoder, tfmn.labels, tfmn.encoder.frozen_count).to(device)
    sides = dict(
        plain=measure_plain_training(plain, train, steps),
        augmented=measure_our_training(tfmn, train, steps),
    )
    rates_by_task = {"tfmn_training": run_interleaved(args.rounds, **sides)}
    with tempfile.TemporaryDirectory() as directory:
        run = Run(Path(directory))
        header, _ = preparation.prepare_new_run(config, data, warn=False)
        serialization.write_initial_files(run, tfmn, header)
        serialization.save_model(run, tfmn)
        texts, predictor = (
            [" ".join(e.words) for e in data["test"]],
            Predictor(directory, str(device)),
        )
        sides = dict(
            plain=measure_inference(plain.predict_frames, texts),
            ours=measure_inference(predictor, texts),
        )
        rates_by_task["tfmn_inference"] = run_interleaved(args.rounds, **sides)

    if args.record:
        command = ["-m", "experiments.benchmark", *sys.argv[1:]]
        record.write_record(
            f"benchmark_{device.type}_{'bf16' if supports_bf16(device) else 'fp32'}",
            command,
            commit,
            **rates_by_task,
        )
    print(", ".join(f"{key}: {value}" for key, value in record.describe_hardware().items()))
    print(tables.format_markdown(tables.iter_speed([[rates_by_task]])), end="")


if __name__ == "__main__":
    run_command(main)
