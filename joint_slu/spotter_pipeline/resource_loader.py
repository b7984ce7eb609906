"""The files that spotter's settings name: `labels` and `phrases`."""

import json
from pathlib import Path

import regex
import yaml

from joint_slu.errors import InputError, summarize_exception
from joint_slu.readers.json_reader import create_json_error
from joint_slu.readers.pretokenizer import to_nfc
from joint_slu.readers.schema import read_text, validate_pattern, validate_size
from joint_slu.spotter_pipeline.phrases import ENGLISH, compile_alternatives


def load_descriptions(path: str) -> dict[str, str]:
    """Load the --labels file: a JSON object that maps a label's name to a sentence."""
    if not path:
        return {}
    try:
        parsed = json.loads(read_text(Path(path).expanduser()))
    except (ValueError, RecursionError) as error:
        raise create_json_error(error, f"{path}, line {getattr(error, 'lineno', 1)}") from None
    if not isinstance(parsed, dict) or not all(isinstance(text, str) for text in parsed.values()):
        raise InputError(f'{path}: expected an object such as {{"refund": "asks for money back"}}')
    for name, text in parsed.items():
        validate_size(len(text), f"{path}, {name[:80]}")
    return {to_nfc(name.strip()): text for name, text in parsed.items()}


def load_phrases(path: str) -> dict[str, list[str]]:
    """Load the file of the setting `phrases`, whose lists replace those in english.yml."""
    if not path:
        return {}
    try:
        parsed = yaml.load(read_text(Path(path).expanduser()), yaml.BaseLoader)  # `no` stays a str
        for name, patterns in parsed.items():
            if name not in ENGLISH or not isinstance(patterns, list):
                raise ValueError(f"'{name}' is not a list named one of {', '.join(ENGLISH)}")
            compile_alternatives(list(map(validate_pattern, patterns)))
    except (yaml.YAMLError, regex.error, ValueError, TypeError, AttributeError) as error:
        cause = summarize_exception(error)
        raise InputError(f"{path}: not like spotter_pipeline/english.yml ({cause})") from None
    return parsed
