"""The meaning and the valid range of each setting, and how a recipe becomes a `Config`."""

import math
import os
from dataclasses import dataclass, fields
from typing import Any

from joint_slu.errors import InputError
from joint_slu.recipes import MODEL_SPECS, ModelSpec, get_model_spec
from joint_slu.recipes.graph2seq import ATTENTION_HEADS

BERT = "google-bert/bert-base-uncased"
CLAUSE_COUNTS = {1: 0.3, 2: 0.5, 3: 0.2}  # how many requests --mix joins, in MixATIS's shares
TYPE_NAMES: dict = {bool: "true or false", int: "an integer", float: "a number", str: "text"}
# The settings that have narrower limits than "not negative".
VALID_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(["epochs", "batch_size", "copies", "sentence_repeats"], (1, math.inf)),
    **dict.fromkeys(["width", "decoder_width"], (1, 10_000)),
    **dict.fromkeys(["order", "steps"], (1, 1_000)),
    **dict.fromkeys(["frozen", "warmup", "swap", "joins", "dropout", "threshold"], (0, 1)),
    "beta2": (0, 0.999999),
    "seed": (0, 2**32 - 1),
}
SPIN_WAIT_LIMITS = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1"}  # GNU's OpenMP, and LLVM's


@dataclass(frozen=True)
class Config:
    """A run's values are in its recipe, in recipes/. These defaults fill in what it omits."""

    model: str = "tfmn"
    data: str = "sample"
    recipe: str = "paper"
    seed: int = 1

    # The encoder
    encoder: str = BERT
    frozen: float = 0.5  # the share of its layers, from the bottom, that are frozen
    encoder_dropout: bool = True

    # The loop
    epochs: int = 80
    min_steps: int = 0  # an epoch repeats small data until the run has this many steps
    max_steps: int = 0  # end after this many, with the schedule fitted to them; 0 for no limit
    batch_size: int = 128
    lr: float = 2e-5  # of everything but the encoder
    encoder_lr: float = 2e-5
    warmup: float = 0.0  # the share of steps over which the rates rise from zero
    decay: bool = False  # whether they then fall to zero, linearly
    weight_decay: float = 0.0
    beta2: float = 0.999
    eps: float = 1e-8
    clip: float = 0.0  # the largest gradient norm; 0 for no limit
    select_on_dev: bool = True  # keep the epoch with the best dev score; if false, the last one
    bf16: bool = True  # train in bfloat16 if the device has it natively

    # The examples
    resample: bool = False  # draw examples by how rare their wording is
    swap: float = 0.0  # the probability that a slot value is replaced by another of its type
    swap_open: bool = False  # scale `swap` by each slot type's share of distinct values
    sentence_repeats: float = 1.0  # how often the data repeats a sentence, for swap_open
    joins: float = 0.0  # the probability of each of: another connective, a comma, a greeting
    mix: bool = False  # synthesize multi-intent examples from single-intent ones
    copies: int = 1  # augmented copies of the train split in an epoch
    redraw: bool = True  # augment again in each epoch, rather than once

    # Every model
    # Encoder layers read: TFMN's top j, or Graph-to-Seq's evenly spaced ones (0: the embeddings).
    layers: int = 4
    width: int = 256  # of TFMN's heads, or of the GC-LSTM's state
    dropout: float = 0.1
    intent_weight: float = 1.0  # α in both papers
    slot_weight: float = 1.0  # β in TFMN's eq. 10
    viterbi: bool = False  # decode valid BIO sequences only
    crf: bool = False  # train on whole tag sequences, and learn which tag follows which

    # TFMN and its baseline
    count_weight: float = 1.0  # λ in eq. 10
    prior_bias: bool = False  # with many intents, initialize their biases at the prior
    top_k: bool = True  # if false, TFMN uses the threshold, as its baseline does
    threshold: float = 0.5  # the score that an intent must exceed

    # Graph-to-Seq
    graph: str = "dependency"  # or "window": the n-gram graphs of Tables 4 and 5
    window: int = 1  # how far a window graph's edges reach; 0 for no edges
    order: int = 2  # K in eq. 3: the filter reaches K − 1 hops
    steps: int = 6  # T, the GC-LSTM's time steps
    tanh: bool = False  # for u in eq. 4, in place of the sigmoid
    decoder: str = "joint"  # what the LSTM decodes; Table 3 also has "slots" and "none"
    decoder_width: int = 90
    norm: bool = False  # layer-norm what the decoder reads

    # The data, for any model
    none_intent: str = ""  # an intent that the commands read as no intent
    shots: int = 0  # keep only this many training examples of each intent; 0 for all
    keep_last: bool = False  # hold out no rows for dev, and so keep the last epoch

    @property
    def model_spec(self) -> ModelSpec:
        return get_model_spec(self.model)

    def __post_init__(self) -> None:
        validate_config(self)


