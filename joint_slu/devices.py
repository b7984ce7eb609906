"""Choosing a device and a precision, and moving tensors to the device."""

from typing import Any

import torch
from torch import Tensor

from joint_slu.errors import InputError, summarize_exception
from joint_slu.logging_utils import logger


def resolve_device(name: str | None = None) -> torch.device:
    """The named device or, by default, CUDA if there is one."""
    # A GPU whose driver is too old for this torch is counted, though it is not available.
    has_gpu = torch.cuda.is_available() or torch.cuda.device_count() > 0
    requested = name or ("cuda" if has_gpu else "cpu")
    try:
        device = torch.device(requested)
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = f"cannot use the device '{requested}' ({summarize_exception(error).split('. ')[0]})"
        advice = 'see "On a GPU" in the README'
        if name:
            raise InputError(f"{cause}; try --device cpu, or {advice}") from None
        logger.warning(f"{cause}, so this runs on the CPU; {advice}")
        return torch.device("cpu")
    return device


def move_to_device(data: Any, device: torch.device) -> Tensor:
    """Copy an array or a tensor. Pinned memory avoids synchronizing with a GPU."""
    tensor = torch.as_tensor(data)
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def move_batch[Batch: Any](batch: Batch, device: torch.device) -> Batch:
    return batch._make(move_to_device(field, device) for field in batch)


def supports_bf16(device: torch.device) -> bool:
    """Products in bf16 are several times faster with hardware support, and far slower without."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def uses_bf16(model: Any) -> bool:
    return model.config.bf16 and supports_bf16(model.device)


def create_autocast_context(model: Any) -> torch.autocast:
    """Mixed precision for training: matrix products in bf16, if `uses_bf16`."""
    return torch.autocast(model.device.type, torch.bfloat16, enabled=uses_bf16(model))
