"""Does TFMN tag better if its slot head also sees the preceding words? Copy this to try your own.

python -m experiments.idea [train|evaluate|predict|export ...]
"""

import sys
from typing import Any

from torch import Tensor, nn

from joint_slu import fit
from joint_slu.study import compare, own
from joint_slu.tfmn import TFMN


class Before(nn.Conv1d):
    def forward(self, h: Tensor) -> Tensor:  # (B, N, D). Padding comes last, so it affects no word
        return h + super().forward(h.mT).mT[:, : h.shape[1]]


@own.model("lookback", reach=2)  # its name for --model, and a new setting
class LookBack(TFMN):
    def __init__(self, config: Any, *rest: Any) -> None:
        super().__init__(config, *rest)
        before = Before(config.width, config.width, config.reach + 1, padding=config.reach)
        self.slot_layers = nn.Sequential(self.slot_layers, before)  # type: ignore[assignment]


def run_comparison() -> dict[str, Any]:
    """Three seeds of each model on a two-layer BERT, compared on dev."""
    quick: dict[str, Any] = dict(recipe="small", encoder_lr=1e-3, width=64, seeds=3, resume=True)
    quick["encoder"] = "google/bert_uncased_L-2_H-128_A-2"
    for name in ("tfmn", "lookback"):
        fit("ATIS", model=name, out=f"out/idea/{name}", **quick)
    return compare.compare("out/idea/tfmn", "out/idea/lookback", split="dev")


if __name__ == "__main__":
    if sys.argv[1:]:
        own.main()
    else:
        print(compare.format_comparison(run_comparison()))
