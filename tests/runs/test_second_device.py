"""Every model on a simulated device. As on a GPU, its tensors cannot mix with CPU tensors."""

import pytest
import torch
from helpers import read_json, train_run
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from joint_slu.inference.predictor import Predictor
from joint_slu.runs.serialization import BUILT_IN_MODELS
from joint_slu.tfmn import TFMN

SECOND_DEVICE = torch.device("cpu", 1)
CROSS_DEVICE_FUNCTIONS = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_marked", False)


def get_target_device(name, args, kwargs):
    """Return the device that a call requests, or None."""
    if name == "cpu":
        return torch.device("cpu")
    candidates = [kwargs.get("device"), *(args[1:] if name == "to" else [])]
    return next((torch.device(x) for x in candidates if isinstance(x, str | torch.device)), None)


class SecondDevice(TorchFunctionMode):
    """All tensors are really on the CPU. Those of the second device have their storage marked."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_device, target = any(map(is_on_device, tensors)), get_target_device(name, args, kwargs)
        if on_device and function == torch.Tensor.device.__get__:
            return SECOND_DEVICE
        if on_device and name == "numpy" and not kwargs.get("force"):
            raise RuntimeError("numpy() of a tensor on the device")
        if on_device and target is None and name not in CROSS_DEVICE_FUNCTIONS:
            # An index may be on the CPU, and so may a scalar that is not stacked.
            indexed = name in ("__getitem__", "__setitem__")
            operands = [x for x in args[::2] if isinstance(x, torch.Tensor)] if indexed else tensors
            if any((x.dim() or name == "stack") and not is_on_device(x) for x in operands):
                raise RuntimeError(f"{name}: expected all tensors on one device")

        result = function(*args, **kwargs)
        if target is not None and isinstance(result, torch.Tensor):
            if on_device != (target == SECOND_DEVICE):
                result = result.clone()
            on_device = target == SECOND_DEVICE
        if on_device and name != "copy_":
            for tensor in (x for x in tree_leaves(result) if isinstance(x, torch.Tensor)):
                tensor.untyped_storage().is_marked = True
        return result


def test_simulated_device_rejects_cpu_tensor():
    with SecondDevice(), pytest.raises(RuntimeError, match="on one device"):
        torch.ones(2, device=SECOND_DEVICE).exp() + torch.ones(2)


@pytest.mark.parametrize(
    "name, frozen", [*((name, 0.5) for name in BUILT_IN_MODELS), ("graph2seq", 1.0)]
)
def test_model_trains_reloads_and_predicts_on_second_device(
    make_config, small_splits, tmp_path, name, frozen
):
    config = make_config(name, frozen=frozen, crf=True, graph="window")
    with SecondDevice():
        train_run(config, small_splits, tmp_path, device=str(SECOND_DEVICE))
        predictor = Predictor(tmp_path, str(SECOND_DEVICE))
        assert all(map(is_on_device, predictor.model.state_dict().values()))
        frame = predictor.explain("play jazz and call a taxi")["frame"]
    assert frame == Predictor(tmp_path, "cpu")("play jazz and call a taxi")


def test_constant_loss_term_may_be_on_cpu(make_config, small_splits, tmp_path, monkeypatch):
    def compute_loss_with_constant(self, batch, gold):
        size = self.w_i.weight.square().mean()
        return loss(self, batch, gold) + self.weighted(unused=torch.tensor(0.0), size=size)

    loss = TFMN.loss
    monkeypatch.setattr(TFMN, "loss", compute_loss_with_constant)
    with SecondDevice():
        train_run(make_config(), small_splits, tmp_path, device=str(SECOND_DEVICE))
    assert read_json(tmp_path / "history.json")[-1]["losses"]["unused"] == 0
