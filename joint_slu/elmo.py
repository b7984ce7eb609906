"""ELMo, from "Deep contextualized word representations" (Peters et al., 2018).

    a word's bytes ─ convolutions ─ max ─ highways ─ x ─┬─ LSTM ─ LSTM, left to right ─┬─ 3 layers
                                                        └─ LSTM ─ LSTM, right to left ─┘

It is frozen, so its weights are buffers, under the names that AllenAI's file gives them.

Shapes: B utterances, N words, C characters, E a character's width, P the projections' width,
D the cells' width.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, models, processors
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from joint_slu.config import Config
from joint_slu.download import download_bytes, get_cache_directory, write_file_atomically
from joint_slu.errors import InputError, summarize_exception
from joint_slu.logging_utils import logger
from joint_slu.slu import Words
from joint_slu.tokenization import MAX_WORDS, SubwordTokenizer

URL_PREFIX = (
    "https://allennlp.s3.amazonaws.com/models/elmo/2x4096_512_2048cnn_2xhighway"
    "/elmo_2x4096_512_2048cnn_2xhighway_"
)
# The characters are the 256 bytes, and these.
BEGIN_SENTENCE, END_SENTENCE, BEGIN_WORD, END_WORD, PADDING = range(256, 261)
State = tuple[Tensor, Tensor]  # an LSTM's output (B, P) and cell (B, D)


class Elmo(nn.Module):
    def __init__(self, architecture: dict[str, Any]) -> None:
        """`architecture` holds AllenAI's options, and the size of each weight."""
        super().__init__()
        self.tokenizer = create_word_tokenizer()
        self.architecture = architecture
        self.cnn, self.lstm = architecture["char_cnn"], architecture["lstm"]
        self.num_layers = self.lstm["n_layers"]
        self.hidden_size = 2 * self.lstm["projection_dim"]
        for name, size in architecture["sizes"].items():
            self.register_buffer(name, torch.zeros(size))

    @property
    def device(self) -> torch.device:
        return self.get_buffer("char_embed").device

    def encode_characters(self, words: Words) -> Tensor:
        """(N + 2, C): the words between two boundary tokens, each truncated or padded to C."""
        C = self.cnn["max_characters_per_token"]
        encoded = [[BEGIN_SENTENCE], *(list(w.encode())[: C - 2] for w in words), [END_SENTENCE]]
        return torch.tensor(
            [[BEGIN_WORD, *word, END_WORD] + [PADDING] * (C - 2 - len(word)) for word in encoded]
        )

    def embed_words(self, characters: Tensor) -> Tensor:
        """(N, C) -> (N, P): each word from its characters alone."""
        w = self.get_buffer
        activation = torch.relu if self.cnn["activation"] == "relu" else torch.tanh
        e = F.embedding(characters, w("char_embed")).mT  # (N, E, C)
        features = []
        for i in range(len(self.cnn["filters"])):  # each detects n-grams of one length
            kernel = w(f"CNN/W_cnn_{i}")[0].permute(2, 1, 0)  # (filters, E, length)
            features.append(activation(F.conv1d(e, kernel, w(f"CNN/b_cnn_{i}")).amax(-1)))
        x = torch.cat(features, dim=-1)
        for i in range(self.cnn["n_highway"]):  # a gate blends x with a transformation of it
            gate = (x @ w(f"CNN_high_{i}/W_carry") + w(f"CNN_high_{i}/b_carry")).sigmoid()
            new = (x @ w(f"CNN_high_{i}/W_transform") + w(f"CNN_high_{i}/b_transform")).relu()
            x = gate * new + (1 - gate) * x
        return x @ w("CNN_proj/W_proj") + w("CNN_proj/b_proj")

    def run_lstm_cell(self, cell: str, x: Tensor, state: State) -> State:
        """One word of one LSTM. Its wide cell is projected down to P, and both are clipped."""
        w, (h, c) = self.get_buffer, state
        i, u, f, o = (torch.cat([x, h], dim=-1) @ w(f"{cell}/W_0") + w(f"{cell}/B")).chunk(4, -1)
        c = (f + 1).sigmoid() * c + i.sigmoid() * u.tanh()  # the file omits the forget bias
        c = c.clamp(-self.lstm["cell_clip"], self.lstm["cell_clip"])
        h = (o.sigmoid() * c.tanh()) @ w(f"{cell}/W_P_0")
        return h.clamp(-self.lstm["proj_clip"], self.lstm["proj_clip"]), c

    def create_initial_state(self, cell: str, x: Tensor) -> State:
        """Always zeros. AllenAI carries it over, which makes an output depend on earlier inputs."""
        return torch.zeros_like(x), x.new_zeros(len(x), self.lstm["dim"])

    def run_lstm_stack(self, direction: int, x: Tensor) -> Tensor:
        """(B, N, P) -> (B, N, layers, P): x, and the output of each LSTM of one direction."""
        layers = [x]
        for layer in range(self.num_layers):
            cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
            state, outputs = self.create_initial_state(cell, x[:, 0]), []
            for word in layers[-1].unbind(1):
                state = self.run_lstm_cell(cell, word, state)
                outputs.append(state[0])
            h = torch.stack(outputs, dim=1)
            skip = layer > 0 and self.lstm["use_skip_connections"]
            layers.append(h + layers[-1] if skip else h)
        return torch.stack(layers, dim=2)

    def forward(self, batch: Sequence[Words]) -> list[Tensor]:
        """(N, layers, 2P) for each utterance. Padding comes last, so it reaches no word."""
        characters = torch.cat([self.encode_characters(words) for words in batch])
        distinct, indices = characters.unique(dim=0, return_inverse=True)
        x = self.embed_words(distinct.to(self.device))[indices]
        rows = x.split([len(words) + 2 for words in batch])
        forward = self.run_lstm_stack(0, pad_sequence(list(rows), batch_first=True))
        reversed_rows = [row.flip(0) for row in rows]
        backward = self.run_lstm_stack(1, pad_sequence(reversed_rows, batch_first=True))
        return [
            torch.cat([a[: len(row)], b[: len(row)].flip(0)], dim=-1)[1:-1].float()
            for a, b, row in zip(forward, backward, rows, strict=True)
        ]


