"""train.py's arguments, and the `Config` that they resolve to."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from joint_slu import download
from joint_slu.cli.error_handling import create_parser
from joint_slu.config import BERT, Config, configure, get_config_class
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers.file_discovery import is_data_path, resolve_data_name
from joint_slu.recipes import MODEL_SPECS, get_model_spec
from joint_slu.reports.metric_tables import PUBLISHED
from joint_slu.runs import config_overrides, run_directory
from joint_slu.runs.run_directory import CHECKPOINT, CONFIG, FOLDS, SCORES, WEIGHTS, Run
from joint_slu.spotter_pipeline.config import SpotterConfig
from joint_slu.spotter_pipeline.resource_loader import load_descriptions, load_phrases

# The settings that have a flag of their own.
FLAG_SETTINGS = ("encoder", "epochs", "seed", "mix", "labels", "shots", "max_steps")


def build_train_parser() -> argparse.ArgumentParser:
    parser = create_parser("Train a joint intent and slot model.")
    add = parser.add_argument
    recipes = list(MODEL_SPECS["tfmn"].recipes)
    add("--model", choices=list(MODEL_SPECS), help="default: spotter")
    datasets = ", ".join(["sample", *download.PUBLIC_DATASETS])
    add("--data", required=True, nargs="+", help=f"your files or directory, or one of {datasets}")
    add("--recipe", choices=recipes, help="default: small for spotter, else fast")
    add("--labels", metavar="FILE", help="a JSON object from a label to a sentence about it")
    add("--shots", type=int, metavar="N", help="keep N training examples of each intent")
    add("--check", action="store_true", help="show what was read, and stop")
    add("--encoder", help="a BERT-like model's name on the Hugging Face hub, or its directory")
    add("--epochs", type=int)
    add("--max-steps", type=int, metavar="N", help="end after N steps, and scale the schedule to N")
    add("--seed", type=int, help="default: 1")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive("--seeds", type=int, metavar="N", help="train N runs, and print mean ± sd")
    add_exclusive(
        "--folds", type=int, metavar="N", help="cross-validate, and then train on everything"
    )
    add("--out", help="the run directory; default: out/MODEL-DATA-RECIPE-seedSEED")
    add("--resume", action="store_true", help="continue from the last save, if there is one")
    add("--mix", action="store_true", default=None, help="learn multi-intent from single-intent")
    add("--device", help="cpu, cuda or mps; default: cuda if there is one, else cpu")
    set_help = "any setting in joint_slu/config.py or joint_slu/spotter_pipeline/config.py"
    add("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=set_help)
    return parser


def parse_args() -> tuple[argparse.Namespace, Config]:
    """`--set` overrides the other flags, which override the recipe."""
    args = build_train_parser().parse_args()
    data = "\n".join(dict.fromkeys(map(resolve_data_name, args.data)))
    args.model = args.model or get_default_model(data)
    return args, resolve_config(args, data, config_overrides.parse_settings(args.set, args.model))


def parse_keywords(data: str, keywords: dict[str, Any]) -> tuple[argparse.Namespace, Config]:
    """Like `parse_args`, for `fit`. Each keyword is the name of a flag or of a setting."""
    args = build_train_parser().parse_args(["--data", ""])
    settings = {name: to_builtin(value) for name, value in keywords.items() if value is not None}
    for name in vars(args).keys() & settings.keys() - {"set"}:
        setattr(args, name, settings.pop(name))
    if args.seeds and args.folds:
        raise InputError("give seeds or folds, not both")
    args.model = args.model or get_default_model(data)
    config_overrides.validate_setting_names(settings, args.model)
    return args, resolve_config(args, data, settings)


def get_default_model(data: str) -> str:
    if data in PUBLISHED:
        logger.info("note: the model is spotter; the papers' are --model tfmn or --model graph2seq")
    return "spotter"


def to_builtin(value: Any) -> Any:
    """Convert a `Path` to a str, and a NumPy scalar to a Python scalar."""
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    return value


def resolve_config(args: argparse.Namespace, data: str, settings: dict[str, Any]) -> Config:
    """Build and validate the run's config. Also set `args.out` and `args.choose_encoder`."""
    for flag, minimum in (("seeds", 1), ("folds", 2)):
        count = getattr(args, flag)
        if count is not None and not (type(count) is int and minimum <= count <= 1000):
            raise InputError(f"--{flag} is {count!r}, and must be from {minimum} to 1000")

    model_spec = get_model_spec(args.model)
    overrides = {key: value for key in FLAG_SETTINGS if (value := getattr(args, key)) is not None}
    if args.folds:  # the folds give the scores, so no rows need be held out for dev
        overrides["keep_last"] = True
    overrides |= settings
    config_class = get_config_class(args.model)
    valid_overrides = {key: value for key, value in overrides.items() if hasattr(config_class, key)}
    config = configure(
        args.model, data, args.recipe or model_spec.default_recipe, **valid_overrides
    )
    args.choose_encoder = "encoder" not in overrides and can_change_encoder(config)

    args.out = Path(args.out or get_default_directory(config, args)).expanduser()
    if not args.check:
        validate_output_directory(args, config)
    if isinstance(config, SpotterConfig):  # validate both files before training starts
        load_descriptions(config.labels)
        load_phrases(config.phrases)
    if ignored := config_overrides.find_unused_settings(config.model, overrides):
        logger.warning(f"{config.model} does not read {', '.join(ignored)}")
    return config