def get_config_class(model: str) -> type[Config]:
    return get_model_spec(model).config_class or Config


def configure(model: str, data: str, recipe: str = "fast", **overrides: Any) -> Config:
    """A recipe's settings for one model and data set, with any of them overridden."""
    spec = get_model_spec(model)
    if recipe not in spec.recipes:
        raise InputError(f"{model} has no recipe '{recipe}'; use {', '.join(spec.recipes)}")
    settings = dict(spec.recipes[recipe])
    for (recipe_name, data_name), changes in spec.per_data.items():
        if recipe_name == recipe and data_name.lower() == data.lower():
            settings |= changes
    if overrides.get("mix") and recipe != "paper":
        settings |= spec.mix or {}
    settings |= overrides
    if settings.get("keep_last"):
        settings["select_on_dev"] = False
    return get_config_class(model)(model=model, data=data, recipe=recipe, **settings)


def validate_config(config: Config) -> None:
    for setting in fields(config):
        limits = setting.metadata.get("range") or VALID_RANGES.get(setting.name, (0, math.inf))
        validate_field(setting.name, getattr(config, setting.name), setting.type, *limits)
    spec = config.model_spec
    if spec.mix is None and config.mix:
        models = " or ".join(name for name, other in MODEL_SPECS.items() if other.mix is not None)
        raise InputError(f"--mix finds each slot's request, which needs --model {models}")
    if config.crf and not config.viterbi:
        raise InputError("crf scores whole sequences, so it needs viterbi; set both or neither")
    if config.layers == 0 and spec.base != "graph2seq":
        raise InputError("layers is 0, and must be at least 1 for any model but graph2seq")
    if config.graph not in ("dependency", "window"):
        raise InputError(f"graph is '{config.graph}', and must be dependency or window")
    if config.decoder not in ("joint", "slots", "none"):
        raise InputError(f"decoder is '{config.decoder}', and must be joint, slots or none")
    if spec.base == "graph2seq" and config.width % ATTENTION_HEADS:
        raise InputError(f"width is {config.width}, and must be a multiple of {ATTENTION_HEADS}")


def validate_field(name: str, value: Any, field_type: Any, low: float, high: float) -> None:
    if type(value) not in ((float, int) if field_type is float else (field_type,)):
        raise InputError(f"{name} is {value!r}, and must be {TYPE_NAMES[field_type]}")
    largest = 2**32 if field_type is int else 1e30
    low = max(low, -largest)
    if field_type in (bool, str) or low <= value <= min(high, largest):
        return
    if high == math.inf and not value > largest:
        raise InputError(f"{name} is {value}, and must be at least {low}")
    raise InputError(f"{name} is {value}, and must be from {low} to {min(high, largest)}")


def set_runtime_environment() -> None:
    """Variables that torch reads on import. Only the commands set them, and never override one."""
    # OpenMP's idle threads spin by default, and starve the working ones on a busy machine.
    if not {"OMP_WAIT_POLICY", *SPIN_WAIT_LIMITS} & os.environ.keys():
        os.environ.update(SPIN_WAIT_LIMITS)
    # oneDNN caches a compiled bf16 kernel for each shape, and our batches have many shapes.
    # Its default of 1,024 kernels is somewhat faster, but takes much more memory.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
