"""A training step can be captured as a CUDA graph. These properties are checked on a CPU."""

from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from basics import prepare_batch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import train
from joint_slu import InputError, Predictor
from joint_slu.base_model import IGNORE_INDEX
from joint_slu.devices import move_batch
from joint_slu.logging_utils import EpochLogger
from joint_slu.tfmn import TFMN

# Operators that read a value back, have a data-dependent shape, or wrap host data in a tensor.
SYNCHRONIZING_OPERATORS = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"}
SYNCHRONIZING_FUNCTIONS = {"tolist", "numpy", "cpu", "tensor", "new_tensor", "from_numpy"}
# The axes that count words or tokens, for each field in which that is not just axis 1.
LENGTH_AXES = {"T": (2, 3), "A": (1, 2), "intents": (), "class_ids": ()}
VARIANTS = [
    (name, settings | {"crf": crf, "graph": "window"})
    for name, settings in [
        ("tfmn", {}),
        ("bert", {}),
        ("graph2seq", {}),
        ("graph2seq", {"frozen": 0.0}),
    ]
    for crf in (False, True)
]


def pad_batch(batch, length):
    """Pad every axis of words or tokens in a named tuple of tensors to `length`."""
    tensors = []
    for name, tensor in batch._asdict().items():
        padding = []
        for axis in reversed(range(tensor.dim())):
            padding += [0, length - tensor.shape[axis] if axis in LENGTH_AXES.get(name, [1]) else 0]
        tensors.append(F.pad(tensor, padding, value=IGNORE_INDEX if name == "tag_ids" else 0))
    return batch._make(tensors)


class OperatorTrace(TorchDispatchMode):
    """Records each operator, with its tensors' shapes and its scalar arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.synchronizations = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        indices = args[1] if name.startswith(("index_put", "_index_put")) or name == "index" else []
        has_mask_index = any(x is not None and x.dtype == torch.bool for x in indices)
        if name in SYNCHRONIZING_OPERATORS or has_mask_index:
            self.synchronizations.append(name)
        arguments = tree_map(lambda x: x.shape if torch.is_tensor(x) else x, (args, kwargs))
        self.calls.append((operator, arguments))
        return operator(*args, **kwargs or {})


class FunctionTrace(TorchFunctionMode):
    """Records the reads and host copies that do not reach the dispatcher on a CPU."""

    def __init__(self, synchronizations):
        self.synchronizations = synchronizations

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in SYNCHRONIZING_FUNCTIONS:
            self.synchronizations.append(function.__name__)
        return function(*args, **kwargs or {})


def test_traces_detect_each_type_of_synchronization():
    with OperatorTrace() as trace, FunctionTrace(trace.synchronizations):
        x = torch.tensor([1.0])
        x[x > 0].item()
        x.tolist()
    assert set(trace.synchronizations) == {
        "tensor", "lift_fresh", "index", "_local_scalar_dense", "tolist"
    }  # fmt: skip


@pytest.mark.parametrize("name, settings", VARIANTS)
def test_batches_of_one_shape_run_the_same_operators_without_synchronizing(
    build_model, sample, name, settings
):
    model = build_model(name, **settings).train()
    traces = []
    for examples in (sample["train"][:4], sample["train"][4:8]):
        inputs, targets = (pad_batch(batch, 56) for batch in prepare_batch(model, examples))
        with OperatorTrace() as trace, FunctionTrace(trace.synchronizations):
            train.train_step(model, Mock(), inputs, targets)  # the mock leaves out the update
        model.zero_grad()
        assert trace.synchronizations == []
        traces.append(trace.calls)
    assert traces[0] == traces[1] and len(traces[0]) > 100


@pytest.mark.parametrize("name, settings", VARIANTS)
def test_padding_changes_no_loss_or_gradient(build_model, sample, name, settings):
    model = build_model(name, **settings)
    batches = prepare_batch(model, sample["train"][:4])
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    loss, padded_loss = model.loss(*batches), model.loss(*(pad_batch(x, 56) for x in batches))
    torch.testing.assert_close(padded_loss, loss)
    gradients = (torch.autograd.grad(x, weights) for x in (padded_loss, loss))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_logger_reads_only_the_first_step_before_flush_interval_ends(monkeypatch):
    monkeypatch.setattr("joint_slu.logging_utils.FLUSH_INTERVAL", 1000)
    with EpochLogger(0, 6, 6) as logger:
        for step in range(6):
            logger.record_step(torch.tensor(step), torch.tensor(1.0), {})
        assert len(logger.losses) == 1
    assert [row["loss"] for row in logger.losses] == list(range(6))


@pytest.mark.parametrize("encoder", [None, "FacebookAI/roberta-base"])
def test_fused_attention_matches_transformers_hidden_states(
    build_model, other_encoder, monkeypatch, encoder
):
    encoder = build_model(**{"encoder": other_encoder(encoder)} if encoder else {}).encoder
    batch = move_batch(encoder.tokenizer([("play", "some", "jazz"), ("hi",)]), encoder.device)
    expected = encoder.bert(batch.input_ids, attention_mask=batch.attention_mask).last_hidden_state
    assert torch.equal(encoder.compute_hidden_states(batch)[-1], expected)
    monkeypatch.setattr("joint_slu.encoder.FUSED_ATTENTION_DEVICES", ("cpu",))
    torch.testing.assert_close(encoder.compute_hidden_states(batch)[-1], expected)
    assert encoder.bert.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be reported later"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    ],
)
def test_out_of_memory_error_is_one_line(
    run_command, trained_run, tiny_encoder, tmp_path, monkeypatch, error
):
    def raise_error(*_):
        raise error

    predictor = Predictor(trained_run())
    monkeypatch.setattr(TFMN, "forward", raise_error)
    for call in (lambda: predictor("play jazz"), lambda: Predictor(trained_run())):
        with pytest.raises(InputError, match="^out of memory; .*cpu$"):
            call()
    args = ["--model", "tfmn", "--data", "sample", "--encoder", tiny_encoder, "--max-steps", 1]
    result = run_command(train, *args, "--out", tmp_path)
    assert result.err.splitlines()[-1].startswith("error: out of memory; lower batch_size")
