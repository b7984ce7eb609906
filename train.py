"""Train a joint intent and slot model, and score it.

    python train.py --model tfmn --data MixATIS

Or, in a program of your own:

    data = slu.load("MixATIS")
    model = train(TFMN, configure("tfmn", "MixATIS"), data)
    print(score(model, data["test"]))

Every model has the same methods, so the loop never asks which one it trains.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from joint_slu import slu
from joint_slu.augmentation import build_multi_intent_dev_split
from joint_slu.base_model import Model
from joint_slu.config import Config
from joint_slu.data_loader import TrainingDataLoader
from joint_slu.devices import create_autocast_context, resolve_device, uses_bf16
from joint_slu.encoder import load_encoder
from joint_slu.graph2seq import Graph2Seq
from joint_slu.logging_utils import EpochLogger, History, logger
from joint_slu.slu import Example, Labels, Splits
from joint_slu.tfmn import TFMN, Baseline

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

MODEL_CLASSES: dict[str, type[Model]] = {"tfmn": TFMN, "graph2seq": Graph2Seq, "bert": Baseline}


class Checkpointer(Protocol):
    """Saves after each epoch, so that a stopped run can resume."""

    saved_model: Model | None  # the model of a run that is being resumed

    def resume(self, model: Model, optimizer: Optimizer) -> History: ...
    def save(self, history: History, epoch_log: EpochLogger) -> None: ...


def train(
    model_class: type[Model],
    config: Config,
    data: Splits,
    device: str | None = None,
    checkpoints: Checkpointer | None = None,
) -> Model:
    """Train a model on data["train"]. Each epoch is scored on data["dev"], if there is one."""
    examples = data["train"]
    if config.shots and not checkpoints:  # the data of a run directory is already sampled
        examples = slu.few_shots(examples, config.shots, config.seed)
    values = data.get("values", [])  # more slot values for `swap`, as from a user's lookup table

    if checkpoints and checkpoints.saved_model:
        model = checkpoints.saved_model
    else:
        encoder = load_encoder(config)
        torch.manual_seed(config.seed)  # for the heads' initial weights
        model = model_class(config, Labels.of(examples + values), encoder)
    model.to(resolve_device(device))

    dev = data.get("dev", [])
    if config.mix:
        dev = build_multi_intent_dev_split(dev, model.tokenizer)
    loader = TrainingDataLoader(examples, model, values)
    run_epochs(model, loader, lambda model: score(model, dev), checkpoints)
    return model


def train_step(model: Model, optimizer: Optimizer, inputs: Any, targets: Any) -> tuple[Tensor, ...]:
    """Update the weights on one batch. Return the loss, and the gradient's norm before clipping."""
    with create_autocast_context(model):  # bf16, where the device is faster in it
        loss = model.loss(inputs, targets)
    loss.backward()
    gradient_norm = clip_grad_norm_(model.parameters(), model.config.clip or math.inf)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach(), gradient_norm


def run_epochs(
    model: Model,
    loader: TrainingDataLoader,
    score_dev: Callable[[Model], dict[str, Any]],
    checkpoints: Checkpointer | None = None,
) -> None:
    """The training loop. The model ends with the weights of the epoch that is selected."""
    config = model.config
    optimizer = create_optimizer(model)
    best_weights = copy_trainable_state(model)
    history = checkpoints.resume(model, optimizer) if checkpoints else []  # one entry an epoch
    first_step = len(history) * loader.steps_per_epoch
    scheduler = LambdaLR(
        optimizer, lambda step: get_lr_multiplier(config, first_step + step, loader.total_steps)
    )
    logger.info(f"device: {model.device}, in {'bf16' if uses_bf16(model) else 'fp32'}")
    logger.info(f"steps: {loader.total_steps:,}, with {loader.steps_per_epoch:,} in an epoch")

    for epoch in range(len(history), loader.epoch_count):
        with EpochLogger(epoch, loader.steps_per_epoch, loader.total_steps) as epoch_log:
            batches = loader.build_batches(epoch)
            model.train()
            for examples in batches:
                inputs = model.prepare([example.words for example in examples])
                targets = model.prepare_targets(examples)
                loss, gradient_norm = train_step(model, optimizer, inputs, targets)
                scheduler.step()
                epoch_log.record_step(loss, gradient_norm, model.terms)

        model.eval()
        history.append(epoch_log.build_history_entry(score_dev(model)))
        if select_best_epoch(history, config) is history[-1]:
            best_weights = copy_trainable_state(model)
        if checkpoints:
            checkpoints.save(history, epoch_log)
        epoch_log.log_epoch(history[-1])

    model.precompute([])  # frees the cached inputs
    model.load_state_dict(best_weights, strict=False)


def score(model: Model, gold: Sequence[Example]) -> dict[str, Any]:
    """Score the model's predictions against the gold labels. With no examples, return {}."""
    if not gold:
        return {}
    predictions = model.answer([e.words for e in gold])
    predicted = [p.to_example(e) for e, p in zip(gold, predictions, strict=True)]
    return slu.score(gold, predicted)


def create_optimizer(model: Model) -> Optimizer:
    """AdamW. Weights that have the same learning rate and weight decay form a group."""
    config = model.config
    weights_by_group: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            decay = config.weight_decay if weight.dim() > 1 else 0.0  # not biases or norms
            weights_by_group.setdefault((model.get_learning_rate(name), decay), []).append(weight)
    groups = [
        {"params": weights, "lr": lr, "weight_decay": decay}
        for (lr, decay), weights in weights_by_group.items()
    ]
    return torch.optim.AdamW(groups, betas=(0.9, config.beta2), eps=config.eps, fused=True)


def get_lr_multiplier(config: Config, step: int, total_steps: int) -> float:
    """The schedule: a linear warm-up, and then a constant rate or a linear decay.

    >>> config = Config(warmup=0.34, decay=True)
    >>> [get_lr_multiplier(config, step, 6) for step in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """
    warmup = int(config.warmup * total_steps)
    if step < warmup:
        return (step + 1) / warmup
    if config.decay:
        return (total_steps - step) / max(total_steps - warmup, 1)
    return 1.0


def select_best_epoch(history: History, config: Config) -> dict[str, Any]:
    """The epoch to keep: the last, or the one with the best dev score (the later of a tie)."""
    if not config.select_on_dev or not history[-1]["dev"]:
        return history[-1]
    if config.slot_weight == 0:  # only intents are trained
        keys = ["intent_acc"]
    elif config.intent_weight == 0:  # only slots are trained
        keys = ["slot_f1"]
    else:
        keys = ["overall_acc", "slot_f1"]
    return max(reversed(history), key=lambda entry: [entry["dev"][key] for key in keys])


def copy_trainable_state(model: Model) -> dict[str, Tensor]:
    """Copy every weight and buffer, except the frozen weights."""
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    return {name: x.clone() for name, x in model.state_dict().items() if name not in frozen}


def main() -> None:
    """The program at the top of this file, with command-line flags."""
    from joint_slu.cli import benchmark_run as command

    with command.exit_on_error():  # an invalid flag or file gets one line, and no traceback
        args, config = command.parse_args()  # the recipe, with whatever the flags override
        if command.requires_tools(args, config):  # other data or models, --seeds, --folds, --check
            command.run_tools(args, config)
            return
        data = slu.load(config.data)
        with command.open_run(args, config, data) as run:
            model_class = MODEL_CLASSES[config.model]
            model = train(model_class, run.config, run.data, run.device, run.checkpoints)
            run.finish(model, score(model, run.data["test"]))  # reports the scores


if __name__ == "__main__":
    main()
