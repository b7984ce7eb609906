"""The training step against a reference step, and the loop's choice of epoch and examples."""

from functools import partial

import pytest
import torch
from basics import prepare_batch
from grading import check_device, check_values, describe_largest_difference

from joint_slu.config import configure
from joint_slu.slu import few_shots
from joint_slu.train import create_optimizer, select_best_epoch, train, train_step


def describe_step_differences(actual, expected, output_names):
    """Print the largest difference among the losses, among the norms, and among all the weights."""
    lines = []
    for group in (slice(0, 1), slice(1, 2), slice(2, None)):
        lines += describe_largest_difference(actual[group], expected[group], output_names[group])
    return lines


def test_the_training_step_clips_and_follows_each_batchs_own_gradient(build_model, sample):
    # With so large an eps, Adam's step depends on the size of the gradient.
    settings = dict(lr=0.1, eps=1.0, weight_decay=0.0)  # so only a gradient updates a weight
    batches = [sample["train"][start : start + 4] for start in (0, 4, 8)]

    def run_steps(step, clip):
        model = build_model("bert", clip=clip, **settings).train()
        optimizer = create_optimizer(model)
        results = [step(model, optimizer, *prepare_batch(model, batch)) for batch in batches]
        losses, norms = (torch.stack(column).detach() for column in zip(*results, strict=True))
        return losses, norms, *(weight.detach() for weight in model.parameters())

    def run_reference_step(model, optimizer, inputs, targets):
        optimizer.zero_grad()
        loss = model.loss(inputs, targets)
        loss.backward()
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        norm = sum(gradient.square().sum() for gradient in gradients).sqrt()
        if 0 < model.config.clip < norm:
            for gradient in gradients:
                gradient *= model.config.clip / norm
        optimizer.step()
        return loss, norm

    cases = [{"clip": 0.37}, {"clip": 0.0}, {"clip": 900.0}]  # no norm reaches 900
    outputs = ["losses", "gradient_norms", *dict(build_model("bert").named_parameters())]
    actual, expected = (partial(run_steps, step) for step in (train_step, run_reference_step))
    check_values("train_step", actual, expected, cases, outputs, describe_step_differences)

    model = build_model("bert", clip=0.37).train()
    inputs, targets = prepare_batch(model, batches[0])
    case = dict(model=model, optimizer=create_optimizer(model), inputs=inputs, targets=targets)
    check_device("train_step", train_step, case, [], model)  # the loop accepts a loss on the CPU


@pytest.mark.parametrize("model", ["tfmn", "bert", "graph2seq"])
@pytest.mark.parametrize(
    "recipe, expected_epoch", [("fast", 2), ("small", 2), ("best", 2), ("paper", 1)]
)
def test_select_best_epoch_uses_dev_only_in_the_paper_recipe(model, recipe, expected_epoch):
    history = [
        {"epoch": 1, "dev": {"overall_acc": 90, "slot_f1": 95}},
        {"epoch": 2, "dev": {"overall_acc": 80, "slot_f1": 96}},
    ]
    assert select_best_epoch(history, configure(model, "ATIS", recipe))["epoch"] == expected_epoch


def test_train_keeps_the_last_epoch_without_a_dev_split(make_config, sample, model_classes):
    data = {"train": sample["train"][:8]}
    selected, last = (
        train(model_classes["bert"], make_config("bert", select_on_dev=select), data, "cpu")
        for select in (True, False)
    )
    torch.testing.assert_close(selected.state_dict(), last.state_dict())


def test_train_samples_shots(make_config, sample, model_classes, capsys):
    config = make_config("bert", shots=1, batch_size=1, epochs=1)
    train(model_classes["bert"], config, {"train": sample["train"]}, "cpu")
    assert f"steps: {len(few_shots(sample['train'], 1, config.seed))}," in capsys.readouterr().err
