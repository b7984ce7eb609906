"""Spotter's settings and recipes."""

from dataclasses import dataclass, field, fields
from typing import Any

from joint_slu.config import Config
from joint_slu.recipes import MODEL_SPECS, ModelSpec


def create_rate_field(maximum: float) -> Any:
    return field(default=0.0, metadata={"range": (0, maximum)})


@dataclass(frozen=True)
class SpotterConfig(Config):
    growth: float = 0.0  # the step count is this times the square root of the data's size
    labels: str = ""  # a JSON file that describes intents and slot types
    phrases: str = ""  # a YAML file to use in place of english.yml
    typos: float = create_rate_field(maximum=1)  # the probability of a typo or a greeting
    off_topic: float = create_rate_field(maximum=10)  # out-of-domain examples per example
    # A clause is a refusal if its score falls by less than this without its "don't". 0 is off.
    negation: float = create_rate_field(maximum=1)
    leeway: float = 2.0  # how far a request's score may fall below its whole text's
    spelling: bool = False  # correct typos, replace emoji by their names, and keep the spacing


SPOTTER_SETTINGS = [f.name for f in fields(SpotterConfig) if not hasattr(Config, f.name)]

SMALL = dict(  # the default recipe
    encoder="sentence-transformers/all-MiniLM-L6-v2",  # trained for sentence similarity
    frozen=0.0,  # slots need the lower layers
    encoder_dropout=False,  # with it, so few steps learn slots badly
    epochs=1,
    copies=2,  # every example is seen at least twice
    growth=5.0,  # 300 examples of 20 intents get about 110 steps
    batch_size=16,
    lr=3e-3,  # high, since there are so few steps
    encoder_lr=2e-4,
    warmup=0.1,
    decay=True,
    weight_decay=0.01,
    clip=1.0,
    intent_weight=1.0,
    slot_weight=1.0,
    swap=0.7,  # the model then recognizes a slot by its context, and not by its value
    viterbi=True,
    crf=True,  # separates B- from I- long before the tag vectors do
    keep_last=True,  # a few dozen dev examples are too noisy to select an epoch
    threshold=0.2,  # scores are multiplied by a similarity below 1
    typos=0.12,
    off_topic=0.2,
    mix=True,  # these four configure the rules in postprocessor.py
    leeway=0.1,  # on real traffic, commas often occur inside one request
    negation=0.1,
    spelling=True,
)

# Better at slots, and five times as slow.
BEST = SMALL | dict(encoder="sentence-transformers/all-mpnet-base-v2", encoder_lr=1e-4)

RECIPES: dict[str, dict[str, Any]] = {"small": SMALL, "fast": SMALL, "best": BEST}


def register_spotter() -> None:
    """Add `--model spotter`. The lessons' own registry has only the papers' models."""
    MODEL_SPECS["spotter"] = ModelSpec(
        "spotter",
        RECIPES,
        mix={},
        default_recipe="small",
        predicts_no_intent=True,
        config_class=SpotterConfig,
    )