def can_change_encoder(config: Config) -> bool:
    """False for Graph-to-Seq, `paper`, a public data set, or a custom model that sets `encoder`."""
    base = config.model_spec.base
    is_public = config.data in ("sample", *download.PUBLIC_DATASETS)
    if base == "graph2seq" or config.recipe == "paper" or is_public:
        return False
    return config.encoder == MODEL_SPECS[base].recipes[config.recipe].get("encoder", BERT)


def validate_output_directory(args: argparse.Namespace, config: Config) -> None:
    """Raise if --out contains anything but this type of run. Resuming compares the settings."""
    out = args.out
    run = Run(out)
    if is_data_path(out, config.data):
        raise InputError(f"--out {out} would be read as a split of --data; choose another name")
    if out.is_file():
        raise InputError(f"{out} is a file; give --out a directory")
    if run.is_export:
        raise InputError(f"{out} holds an export; choose another --out")
    if args.seeds and run.has_file(CONFIG):
        raise InputError(f"{out} is not a directory of seeds; choose another --out")
    if not args.seeds and run.find_seed_runs():
        raise InputError(f"{out} holds several seeds; add --seeds, or change --out")
    if not args.folds and run.has_file(FOLDS, "fold1") and not run.has_file(CHECKPOINT, SCORES):
        raise InputError(f"{out} holds folds; add --folds and --resume, or change --out")
    metadata_files = CONFIG, run_directory.TOKENIZER, run_directory.HISTORY, run_directory.LOSSES
    for member in [run, *run.find_seed_runs()]:
        if member.has_file(*metadata_files) and not member.has_file(WEIGHTS, CHECKPOINT, SCORES):
            try:
                member.read_header()  # succeeds for a run that stopped before its first save
            except InputError:
                message = f"{member.directory} holds other files; choose another --out"
                raise InputError(message) from None


def get_default_directory(config: Config, args: argparse.Namespace) -> str:
    parts = [config.model, Path(config.data.split("\n")[0]).stem, config.recipe]
    if args.mix or (config.mix and not config.model_spec.recipes[config.recipe].get("mix")):
        parts.append("mix")
    if config.shots:
        parts.append(f"{config.shots}shots")
    if config.max_steps:
        parts.append(f"{config.max_steps}steps")
    parts.append("seeds" if args.seeds else f"seed{config.seed}")
    return "out/" + "-".join(parts)
