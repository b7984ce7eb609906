"""The models that --model can name, each with its recipes. config.py explains each setting."""

from dataclasses import dataclass, field
from typing import Any

from joint_slu.errors import InputError
from joint_slu.recipes import graph2seq, tfmn


@dataclass(frozen=True)
class ModelSpec:
    base: str  # the model itself or, for a subclass, the model that it extends
    recipes: dict[str, dict[str, Any]]
    per_data: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    mix: dict[str, Any] | None = None  # what --mix changes; None if it does not support --mix
    default_recipe: str = "fast"
    predicts_no_intent: bool = False  # whether an empty set of intents is a possible prediction
    config_class: Any = None  # a subclass of Config, if the model has more settings
    custom_class: Any = None  # a user's subclass of a built-in model


MODEL_SPECS = {
    "tfmn": ModelSpec("tfmn", tfmn.RECIPES, tfmn.PER_DATA, mix=tfmn.MIX),
    "graph2seq": ModelSpec("graph2seq", graph2seq.RECIPES, graph2seq.PER_DATA),
    "bert": ModelSpec("bert", tfmn.RECIPES, tfmn.PER_DATA, predicts_no_intent=True),
}


def get_model_spec(model: str) -> ModelSpec:
    if model not in MODEL_SPECS:
        raise InputError(f"model is '{model}', and must be one of {', '.join(MODEL_SPECS)}")
    return MODEL_SPECS[model]
