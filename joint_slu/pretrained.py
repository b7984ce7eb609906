"""A transformer and its tokenizer, from a directory, the model cache or the Hugging Face hub."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub import constants
from tokenizers import Tokenizer, normalizers
from transformers import AutoConfig, AutoModel, AutoTokenizer

from joint_slu.config import BERT
from joint_slu.download import RETRY_STATUS_CODES
from joint_slu.errors import InputError, raise_if_import_error, summarize_exception
from joint_slu.logging_utils import logger
from joint_slu.tokenization import SubwordTokenizer

MODEL_OPTIONS: dict[str, Any] = {"dtype": torch.float32, "attn_implementation": "eager"}
PROBE_TIMEOUT = 60  # seconds
MAX_CLIENT_TIMEOUT = 86_400  # seconds. Over 2³¹ ms overflows in the client's connect


@contextmanager
def suppress_library_logging() -> Iterator[None]:
    """Hide the libraries' notices and transformers' own progress bars, but not a download's."""
    libraries = transformers.logging, huggingface_hub.logging
    levels = [library.get_verbosity() for library in libraries]
    hook = transformers.logging.set_tqdm_hook(lambda bar, a, kw: bar(*a, **kw | {"disable": True}))
    for library in libraries:
        library.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(hook)
        for library, level in zip(libraries, levels, strict=True):
            library.set_verbosity(level)


@suppress_library_logging()
def load_pretrained[T](name: str, part: str, read: Callable[..., T]) -> T:
    """Return `read(name)`, which loads `part` of the encoder. Any failure is an InputError."""
    # The cache comes first: with no network, the hub's client retries each file for minutes.
    with suppress(Exception):
        return read(name, local_files_only=True)
    try:
        if not Path(name).is_dir():
            probe_hub(name)
            constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_CLIENT_TIMEOUT)
            logger.info(f"downloading the encoder {name} ({part}) into the cache")
        return read(name)
    except InputError:
        raise
    except huggingface_hub.errors.GatedRepoError:
        raise InputError(
            f"the encoder '{name}' is gated; accept its terms on its page, and run: hf auth login"
        ) from None
    except Exception as error:  # the hub, the file formats and each model raise their own
        raise_if_import_error(error)
        suspect = "the directory" if Path(name).is_dir() else "the name and the network"
        raise InputError(
            f"cannot load the encoder '{name}' ({summarize_exception(error)}); check {suspect},"
            f" or give --encoder a saved model's directory or a name such as {BERT}"
        ) from None


def probe_hub(name: str) -> None:
    """Send one request, to fail immediately if the hub is unreachable or has no such model."""
    url = huggingface_hub.hf_hub_url(name, "config.json")
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=PROBE_TIMEOUT)
    except huggingface_hub.errors.HfHubHTTPError as error:
        if error.response.status_code not in RETRY_STATUS_CODES:  # the client retries these
            raise


def read_transformer(name: str, **options: Any) -> Any:
    options |= MODEL_OPTIONS
    bert, loading_info = AutoModel.from_pretrained(name, output_loading_info=True, **options)
    if any("pooler" not in key for key in loading_info["missing_keys"]):
        raise ValueError("some of its weights are missing")
    for weight in bert.parameters():  # a .bin file may hold transposed views
        weight.data = weight.data.contiguous()
    return bert


def read_tokenizer(name: str, **options: Any) -> SubwordTokenizer:
    """Read the tokenizer, and check the architecture. No weight is loaded."""
    architecture = AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
    architecture_error = InputError(
        f"the encoder '{name}' ({architecture.model_type}) is not built like BERT, a stack of"
        f" encoder layers that reads [CLS] text [SEP]; give --encoder a model such as {BERT}"
    )
    with torch.device("meta"):
        bert = AutoModel.from_config(architecture)
    if architecture.is_encoder_decoder or not hasattr(bert, "embeddings"):
        raise architecture_error
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True, **options)
    except ValueError as error:
        if "tiktoken" not in str(error):  # the last thing that transformers tries on a .model file
            raise
        raise ValueError(
            "its tokenizer is a SentencePiece model, with no tokenizer.json; to read that,"
            " run: pip install sentencepiece protobuf"
        ) from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(
            f"the encoder '{name}' has no fast tokenizer (tokenizer.json), which a run needs;"
            " choose another, such as FacebookAI/xlm-roberta-base"
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("its tokenizer's files are missing")
    if tokenizer.encode("") != [tokenizer.cls_token_id, tokenizer.sep_token_id]:
        raise architecture_error
    if len(tokenizer) > architecture.vocab_size:
        raise InputError(
            f"the encoder '{name}' has a tokenizer of {len(tokenizer):,} tokens, and embeddings for"
            f" {architecture.vocab_size:,}; save it with its own tokenizer, or after"
            " resize_token_embeddings"
        )
    return create_tokenizer(ensure_prefix_space(tokenizer.backend_tokenizer), bert)


def create_tokenizer(backend: Tokenizer, bert: Any) -> SubwordTokenizer:
    # RoBERTa numbers its positions from just past the padding index.
    reserved_positions = getattr(bert.embeddings, "padding_idx", -1) + 1
    max_tokens = bert.config.max_position_embeddings - reserved_positions
    return SubwordTokenizer(backend, max_tokens, bert.config.pad_token_id or 0)


def ensure_prefix_space(backend: Tokenizer) -> Tokenizer:
    """Encode a lone word as it is in a sentence, which not every add_prefix_space achieves."""
    backend.no_padding()
    alone, twice = (backend.encode(text, add_special_tokens=False).ids for text in ("a", "a a"))
    if twice != alone * 2:
        existing = [backend.normalizer] if backend.normalizer else []
        backend.normalizer = normalizers.Sequence([*existing, normalizers.Prepend(" ")])
    return backend
