"""Identify a run's model by the name of its class, and by its outputs.

Editing an equation changes no weight's name or shape, so old weights would load and score wrongly.
So a run stores its model's outputs on a few synthetic examples, and loading recomputes them.
Released runs hold these values, so the probe inputs and the keys must not change.
"""

import hashlib
import json
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from joint_slu.base_model import INFERENCE_LOCK, Model
from joint_slu.decoding import Prediction
from joint_slu.graph2seq import Graph2Seq
from joint_slu.slu import Example, Words
from joint_slu.syntax import Parser

# Each has a dependency tree of its own, so that another version of the parser changes nothing.
PROBE_TREES: dict[Words, list[int]] = {
    ("show", "me", "the", "late", "trains", "to", "oslo"): [0, 0, 4, 4, 0, 4, 5],
    ("order", "some", "green", "tea"): [0, 3, 3, 0],
    ("what", "is", "my", "balance", "today"): [1, 1, 3, 1, 1],
}
DRAW_COUNT = 8  # of random logits
TOLERANCE = 2e-3  # far above the difference that another CPU's rounding makes
GRADIENT_TOLERANCE = 0.02  # that rounding may flip a ReLU, and so change a gradient slightly
NEGLIGIBLE = 1e-4  # a gradient this much smaller than the largest may be only rounding error
# Each of these has words of several subwords.
RARE_WORDS: list[Words] = [
    ("fly", "zyxxuq", "to", "llanfairpwll", "20470913"),
    ("qwzk", "xylophonist"),
]
Fingerprint = dict[str, list[float]]


def get_class_name(model_class: type) -> str:
    """Return "module.Class". For a script, the module is its file name."""
    module = model_class.__module__
    if module == "__main__":
        module = Path(getattr(sys.modules[module], "__file__", module)).stem
    return f"{module}.{model_class.__name__}"


def compute_outputs(model: Model) -> Fingerprint:
    """Record the logits that `forward` returns, and the scores of the resulting predictions."""
    with enter_deterministic_mode(model), torch.no_grad():
        predictions, outputs = decode_with_outputs(model, model.prepare(list(PROBE_TREES)))
    fingerprint = flatten_logits(outputs[-1] if outputs else [])
    # Labels are left out, because rounding may swap two that tie. Their scores stay the same.
    fingerprint["ranking"] = [score for p in predictions for score in p.ranking.values()]
    if model.threshold is None:  # a user may override a threshold
        fingerprint["count"] = [len(p.intents) for p in predictions]
    return fingerprint


def compute_loss(model: Model) -> Fingerprint:
    # A loss may compute gradients itself, as an adversarial one does.
    with enter_deterministic_mode(model), torch.enable_grad():
        batch = model.prepare(list(PROBE_TREES))
        try:
            return {"loss": [model.loss(batch, build_probe_targets(model)).item()]}
        except Exception:  # a custom loss may accept only its own examples, as in distillation
            return {}


def hash_labels(model: Model) -> str:
    """Hash the labels in their order, which is that of the weights' rows."""
    labels = model.labels
    label_lists = [labels.intents, labels.tags, labels.combinations, labels.openers]
    return hashlib.sha256(json.dumps(label_lists).encode()).hexdigest()


def compute_decisions(model: Model) -> Fingerprint:
    """Record the logits of rare words, and the labels that are decoded from random logits.

    A trained model may be so confident that a wrong decision rule gives the correct labels.
    """
    with enter_deterministic_mode(model), torch.no_grad():
        batch = model.prepare(RARE_WORDS)
        _, outputs = decode_with_outputs(model, batch)
        fingerprint = flatten_logits(outputs[0] if outputs else [])
        with suppress(Exception):  # a custom model may have other outputs, or none
            fingerprint |= decode_random_logits(model, batch, outputs[0])
    return fingerprint


def decode_with_outputs(model: Model, batch: Any) -> tuple[list[Prediction], list[Any]]:
    """Return the predictions, and the output of each call of `forward` during decoding."""
    outputs: list[Any] = []
    with model.register_forward_hook(lambda _, __, output: outputs.append(output)):
        return model.decode(batch), outputs


