"""Look up the class of each `--model`, and save and load a model in its run directory."""

import json
import math
from dataclasses import replace
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor
from transformers import AutoConfig, AutoModel
from transformers.initialization import no_init_weights

from joint_slu import elmo, pretrained
from joint_slu.base_model import Model
from joint_slu.download import write_file_atomically
from joint_slu.encoder import Encoder
from joint_slu.errors import InputError
from joint_slu.graph2seq import Graph2Seq
from joint_slu.logging_utils import logger
from joint_slu.recipes import get_model_spec
from joint_slu.runs import gradient_fingerprint, memory, migrations, output_fingerprint
from joint_slu.runs.run_directory import CONFIG, TOKENIZER, WEIGHTS, Header, Run
from joint_slu.spotter import Spotter
from joint_slu.spotter_pipeline.rule_state import Rules
from joint_slu.train import MODEL_CLASSES

BUILT_IN_MODELS: dict[str, type[Model]] = {"spotter": Spotter, **MODEL_CLASSES}
FINGERPRINTS_KEY = "behaviour"  # in the metadata of model.safetensors
# By stored key. The last two describe training, so they are checked only when a run is resumed.
FINGERPRINT_FUNCTIONS = {
    "outputs": output_fingerprint.compute_outputs,
    "decisions": output_fingerprint.compute_decisions,
    "loss": output_fingerprint.compute_loss,
    "step": gradient_fingerprint.compute_step_fingerprint,
}


def get_model_class(name: str) -> type[Model]:
    return get_model_spec(name).custom_class or BUILT_IN_MODELS[name]


def write_tensors(run: Run, name: str, tensors: dict[str, Tensor], **metadata: str) -> None:
    packed = {}
    storages = set()
    for key, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        packed[key] = tensor.clone() if storage in storages else tensor  # layers may share a weight
        storages.add(storage)
    write_file_atomically(run.directory / name, save(packed, metadata or None))


def get_tool_versions(model: Model) -> dict[str, str]:
    """Return the version of each tool that the model needs in addition to its weights."""
    if isinstance(model, Graph2Seq) and model.featurize.parser:
        return {"parser": model.featurize.parser.name}
    return {}


def write_initial_files(run: Run, model: Model, header: Header) -> None:
    """Write config.json and the tokenizer."""
    header = replace(header, tools=get_tool_versions(model), encoder=model.encoder.architecture)
    if type(model) not in BUILT_IN_MODELS.values():
        header = replace(header, custom_class=output_fingerprint.get_class_name(type(model)))
    run.write_json(CONFIG, header.to_json())
    write_file_atomically(run.directory / TOKENIZER, model.tokenizer.backend.to_str().encode())


def save_model(run: Run, model: Model, rules: Rules | None = None) -> None:
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    # Fingerprint a copy as loading will build it: on the CPU, with no state left from training.
    copy = build_empty_model(run, type(model))
    copy.load_state_dict(weights)
    fingerprints: dict[str, Any] = {"labels": output_fingerprint.hash_labels(copy)}
    fingerprints |= {name: compute(copy) for name, compute in FINGERPRINT_FUNCTIONS.items()}
    # Finite weights can still overflow. −inf is allowed, since a model may mask a logit with it.
    if not all(x < math.inf for values in fingerprints["outputs"].values() for x in values):
        raise create_divergence_error()
    if rules:  # spotter's rules are validated again after each epoch
        run.write_json(CONFIG, replace(run.read_header(), rules=rules).to_json())
    write_tensors(run, WEIGHTS, weights, **{FINGERPRINTS_KEY: json.dumps(fingerprints)})


def create_divergence_error() -> InputError:
    return InputError(
        "after the epoch's last step, the weights or their outputs are not finite, so they were not"
        " saved; lower lr and encoder_lr"
    )


def read_fingerprints(run: Run) -> dict[str, Any]:
    with run.open_file(WEIGHTS) as path, safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        return migrations.migrate_fingerprints(json.loads(metadata.get(FINGERPRINTS_KEY, "{}")))


