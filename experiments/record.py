"""Run something from a clean checkout, and record the command, the machine and the result.

    python -m experiments.record NAME --model tfmn --data MixATIS --seed 1    # train into out/NAME
    python -m experiments.record NAME --average    # score out/NAME-1 to out/NAME-3 as one model
    python -m experiments.record NAME --blend    # score out/NAME on $SLU_DATA/BlendATIS/test.jsonl
    python -m experiments.record idea --compare    # run idea.py, for the tutorial

The record goes to experiments/records. Needs Linux.
"""

import hashlib
import json
import os
import resource
import shlex
import subprocess
import sys
import time
from datetime import date
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from joint_slu import Predictor
from joint_slu.config import Config, configure
from joint_slu.runs.config_overrides import find_unused_settings
from joint_slu.runs.run_directory import HISTORY, Run

ROOT = Path(__file__).parent.parent
RECORDS = ROOT / "experiments" / "records"
AVERAGED_SEEDS = [1, 2, 3]


def run_git(*args: str) -> str:
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()


def describe_hardware() -> dict[str, Any]:
    import torch

    cpu = torch.cpu.get_capabilities()
    return {
        "cpu": cpu["cpu_name"],
        "cores": len(os.sched_getaffinity(0)),
        "native_bf16": cpu.get("avx512_bf16", False),
        "vnni": cpu.get("avx512_vnni", False) or cpu.get("avx_vnni", False),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }


def get_clean_commit() -> str:
    if run_git("status", "--porcelain", "--", ".", ":!experiments/records"):
        sys.exit("commit your changes first: a record names the commit that it ran")
    return run_git("rev-parse", "HEAD")


def write_record(name: str, command: list[str], commit: str, **results: Any) -> None:
    record = {
        "command": shlex.join(["python", *command]),
        "commit": commit,
        "date": date.today().isoformat(),
        "hardware": describe_hardware(),
        "versions": {package: version(package) for package in ("torch", "transformers")},
    }
    record |= results
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    (RECORDS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def describe_config(config: Config) -> dict[str, Any]:
    """The settings that differ from the recipe's, and a hash that shows if the recipe changes."""

    def find_differences(other: Config) -> dict[str, Any]:
        skipped = {
            "model",
            "data",
            "recipe",
            "seed",
            *find_unused_settings(config.model, vars(config)),
        }
        return {k: v for k, v in vars(config).items() if k not in skipped and v != vars(other)[k]}

    numbers = {
        k: v if isinstance(v, str) else float(v)
        for k, v in find_differences(type(config)()).items()
    }
    numbers.pop("prior_bias", None)  # it does nothing on the papers' data
    return {
        "model": config.model,
        "data": Path(config.data).name,
        "recipe": config.recipe,
        "settings": find_differences(configure(config.model, config.data, config.recipe)),
        "settings_hash": hashlib.sha256(json.dumps(numbers).encode()).hexdigest()[:12],
    }


def run_training(args: list[str], out: Path) -> None:
    command = [sys.executable, "train.py", *args, "--out", str(out), "--resume"]
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def train_and_describe(name: str, args: list[str]) -> dict[str, Any]:
    run = Run(ROOT / "out" / name)
    resumed = run.has_file(HISTORY)
    run_training(args, run.directory)
    header = run.read_header()
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    facts = dict(tools=header.tools, seed=header.config.seed, peak_memory_gb=round(memory, 2))
    if resumed:  # so its time is not that of the whole run
        facts["seconds"] = None
    return facts | describe_config(header.config) | {"scores": run.read_scores()}


def score_ensemble(name: str) -> dict[str, Any]:
    runs = [Run(ROOT / "out" / f"{name}-{seed}") for seed in AVERAGED_SEEDS]
    member_scores = {split: [run.read_scores()[split] for run in runs] for split in ("dev", "test")}
    with TemporaryDirectory() as directory:
        for seed, run in zip(AVERAGED_SEEDS, runs, strict=True):
            Path(directory, f"seed{seed}").symlink_to(run.directory)
        ensemble = Predictor(directory, average=True)
        scores = {split: ensemble.score(split=split) for split in member_scores}
    settings = describe_config(ensemble.header.config)
    return dict(seeds=AVERAGED_SEEDS, **settings, alone=member_scores, scores=scores)


def score_on_blend_atis(name: str) -> dict[str, Any]:
    predictor = Predictor(ROOT / "out" / name)
    scores = predictor.score(Path(os.environ["SLU_DATA"], "BlendATIS", "test.jsonl"))
    config = predictor.header.config
    return dict(seed=config.seed, **describe_config(config), scores={"test": scores})


def compare_idea() -> dict[str, Any]:
    from experiments import idea  # only now: it imports torch

    result = idea.run_comparison()
    return {key: value for key, value in result.items() if key not in ("fixed", "broken")}


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    name, *args = sys.argv[1:]
    command = ["-m", "experiments.record", name, *args]
    commit = get_clean_commit()
    started = time.monotonic()
    if args == ["--average"]:
        facts = score_ensemble(name)
        name += "-ensemble"
    elif args == ["--blend"]:
        facts = score_on_blend_atis(name)
        name = f"blend-{name}"
    elif args == ["--compare"]:
        facts = compare_idea()
    else:
        facts = train_and_describe(name, args)
        command = ["train.py", *args]
        ending = f"-{facts['seed']}"
        name = name.removesuffix(ending) + ending
    write_record(name, command, commit, **{"seconds": round(time.monotonic() - started)} | facts)


if __name__ == "__main__":
    main()
