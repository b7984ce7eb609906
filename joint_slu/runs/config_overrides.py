"""Parse `--set` overrides, and compare settings with those of the model and of its paper."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from joint_slu.config import TYPE_NAMES, Config, configure, get_config_class
from joint_slu.errors import InputError
from joint_slu.recipes import get_model_spec
from joint_slu.spotter_pipeline.config import SPOTTER_SETTINGS, SpotterConfig

# The settings that only some models read, by base model.
MODEL_SETTINGS = {
    "tfmn": set("resample layers width count_weight prior_bias top_k threshold".split()),
    "graph2seq": set(
        "resample layers width graph window order steps tanh decoder decoder_width norm".split()
    ),
    "bert": {"resample", "prior_bias", "threshold"},
    "spotter": {"threshold", *SPOTTER_SETTINGS},
}


def find_unused_settings(model: str, names: Iterable[str]) -> list[str]:
    """Return those of `names` that only other models read."""
    unused = set().union(*MODEL_SETTINGS.values()) - MODEL_SETTINGS[get_model_spec(model).base]
    return [name for name in names if name in unused]


def list_departures(config: Config) -> list[str]:
    """List the settings that differ from the `paper` recipe, if the model has one."""
    if "paper" not in config.model_spec.recipes:
        return []
    paper = vars(configure(config.model, config.data, "paper"))
    changed = [key for key in paper if getattr(config, key) != paper[key]]
    ignored = {"recipe", "seed", *find_unused_settings(config.model, changed)}
    return [key for key in changed if key not in ignored]


def get_setting_types(model: str) -> dict[str, Any]:
    """Every model accepts spotter's settings too, and warns that it ignores them."""
    settings = [*fields(SpotterConfig), *fields(get_config_class(model))]
    return {setting.name: setting.type for setting in settings}


def validate_setting_names(names: Iterable[str], model: str) -> None:
    valid_names = list(get_setting_types(model))
    for name in names:
        if name not in valid_names:
            suggestions = difflib.get_close_matches(name, valid_names) or valid_names[3:]
            raise InputError(f"no setting named '{name}'; try {', '.join(suggestions)}")


def parse_settings(pairs: Sequence[str], model: str = "spotter") -> dict[str, Any]:
    """Parse `--set KEY=VALUE ...`, and convert each value to its field's type."""
    types = get_setting_types(model)
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if key in ("model", "data", "recipe"):
            raise InputError(f"--set cannot change {key}; use --{key}")
        validate_setting_names([key], model)
        if not equals:
            raise InputError(f"--set {key} has no value; write {key}=VALUE")
        try:
            if types[key] is bool:
                settings[key] = {"true": True, "1": True, "false": False, "0": False}[text.lower()]
            else:
                settings[key] = types[key](text)
        except (KeyError, ValueError):
            raise InputError(f"--set {pair}: {key} must be {TYPE_NAMES[types[key]]}") from None
    return settings
