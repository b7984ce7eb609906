"""An ensemble of one model's seeds: average their logits, and then decode as usual."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from joint_slu.base_model import Model
from joint_slu.decoding import Scores
from joint_slu.slu import Words


class Ensemble(Model):
    def __init__(self, members: Sequence[Model]) -> None:
        first = members[0]
        super().__init__(first.config, first.labels, first.encoder)
        self.members: Any = nn.ModuleList(members)
        self.threshold = first.threshold
        self.to(first.device)

    def prepare(self, utterances: Sequence[Words]) -> list[Any]:
        return [member.prepare(utterances) for member in self.members]

    def choose(self, inputs: list[Any]) -> Scores:
        """Call the first member's `choose`, with its logits replaced by the mean of all."""
        first, *others = self.members
        first_inputs, *other_inputs = inputs
        outputs = [member(batch) for member, batch in zip(others, other_inputs, strict=True)]

        def average_outputs(module: Model, inputs: Any, output: Sequence[Tensor]) -> list[Tensor]:
            return [average_tensors(tensors) for tensors in zip(output, *outputs, strict=True)]

        first.threshold = self.threshold
        with first.register_forward_hook(average_outputs):
            return first.choose(first_inputs)

    def get_transition_scores(self) -> Tensor:
        return average_tensors([member.get_transition_scores() for member in self.members])

    def loss_of(self, logits: Any, targets: Any) -> NoReturn:
        raise TypeError("an ensemble is only for inference; train its members")


def average_tensors(tensors: Sequence[Tensor]) -> Tensor:
    if tensors[0].dtype == torch.bool:  # the mask, which is the same for every member
        return tensors[0]
    return torch.stack(list(tensors)).mean(0)
