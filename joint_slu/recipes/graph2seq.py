"""Graph-to-Seq's recipes. A setting that one omits has its default in config.py."""

from typing import Any

ATTENTION_HEADS = 5  # in the context gate

# Every setting as printed. The paper gives no α and no number of epochs.
PAPER = dict(
    frozen=1.0,  # as ELMo is
    encoder_dropout=False,
    layers=3,  # as many as ELMo has
    width=200,
    decoder_width=90,
    order=2,  # K
    steps=6,  # T
    dropout=0.5,
    epochs=50,
    batch_size=32,
    lr=1e-3,
    beta2=0.98,
    eps=1e-9,
    intent_weight=1.0,  # α
    redraw=False,
)

# The default. Most of its gain over `paper` on dev comes from `tanh`, `norm` and `crf`.
FAST = dict(
    frozen=1.0,
    encoder_dropout=False,
    layers=5,  # BERT has more to choose from than ELMo
    width=200,
    decoder_width=200,  # ATIS has more tags than the paper's decoder has dimensions
    order=2,
    steps=3,  # as good as six, in half the time
    tanh=True,  # a sigmoid can only add to a cell
    norm=True,  # the gates leave the states small
    dropout=0.3,  # the schedule is shorter
    epochs=8,
    min_steps=600,  # small data is repeated
    batch_size=32,
    lr=3e-3,
    beta2=0.98,
    eps=1e-9,
    warmup=0.1,  # these four keep so high a rate stable
    decay=True,
    weight_decay=0.01,
    clip=1.0,
    select_on_dev=False,  # a schedule that decays to zero is meant to be finished
    intent_weight=3.0,  # the slots' loss is a sum over the words, and would dominate it
    swap=0.3,  # a slot must then be recognized by its context, and not by its value
    copies=3,
    redraw=False,  # each new copy has to be parsed and embedded, so they are made once
    viterbi=True,
    crf=True,  # learn which tag follows which
)

# `fast` on an encoder a fifth of the size.
SMALL = FAST | dict(encoder="sentence-transformers/all-MiniLM-L6-v2")

# The highest scores found on dev. It departs from the paper and fine-tunes the encoder, which
# gained on SNIPS.
BEST = FAST | dict(
    frozen=0.0,
    encoder_dropout=True,
    encoder_lr=1e-4,
    lr=2e-3,
    swap=0.5,
    copies=1,
    redraw=True,  # the encoder runs at every step anyway
)

RECIPES: dict[str, dict[str, Any]] = {"fast": FAST, "small": SMALL, "paper": PAPER, "best": BEST}

# What a recipe changes for one data set. Snips is three times the size of ATIS.
SNIPS = dict(copies=2, epochs=6, swap=0.5, swap_open=True)
# These were chosen together, on held-out folds of train and dev.
FAST_ON_SNIPS = dict(dropout=0.15, lr=1.5e-3, intent_weight=2.0, weight_decay=0.2, resample=True)
PER_DATA: dict[tuple[str, str], dict[str, Any]] = {
    ("paper", "SNIPS"): dict(steps=7, decoder_width=124),
    ("fast", "SNIPS"): SNIPS | FAST_ON_SNIPS,
    ("small", "SNIPS"): SNIPS,
    ("best", "SNIPS"): dict(epochs=5, swap_open=True),
    # On ATIS's dev split, neither training the encoder nor twice the epochs gained anything.
    ("best", "ATIS"): FAST,
}