def build_empty_model(run: Run, model_class: type[Model]) -> Model:
    """Build a model with the run's architecture, for its weights to be loaded into."""
    header = run.read_header()
    tokenizer = run.read_tokenizer()
    with run.open_file(CONFIG), torch.random.fork_rng([]):  # restores torch's RNG state
        if "char_cnn" in header.encoder:
            encoder: Any = elmo.Elmo(header.encoder)
        else:
            with no_init_weights():
                architecture = AutoConfig.for_model(**header.encoder)
                bert = AutoModel.from_config(architecture, **pretrained.MODEL_OPTIONS)
            encoder = Encoder(bert, pretrained.create_tokenizer(tokenizer, bert), header.config)
        return model_class(header.config, header.labels, encoder)


def load_weights(run: Run, model: Model) -> None:
    header = run.read_header()
    with run.open_file(WEIGHTS) as path:
        weights = load_file(path)
    try:
        model.load_state_dict(migrations.migrate_weights(weights, model, header.format))
    except RuntimeError as error:
        cause = str(error).split("\n")[1].strip()[:120].rstrip(".")
        raise InputError(
            f"the weights in {run.directory / WEIGHTS} do not fit {type(model).__name__} ({cause});"
            f" undo any edit to its layers or their names, or to {CONFIG}"
        ) from None


def load_model(run: Run, device: torch.device | str) -> Model:
    """Load the selected epoch's model. It needs no file outside the run directory."""
    with memory.translate_oom_errors():
        return load_verified_model(run).to(device).eval()


def load_verified_model(run: Run) -> Model:
    """Load the model on the CPU. Raise if its outputs differ from the stored fingerprints."""
    header = run.read_header()
    model_class = get_model_class(header.config.model)
    # Only the class's name is compared, so a user may rename the file that defines it.
    if header.custom_class and str(header.custom_class).split(".")[-1] != model_class.__name__:
        raise InputError(
            f"{run.directory} was trained with the class {header.custom_class}, and the model"
            f" '{header.config.model}' is now the class {model_class.__name__}; rename it back"
        )
    model = build_empty_model(run, model_class)
    load_weights(run, model)
    stored = read_fingerprints(run)
    has_same_labels = stored["labels"] in (None, output_fingerprint.hash_labels(model))
    if not has_same_labels or has_changed(model, stored, "outputs", "decisions"):
        raise InputError(
            f"cannot load {run.directory}: {model_class.__name__} gives other outputs than when the"
            " run was trained, so its scores would be wrong; undo the edit to its code or to"
            f" {CONFIG}, or train again into another directory"
        )
    for tool, version in get_tool_versions(model).items():
        if (stored_version := header.tools.get(tool)) != version:
            logger.warning(f"the run's {tool} was {stored_version}, and this one is {version}")
    return model


def has_changed(model: Model, stored: dict[str, Any], *names: str) -> bool:
    """Whether the model no longer matches one of the stored fingerprints in `names`."""
    # A custom class may drop an output. Otherwise, a missing key would silently skip its check.
    allow_missing = type(model) not in BUILT_IN_MODELS.values()
    for name in [name for name in names if stored[name]]:
        actual = FINGERPRINT_FUNCTIONS[name](model)
        if not output_fingerprint.compare_fingerprints(stored[name], actual, allow_missing):
            return True
    return False


def load_model_to_resume(run: Run) -> Model:
    """A model whose training has changed still predicts correctly, but cannot be resumed."""
    model = load_verified_model(run)
    stored = read_fingerprints(run)
    if has_changed(model, stored, "loss"):
        cause = f"the loss of {type(model).__name__} has changed"
    elif has_changed(model, stored, "step"):
        cause = f"the gradients, dropout or learning rates of {type(model).__name__} have changed"
    else:
        return model
    raise InputError(
        f"cannot resume {run.directory}: {cause} since the run was trained; undo the edit,"
        " or choose another --out"
    )
