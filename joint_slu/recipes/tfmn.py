"""The recipes of TFMN and its baseline. A setting that one omits has its default in config.py."""

from typing import Any

# Every setting as printed. The paper gives no width and no dropout.
PAPER = dict(
    frozen=0.5,
    layers=4,  # j
    epochs=80,
    batch_size=128,
    lr=2e-5,
    encoder_lr=2e-5,
    intent_weight=0.6,  # α
    slot_weight=1.0,  # β
    count_weight=1.0,  # λ
)

# The default: the paper's model, in two epochs and not eighty.
FAST = dict(
    frozen=0.5,
    layers=4,
    encoder_dropout=False,  # two epochs are too few to overfit
    epochs=2,
    min_steps=400,  # small data is repeated
    batch_size=32,  # more steps for the same work
    lr=1e-3,  # the heads are randomly initialized, and have few steps
    encoder_lr=1.5e-4,
    warmup=0.1,  # these four keep such high rates stable
    decay=True,
    weight_decay=0.01,
    clip=1.0,
    select_on_dev=False,  # a schedule that decays to zero is meant to be finished
    intent_weight=20.0,  # L_ID is a mean over every word and intent, most of them easy zeros
    slot_weight=4.0,
    count_weight=1.0,
    prior_bias=True,  # it acts only on data with over 20 intents
    resample=True,  # MixATIS repeats a few sentences hundreds of times
    swap=0.5,  # a slot must then be recognized by its context, and not by its value
    joins=0.2,  # or it learns from MixATIS that a comma means three intents
    viterbi=True,  # no I- tag without its B-
)

# `fast`, retuned for an encoder a fifth of the size.
SMALL = FAST | dict(
    encoder="sentence-transformers/all-MiniLM-L6-v2",
    frozen=0.0,  # it has only six layers
    min_steps=800,
    batch_size=16,
    lr=2e-3,
    encoder_lr=2e-4,
)

# The highest scores found on dev. There, fully fine-tuned BERT-base beat MiniLM and RoBERTa.
BEST = FAST | dict(
    frozen=0.0,  # slots gain from the lower layers
    encoder_dropout=True,  # it trains for long enough to overfit
    epochs=7,
    min_steps=800,
    encoder_lr=1e-4,
    crf=True,  # learn which tag follows which
)

RECIPES: dict[str, dict[str, Any]] = {"fast": FAST, "small": SMALL, "paper": PAPER, "best": BEST}

# What a recipe changes for one data set. Snips has few intents, and slots such as "album" that
# tell what the next one is. The Mix sets repeat their sentences, so one epoch is several.
PER_DATA: dict[tuple[str, str], dict[str, Any]] = {
    ("paper", "MixSNIPS"): dict(intent_weight=0.7, slot_weight=0.9),
    ("fast", "MixSNIPS"): dict(intent_weight=8.0, swap_open=True, sentence_repeats=6.0),
    ("best", "SNIPS"): dict(epochs=5, intent_weight=8.0, swap_open=True),
    ("best", "ATIS"): dict(batch_size=16),  # twice the steps, which gained on dev
    ("best", "MixATIS"): dict(epochs=4, swap=0.7, weight_decay=0.1),
    ("best", "MixSNIPS"): dict(
        epochs=1, batch_size=16, intent_weight=8.0, swap_open=True, sentence_repeats=6.0
    ),
}

# What --mix changes, except in `paper`.
MIX = dict(epochs=5, intent_weight=8.0, swap_open=True)