def flatten_logits(output: Any) -> Fingerprint:
    return {f"logits {i}": x.flatten().tolist() for i, x in enumerate(output) if is_logits(x)}


def decode_random_logits(model: Model, batch: Any, outputs: Any) -> Fingerprint:
    fingerprint: Fingerprint = {}
    for draw in range(DRAW_COUNT):
        predictions = decode_outputs(model, batch, replace_logits(outputs, draw))
        fingerprint[f"tags {draw}"] = [model.tag_ids[tag] for p in predictions for tag in p.tags]
        if model.threshold is None:  # a user may override a threshold
            intents = [name for p in predictions for name in p.intents]
            fingerprint[f"intents {draw}"] = [model.intent_ids[name] for name in intents]
    return fingerprint


def is_logits(output: Any) -> bool:
    return isinstance(output, Tensor) and output.is_floating_point()


def replace_logits(outputs: Any, seed: int) -> Any:
    """Replace `forward`'s logits with random numbers that are the same on any machine."""
    random_outputs = list(outputs)
    for index, tensor in enumerate(outputs):
        if is_logits(tensor):
            values = np.random.RandomState([seed, index]).normal(0, 2, tensor.shape)
            random_outputs[index] = tensor.new_tensor(values)
    return getattr(outputs, "_make", tuple)(random_outputs)  # a NamedTuple keeps its names


def decode_outputs(model: Model, batch: Any, outputs: Any) -> list[Prediction]:
    model.forward = lambda *_, **__: outputs
    try:
        return model.decode(batch)
    finally:
        del model.forward


def get_tolerances(name: str, stored: list[float]) -> tuple[float, float]:
    """Return the relative and the absolute tolerance for a key of any fingerprint."""
    if name.startswith("gradient"):
        return GRADIENT_TOLERANCE, NEGLIGIBLE * max([1.0, *stored])
    is_setting = name in ("rates", "decays", "schedule", "dropout")
    return (1e-6, 0.0) if is_setting else (TOLERANCE, TOLERANCE)


def compare_fingerprints(stored: Fingerprint, actual: Fingerprint, allow_missing: bool) -> bool:
    """A new key is ignored. A stored key that `actual` lacks fails, unless `allow_missing`."""
    if not allow_missing and stored.keys() - actual.keys():
        return False
    for name in stored.keys() & actual.keys():
        if len(stored[name]) != len(actual[name]):
            return False
        relative, absolute = get_tolerances(name, stored[name])
        if not np.allclose(stored[name], actual[name], relative, absolute, equal_nan=True):
            return False
    return True


def build_probe_targets(model: Model) -> Any:
    """Each example's last word is a slot. Two share their intents, as a contrastive loss needs."""
    labels = model.labels
    slot_tag = labels.tags[1] if len(labels.tags) > 1 else "O"
    first, last = labels.combinations[0], labels.combinations[-1]
    examples = []
    for words, intents in zip(PROBE_TREES, [last, first, last], strict=True):
        tags = ("O",) * (len(words) - 1) + (slot_tag,)
        examples.append(Example(words, tags, frozenset(intents)))
    return model.prepare_targets(examples)


@contextmanager
def enter_deterministic_mode(model: Model) -> Iterator[None]:
    """For a model on the CPU: no dropout, full precision, fixed seeds and fixed trees."""
    model.eval()
    no_autocast = torch.autocast("cpu", enabled=False)
    with INFERENCE_LOCK, no_autocast, torch.random.fork_rng([]), ExitStack() as restore:
        # Disable oneDNN, because the calling program may have allowed it to round to bf16.
        restore.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        # A custom loss may draw random numbers from any of these generators.
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        if isinstance(model, Graph2Seq) and (parser := model.featurize.parser):
            restore.callback(setattr, model.featurize, "parser", parser)
            model.featurize.parser = FixedParser(parser)
        yield


class FixedParser(Parser):
    def __init__(self, parser: Parser) -> None:
        vars(self).update(vars(parser))

    def __call__(self, utterances: Any) -> list[list[int]]:
        """A custom `prepare` may change the words. Those get a chain from the first word."""
        return [PROBE_TREES.get(words, [0, *range(len(words) - 1)]) for words in utterances]
