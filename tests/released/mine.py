"""A user's custom model, with which each format-N/own run was trained."""

from joint_slu.study import own
from joint_slu.tfmn import TFMN


@own.model("mine", size_weight=0.5)
class Mine(TFMN):
    def loss(self, batch, gold):
        return super().loss(batch, gold) + self.weighted(size=self.w_i.weight.square().mean())
