"""Downloading the named data sets into the cache, and writing files atomically."""

import hashlib
import json
import os
import secrets
from pathlib import Path

from joint_slu.errors import InputError, summarize_exception
from joint_slu.logging_utils import logger

# Each named data set's URL, at a fixed commit, and its files' hashes.
PUBLIC_DATASETS = json.loads(Path(__file__).with_name("public.json").read_text("utf-8"))
# It is beside the package in a clone, and inside it once installed.
SAMPLE_DIRECTORY = next(p / "sample" for p in Path(__file__).parents if (p / "sample").is_dir())
UPSTREAM_NAMES = {"MixATIS": "MixATIS_clean", "MixSNIPS": "MixSNIPS_clean"}
RETRY_STATUS_CODES = (408, 429, 500, 502, 503, 504)


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slu"


def download_dataset(name: str) -> Path:
    """Return a named data set's directory: in $SLU_DATA, or else downloaded into the cache."""
    if name == "sample":
        return SAMPLE_DIRECTORY
    if root := os.environ.get("SLU_DATA"):
        for candidate in (UPSTREAM_NAMES.get(name, name), name):  # the cleaned version first
            if (directory := Path(root).expanduser() / candidate).is_dir():
                return directory

    directory = get_cache_directory() / name
    source = PUBLIC_DATASETS[name]["source"]
    digests = PUBLIC_DATASETS[name]["sha256"]
    file_names = " and ".join(", ".join(digests).rsplit(", ", 1))
    advice = f"put {file_names} from {source}/ in {directory}"
    for file_name, digest in digests.items():
        path = directory / file_name
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest:
            continue
        content = download_bytes(f"{source}/{file_name}", f"{name}'s {file_name}", advice)
        if hashlib.sha256(content).hexdigest() != digest:
            raise InputError(f"{name}'s {file_name} arrived with the wrong SHA-256; {advice}")
        directory.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, content)
        logger.info(f"downloaded {path}")
    return directory


def download_bytes(url: str, description: str, advice: str) -> bytes:
    """GET `url`, retrying transient failures. `description` and `advice` form the error message."""
    from requests import Session  # imported here, since it is slow and rarely needed
    from requests.adapters import HTTPAdapter, Retry

    retry = Retry(3, backoff_factor=0.5, status_forcelist=RETRY_STATUS_CODES, raise_on_status=False)
    try:
        with Session() as session:
            session.mount(url, HTTPAdapter(max_retries=retry))
            response = session.get(url, timeout=30, stream=True)
            response.raise_for_status()
            return response.content
    except OSError as error:
        cause = summarize_exception(error)
        raise InputError(f"cannot download {description} ({cause}); {advice}") from None


def write_file_atomically(path: Path, content: bytes) -> None:
    """Write under a unique temporary name, and rename. A kill leaves the old file intact."""
    temporary = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {path} ({error.strerror}); check the directory and the free space."
            " Earlier saves are intact"
        ) from None
