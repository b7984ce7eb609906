"""Register a custom model from a user's file. experiments/idea.py is an example."""

import math
import sys
from collections.abc import Callable
from dataclasses import field, fields, make_dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from joint_slu.base_model import Model
from joint_slu.config import TYPE_NAMES, get_config_class
from joint_slu.errors import InputError
from joint_slu.recipes import MODEL_SPECS
from joint_slu.runs.serialization import BUILT_IN_MODELS, get_model_class

ANY_NUMBER = {"range": (-math.inf, math.inf)}
COMMANDS = dict(train="train", evaluate="evaluate", predict="cli.predict", export="export.command")


def model[M: type[Model]](name: str, /, **settings: Any) -> Callable[[M], M]:
    """Declare a subclass of a model as `--model name`, with its parent's recipes.

    A new setting becomes a field of its config. An existing one gets that value in every recipe.
    """

    def register_model(model_class: M) -> M:
        names = {get_model_class(other): other for other in MODEL_SPECS}
        parent_name = next((names[base] for base in model_class.__mro__ if base in names), None)
        if not parent_name:
            parents = "TFMN, Baseline, Graph2Seq or Spotter"
            raise InputError(f"{model_class.__name__} must subclass {parents}")
        if name in BUILT_IN_MODELS:
            raise InputError(f"'{name}' is a built-in model; choose another name")
        parent = MODEL_SPECS[parent_name]
        parent_config = get_config_class(parent_name)
        inherited = {setting.name for setting in fields(parent_config)}
        new_fields = []
        for key, value in settings.items():
            if key in inherited:
                continue
            if type(value) not in TYPE_NAMES or hasattr(parent_config, key):
                raise InputError(f"{key} needs an unused name, and a bool, int, float or str value")
            new_fields.append((key, type(value), field(default=value, metadata=ANY_NUMBER)))
        MODEL_SPECS[name] = replace(
            parent,
            custom_class=model_class,
            config_class=make_dataclass("Config", new_fields, bases=(parent_config,), frozen=True),
            recipes={recipe: values | settings for recipe, values in parent.recipes.items()},
            per_data={key: values | settings for key, values in parent.per_data.items()},
            mix=None if parent.mix is None else parent.mix | settings,
        )
        return model_class

    return register_model


def main() -> None:
    """Run a command with the custom model: `python mine.py train --data ATIS`, or `predict RUN`."""
    script, command, *args = sys.argv if sys.argv[1:] else [*sys.argv, ""]
    if command not in COMMANDS:
        sys.exit(f"usage: python {Path(script).name} {{{','.join(COMMANDS)}}} ...")
    sys.argv[1:] = ["--model", list(MODEL_SPECS)[-1], *args] if command == "train" else args
    import_module(f"joint_slu.{COMMANDS[command]}").main()
