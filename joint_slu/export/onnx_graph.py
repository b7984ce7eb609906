"""A model's `choose` as an ONNX graph, with its encoder fused and, by default, in int8."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, cast

import onnx
import torch
import torch.nn.functional as F
from onnxscript import opset18
from torch import Tensor, nn

from joint_slu import slu
from joint_slu.base_model import Model
from joint_slu.inference.onnx_model import ONNX_INPUTS, ONNX_OUTPUTS
from joint_slu.runs.extras import import_extra
from joint_slu.tokenization import TokenBatch, batch_indices_by_length

ALPHA = 0.75  # SmoothQuant's migration strength: the share of the range moved into the weights
INT8_OPS = ["MatMul", "Attention"]


class FusedAttention(nn.Module):
    """BERT's self-attention as ONNX Runtime's one operator, which its optimizer fails to find."""

    lengths: Tensor

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.heads = attention.num_attention_heads
        qkv = (attention.query, attention.key, attention.value)
        self.weight = nn.Parameter(torch.cat([linear.weight for linear in qkv]).T.contiguous())
        self.bias = nn.Parameter(torch.cat([linear.bias for linear in qkv]))

    def forward(self, h: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
        inputs, settings = (h, self.weight, self.bias, self.lengths), {"num_heads": self.heads}
        return torch.onnx.ops.symbolic(
            "com.microsoft::Attention", inputs, settings, dtype=h.dtype, shape=h.shape, version=1
        ), None


class ExportWrapper(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, word_starts: Tensor, threshold: Tensor
    ) -> dict[str, Tensor]:
        for module in self.modules():
            if isinstance(module, FusedAttention):
                module.lengths = attention_mask.sum(1).int()
        if self.model.threshold is not None:
            self.model.threshold = threshold
        scores = self.model.choose(TokenBatch(input_ids, attention_mask, word_starts))
        outputs = {name: getattr(scores, field) for field, name in ONNX_OUTPUTS.items()}
        outputs["crf"] = self.model.get_transition_scores() if self.model.config.crf else None
        return {name: tensor for name, tensor in outputs.items() if tensor is not None}


def sort_stably(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """Sort along the last axis. ONNX's TopK keeps equal values in their original order."""
    return opset18.TopK(x, opset18.Shape(x, start=-1), axis=-1, largest=int(descending))


@contextmanager
def suppress_output() -> Iterator[None]:
    logging.disable(logging.CRITICAL)
    try:
        sink = io.StringIO()
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(logging.NOTSET)


@suppress_output()
def write_graph(model: Model, path: Path, int8: bool) -> None:
    """Export `model`. This modifies it in place, so it cannot be used afterwards."""
    optimizer = import_extra("onnxruntime.transformers.optimizer", "exporting", "export")
    quantization = import_extra("onnxruntime.quantization", "exporting", "export")
    wrapper, encoder = ExportWrapper(model).eval(), model.encoder
    inputs = (*model.prepare([("a", "b", "c"), ("d",)]), torch.tensor(0.5))
    output_names = list(wrapper(*inputs))
    ranges = measure_input_ranges(model) if int8 else {}
    if encoder.has_bert_attention:
        for layer in encoder.layers:
            attention: Any = layer.get_submodule("attention.self")
            fused = layer.get_submodule("attention").self = FusedAttention(attention)
            if int8:
                apply_smoothquant(fused, fused.weight.data, ranges[attention.query])
    for linear, input_range in ranges.items():
        apply_smoothquant(linear, cast(Tensor, linear.weight).data.T, input_range)
    if int8:
        encoder.bert.set_input_embeddings(QuantizedEmbedding(encoder.bert.get_input_embeddings()))
    dynamic_axes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        wrapper.requires_grad_(False),
        inputs,
        input_names=[*ONNX_INPUTS.values(), "threshold"],
        output_names=output_names,
        dynamic_shapes=[dynamic_axes, dynamic_axes, dynamic_axes, {}],
        custom_translation_table={torch.ops.aten.sort.stable: sort_stably},
        opset_version=18,
        dynamo=True,
    )
    assert program
    graph = program.model_proto
    # The last layers are small and decide near ties, so they stay in fp32.
    large_weights = {w.name for w in graph.graph.initializer if math.prod(w.dims) > 80_000}
    fp32_nodes = [
        node.name
        for node in graph.graph.node
        if not any("encoder.bert" in prop.value for prop in node.metadata_props)
        and not large_weights.intersection(node.input)
    ]
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with local paths
    fusions = optimizer.FusionOptions("bert")
    fusions.enable_embed_layer_norm = False  # it assumes BERT's own numbering of positions
    # The SkipLayerNorm fusion reads each LayerNorm's bias, and ModernBERT's have none.
    norms = [module for module in model.modules() if isinstance(module, nn.LayerNorm)]
    fusions.enable_skip_layer_norm = all(norm.bias is not None for norm in norms)
    graph = optimizer.optimize_model(graph, opt_level=0, optimization_options=fusions).model
    if all(opset.domain != "com.microsoft" for opset in graph.opset_import):  # the fusions' domain
        graph.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    if not any(x.name == "threshold" for x in graph.graph.input):  # unused by top-k, so pruned
        graph.graph.input.append(onnx.helper.make_tensor_value_info("threshold", 1, []))
    if int8:
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        del graph.graph.value_info[:]
        quantization.quantize_dynamic(
            graph, path, INT8_OPS, True, nodes_to_exclude=fp32_nodes, extra_options=options
        )
    else:
        onnx.save(graph, path)


class QuantizedEmbedding(nn.Module):
    """Word embeddings in int8, with a scale per row. A single scale is far less accurate."""

    def __init__(self, embedding: Any) -> None:
        super().__init__()
        weight = embedding.weight.detach()
        self.scale = nn.Buffer(weight.abs().amax(1, keepdim=True).clamp(min=1e-9) / 127)
        self.rows = nn.Buffer((weight / self.scale).round().to(torch.int8))

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.rows).float() * F.embedding(ids, self.scale)


@torch.no_grad()
def measure_input_ranges(model: Model) -> dict[nn.Module, Tensor]:
    """Return each linear layer's largest absolute input per dimension, on the sample dev split."""
    ranges: dict[nn.Module, Tensor] = {}

    def record_range(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        batch_max = inputs[0].flatten(0, -2).abs().amax(0)
        ranges[layer] = batch_max.maximum(ranges.get(layer, batch_max))

    with ExitStack() as hooks:
        for layer in (m for m in model.encoder.layers.modules() if isinstance(m, nn.Linear)):
            hooks.enter_context(layer.register_forward_pre_hook(record_range))
        utterances = [example.words for example in slu.load("sample")["dev"]]
        for indices in batch_indices_by_length(list(map(model.tokenizer.count_tokens, utterances))):
            model.encoder.compute_hidden_states(model.prepare([utterances[i] for i in indices]))
    return ranges


def apply_smoothquant(layer: nn.Module, weight: Tensor, x_max: Tensor) -> None:
    """int8 has one scale for all of a layer's input, and a few outlier dimensions dominate it.

    So divide each input dimension by a factor, and multiply its row of `weight` (in, out) by the
    same. The product is unchanged (SmoothQuant; Xiao et al., 2023).
    """
    factor = x_max.clamp(min=1.0) ** ALPHA / weight.abs().amax(1).clamp(min=1e-3) ** (1 - ALPHA)
    weight *= factor[:, None]
    layer.register_buffer("shrink", 1 / factor)
    layer.register_forward_pre_hook(lambda layer, x: (x[0] * layer.shrink, *x[1:]))
