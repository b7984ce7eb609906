"""Each model's intermediate values, for --explain. `votes` is always (B, N, I)."""

from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from joint_slu.graph2seq import Graph2Seq
from joint_slu.spotter import Spotter
from joint_slu.tfmn import TFMN, Baseline


@singledispatch
def compute_activations(model: Any, inputs: Any) -> dict[str, Tensor]:
    return {}


@compute_activations.register
def compute_tfmn_activations(model: TFMN, inputs: Any) -> dict[str, Tensor]:
    l_intent, _, l_count, _ = model(inputs)
    return {"votes": l_intent.sigmoid(), "count": l_count.softmax(-1)}


@compute_activations.register
def compute_baseline_activations(model: Baseline, inputs: Any) -> dict[str, Tensor]:
    """The baseline classifies only [CLS]. For votes, apply its head to each word's hidden state."""
    return {"votes": model.intent(model.encode(inputs).words[0]).sigmoid()}


@compute_activations.register
def compute_graph2seq_activations(model: Graph2Seq, inputs: Any) -> dict[str, Tensor]:
    """A word's vote is what eq. 10 would predict if the decoder stopped at that word."""
    states: list[Tensor] = []
    with model.decoder.lstm.register_forward_hook(lambda _, __, output: states.append(output[0])):
        activations = {"steps": model(inputs).slot.softmax(-1)}
    if model.config.decoder == "joint":
        p = model.decoder.W_intent(torch.stack(states[:-1], 1)).softmax(-1)  # (B, N, C)
        activations["votes"] = p @ model.multi_hot(list(model.classes))
    return activations


@compute_activations.register
def compute_spotter_activations(model: Spotter, inputs: Any) -> dict[str, Tensor]:
    output = model(inputs)
    nearness = model.nearness(output.sentence) ** (1 - model.shared)
    return {"votes": model.odds(output.word_intent).sigmoid(), "nearness": nearness}