def is_elmo(encoder: str) -> bool:
    return encoder.lower() == "elmo" or any(Path(encoder).glob("*.hdf5"))


def create_word_tokenizer() -> SubwordTokenizer:
    """ELMo reads characters, so to the rest of the code each word is one token."""
    backend = Tokenizer(models.WordLevel({"word": 0, "<S>": 1, "</S>": 2}, "word"))
    boundaries = [("<S>", 1), ("</S>", 2)]
    backend.post_processor = processors.TemplateProcessing("<S> $A </S>", None, boundaries)
    tokenizer = SubwordTokenizer(backend, MAX_WORDS + 2)
    tokenizer.unk_id = -1  # no word is unknown
    return tokenizer


def validate_elmo_config(config: Config) -> None:
    if config.model_spec.base != "graph2seq":
        raise InputError(f"{config.model} needs a transformer; ELMo is for --model graph2seq")
    if config.frozen < 1:
        raise InputError("ELMo stays frozen; use another recipe, or --set frozen=1")


def load_elmo(config: Config) -> Elmo:
    """ELMo with its pretrained weights: from a directory, from the cache, or downloaded."""
    validate_elmo_config(config)
    if Path(config.encoder).is_dir():
        return read_elmo(Path(config.encoder), f"check the two files in {config.encoder}")
    directory = get_cache_directory() / "elmo"
    advice = "try again, or give --encoder a directory with its two files"
    with suppress(InputError):
        return read_elmo(directory, advice)
    logger.info(f"downloading ELMo; later runs read it from {directory}")
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory) as temporary:
        for name in ("options.json", "weights.hdf5"):
            content = download_bytes(URL_PREFIX + name, f"ELMo's {name}", advice)
            write_file_atomically(Path(temporary, name), content)
        elmo = read_elmo(Path(temporary), advice)
        for path in Path(temporary).iterdir():  # cached only now that both files have opened
            path.replace(directory / path.name)
    return elmo


def read_elmo(directory: Path, advice: str) -> Elmo:
    import h5py

    options = next(directory.glob("*options.json"), directory / "options.json")
    weights = next(directory.glob("*weights.hdf5"), directory / "weights.hdf5")
    try:
        with h5py.File(weights) as file:
            file.visit((names := list[str]()).append)
            arrays = {k: file[k][()] for k in names if isinstance(file[k], h5py.Dataset)}
        sizes = {name: list(array.shape) for name, array in arrays.items()}
        elmo = Elmo(json.loads(options.read_text("utf-8-sig")) | {"sizes": sizes})
        elmo.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        elmo([("a",)])  # mismatched files fail here
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"cannot load ELMo ({summarize_exception(error)}); {advice}") from None
    return elmo
