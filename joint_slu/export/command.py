"""Export a run to a directory that predicts on ONNX Runtime without torch, and verify it.

python -m export RUN OUT [--fp32] [--data NAME|DIRECTORY|FILE]
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from joint_slu.cli.error_handling import create_parser, run_command
from joint_slu.config import get_config_class
from joint_slu.errors import InputError, summarize_exception
from joint_slu.export.verification import load_verification_rows, verify_export
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.splits import get_full_train
from joint_slu.readers.file_discovery import is_data_path
from joint_slu.readers.schema import Row
from joint_slu.reports.evaluator import find_training_data
from joint_slu.runs import extras, locking, migrations, run_directory
from joint_slu.runs.run_directory import CONFIG, EXPORT, GRAPH, TOKENIZER, Header, Run


def write_export(run: Run, directory: Path, int8: bool, train: list[Row]) -> None:
    from joint_slu.export.onnx_graph import write_graph  # lazy: these two import torch
    from joint_slu.runs.serialization import load_model

    model = load_model(run, "cpu")
    exported = Run(directory)
    settings = {
        "format": run_directory.EXPORT_FORMAT,
        "precision": "int8" if int8 else "fp32",
        "max_pieces": model.tokenizer.max_tokens,
        "padding": model.tokenizer.pad_id,
        "threshold": model.threshold,
    }
    logger.info(f"exporting {run.directory} in {settings['precision']}")
    try:
        write_graph(model, directory / GRAPH, int8)
    except OSError:
        raise
    except Exception as error:  # torch, ONNX and ONNX Runtime each raise their own
        raise InputError(
            f"cannot export {run.directory} ({summarize_exception(error.__cause__ or error)});"
            " predict from the run directory, or train on an encoder built like BERT"
        ) from None
    shutil.copyfile(run.directory / TOKENIZER, directory / TOKENIZER)
    header = migrations.remove_personal_data(run.read_header(), train, model.tokenizer)
    exported.write_json(CONFIG, build_portable_config(header))
    digests = {name: exported.hash_file(name) for name in (CONFIG, TOKENIZER, GRAPH)}
    exported.write_json(EXPORT, settings | {"sha256": digests})
    for name in digests:
        with (directory / name).open("r+b") as file:
            os.fsync(file.fileno())


def build_portable_config(header: Header) -> dict[str, Any]:
    """Return the run's config.json, with no local path and no reference to a custom class."""
    base = header.config.model_spec.base
    config = {f.name: getattr(header.config, f.name) for f in fields(get_config_class(base))}
    config["model"] = base
    config["data"] = "\n".join(Path(path).name for path in header.config.data.split("\n"))
    config |= {key: Path(config[key]).name for key in ("labels", "phrases") if key in config}
    encoder = Path(header.config.encoder)
    if encoder.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", header.config.encoder):
        config["encoder"] = encoder.name
    architecture = {k: v for k, v in header.encoder.items() if not k.endswith("_path")}
    header = replace(header, encoder=architecture, custom_class="", split_paths={})
    return header.to_json() | {"config": config}


def validate_exportable(header: Header) -> None:
    from joint_slu.base_model import Model
    from joint_slu.runs.serialization import get_model_class

    name = header.config.model
    if header.config.model_spec.base == "graph2seq":
        advice = "use spotter or tfmn, or the run directory"
        raise InputError(f"{name} cannot be exported: it needs spaCy's parser to predict; {advice}")
    model_class = get_model_class(name)
    if model_class.decode is not Model.decode or model_class.prepare is not Model.prepare:
        raise InputError(f"{name} cannot be exported: it has its own prepare or decode")


def run_export() -> None:
    parser = create_parser("Export a run, for inference without torch.")
    parser.add_argument("run", help="a run directory")
    parser.add_argument("out", help="a new directory")
    parser.add_argument("--fp32", action="store_true", help="do not quantize; default: int8")
    parser.add_argument("--data", help="the data to verify on; default: the run's dev split")
    args = parser.parse_args()
    for package in ("onnxruntime", "onnx", "onnxscript"):
        extras.import_extra(package, "exporting", "export")
    run = Run(Path(args.run).expanduser())
    out = Path(args.out).expanduser()
    header = run.read_header()
    if run.is_export:
        raise InputError(f"{run.directory} is an export already; give its run directory")
    validate_exportable(header)
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out} exists; remove it, or name a new directory")
    if is_data_path(out, header.config.data) or (args.data and is_data_path(out, args.data)):
        raise InputError(f"{out} would be read as part of the data set; choose a path outside it")

    rows = load_verification_rows(header, args.data)
    splits = find_training_data(header, args.data or "")
    train = get_full_train(splits) if splits else []
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_exports(out.parent)
    temporary = TemporaryDirectory(".part", f".{out.name}.", out.parent)
    with temporary, locking.lock_directory(Path(temporary.name)):
        directory = Path(temporary.name, "export")
        directory.mkdir()
        write_export(run, directory, not args.fp32, train)
        lines = verify_export(run, directory, rows, train, not args.fp32)
        if out.is_dir():
            out.rmdir()
        directory.rename(out)
    print("\n".join(lines))


def remove_stale_exports(parent: Path) -> None:
    """Remove the temporary directories of killed exports. A running export holds its lock."""
    for path in parent.glob(".*.part/export"):
        with suppress(InputError, OSError):
            with locking.lock_directory(path.parent):
                shutil.rmtree(path)
            path.parent.rmdir()


def main() -> None:
    run_command(run_export)
