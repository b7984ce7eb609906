"""Fingerprint a training step, to detect an edit that has no effect on inference."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from joint_slu.base_model import Model
from joint_slu.runs import output_fingerprint
from joint_slu.runs.output_fingerprint import PROBE_TREES, Fingerprint, enter_deterministic_mode
from joint_slu.train import create_optimizer, get_lr_multiplier


def compute_step_fingerprint(model: Model) -> Fingerprint:
    """Record the optimizer's settings and, on the probe examples, the dropout and gradients."""
    groups = create_optimizer(model).param_groups
    fingerprint: Fingerprint = {
        "rates": [group["lr"] for group in groups for _ in group["params"]],
        "decays": [group["weight_decay"] for group in groups for _ in group["params"]],
        "schedule": [get_lr_multiplier(model.config, step, 100) for step in range(0, 100, 7)],
    }
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with enter_deterministic_mode(model), torch.enable_grad(), FixedDropout() as dropout:
        batch = model.prepare(list(PROBE_TREES))
        model.train()
        model.encoder.eval()  # its own dropout is a setting, and its calls are transformers'
        try:
            vars(model)["detach_terms"] = dict  # keeps each term's autograd graph
            loss = model.loss(batch, output_fingerprint.build_probe_targets(model))
            # Each term too: a `detach` may affect one term, which is a small part of the sum.
            for name, term in {"": loss, **model.terms}.items():
                fingerprint[f"gradient {name}"] = compute_gradient_norms(term, model)
            fingerprint["dropout"] = dropout.rates
        except Exception:  # a custom loss may accept only its own examples, as in distillation
            pass

    # Restore the state, because a resumed run trains this same instance.
    model.eval().zero_grad()
    vars(model).pop("detach_terms", None)
    model.terms = {}
    for name, buffer in model.named_buffers():
        buffer.data.copy_(buffers[name])
    return fingerprint


def compute_gradient_norms(term: Tensor, model: Model) -> list[float]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not term.requires_grad:
        return [0.0] * len(weights)
    gradients = torch.autograd.grad(term, weights, retain_graph=True, materialize_grads=True)
    return [gradient.norm().item() for gradient in gradients]


class FixedDropout(TorchFunctionMode):
    """Dropout with the same mask on every machine, which torch does not guarantee."""

    def __init__(self) -> None:
        self.rates: list[float] = []  # of each call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not F.dropout or not kwargs["training"] or not kwargs["p"]:
            return func(*args, **kwargs)
        [x] = args
        self.rates.append(kwargs["p"])
        keep_mask = np.random.RandomState(0).uniform(size=x.shape) >= kwargs["p"]
        return x * x.new_tensor(keep_mask)
