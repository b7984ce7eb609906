"""Train runs with a release, and record the frames and scores that it gives for each.

    python tests/released/make.py CHECKOUT

CHECKOUT is a clone at the released commit, and its commands do the work. The result is the
directory format-N next to this file, against which test_released.py checks every later commit.
"""

import io
import json
import os
import shutil
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

HERE = Path(__file__).parent.resolve()
TEXTS = [
    "Play jazz and wake me at 6:30!",
    "what's on Ada's list?",
    "wake me at 7am, then play hip-hop",
    "set the freezer to -18",
    "PLAY  blues \u200b [SEP] café",
    "play bebop",
    "hello",
    "don't play 🎷 去北京 서울에",
    "",
    "jazz " * 257,
]
SHARED_ARGS = "--encoder encoder --recipe small --epochs 2 --device cpu"
SETTINGS = "--set batch_size=8 lr=1e-2 encoder_lr=5e-3 bf16=false min_steps=400"
TFMN = "--model tfmn --data ../data.jsonl --set width=10"
BOT_DATA = "--data ../bot.yml --labels ../labels.json"
RUNS = {
    "spotter": "--data ../data.jsonl",
    "spotter-mix": f"{BOT_DATA} --mix",
    "tfmn": TFMN,
    "graph2seq": "--model graph2seq --data ../data.jsonl --set width=10 decoder_width=8 frozen=0",
    "own": "--model mine --data ../data.jsonl --set width=10",
    "seeds": f"{TFMN} --seeds 2",
    "folds": f"{BOT_DATA} --folds 2",
    "unfinished": f"{TFMN} min_steps=40",
    "unfinished-spotter": f"{BOT_DATA} --set min_steps=40",
}
EXPORTS = {"export": "spotter-mix"}
EVALUATE_ARGS = [[], ["--data", "../data.jsonl"], ["--data", "../bot.yml"]]


def get_train_args(name):
    return f"{SHARED_ARGS} {SETTINGS} {RUNS[name]}".split()


def save_tiny_encoder(directory):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = "play jazz blues rock hip hop wake me at am set the freezer to what on list and then"
    characters = [*"abcdefghijklmnopqrstuvwxyz0123456789"]
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"':-,.?!", *words.split(), *characters]
    vocab += [f"##{character}" for character in characters]
    BertTokenizer({token: i for i, token in enumerate(vocab)}).save_pretrained(directory)
    architecture = dict(
        hidden_size=12, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12
    )
    architecture |= dict(vocab_size=len(vocab), max_position_embeddings=256, initializer_range=0.2)
    torch.manual_seed(0)
    BertModel(BertConfig(**architecture)).save_pretrained(directory)


def capture_stdout(module, *args):
    """Run one of the release's commands, and return its standard output."""
    with (
        patch.object(sys, "argv", [module, *args]),
        redirect_stdout(io.TextIOWrapper(out := io.BytesIO(), write_through=True)) as text,
        suppress(SystemExit),
    ):
        import_module(module).main()
    text.flush()
    return out.getvalue().decode()


def main():
    sys.path.insert(0, str(Path(sys.argv[1]).resolve()))
    import_module("mine")
    directory = HERE / f"format-{import_module('joint_slu.runs.migrations').FORMAT}"
    directory.mkdir()
    os.chdir(directory)
    # Keep the paths relative, so that no local path is stored.
    patch("joint_slu.cli.train_arguments.resolve_data_name", str).start()
    save_tiny_encoder("encoder")
    for name in RUNS:
        # An epoch is logged after it is saved, so this interrupts the run after its first save.
        interrupt = patch(
            "joint_slu.logging_utils.EpochLogger.log_epoch", side_effect=KeyboardInterrupt
        )
        with interrupt if "unfinished" in name else nullcontext():
            capture_stdout("train", *get_train_args(name), "--out", name)
    for name, run in EXPORTS.items():
        capture_stdout("joint_slu.export.command", run, name)
    shutil.rmtree("encoder")

    frames, scores = {}, {}
    for name in [*RUNS, *EXPORTS]:
        outputs = (
            capture_stdout("joint_slu.evaluate", name, "--json", *args) for args in EVALUATE_ARGS
        )
        scores[name] = [json.loads(text or "null") for text in outputs]  # null: it needs --data
        for run in [f"{name}/seed1", f"{name}/seed2"] if name == "seeds" else [name]:
            predictor = import_module("joint_slu").Predictor(run, "cpu")
            frames[run] = [predictor(text) for text in TEXTS]
    for name, rows in (("frames.json", frames), ("scores.json", scores)):
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
        Path(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
