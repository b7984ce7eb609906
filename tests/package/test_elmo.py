import json
import os
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from conftest import stop_after_one_epoch
from helpers import train_run

from joint_slu.elmo import Elmo
from joint_slu.encoder import load_encoder
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor

h5py = pytest.importorskip("h5py")

E, P, D, C, FILTERS = 3, 5, 6, 8, [[1, 2], [3, 4]]
ALLENAI = Path(os.environ.get("SLU_DATA", "."), "..", "elmo")  # allennlp's test_fixtures/elmo


def get_weight_shapes(E, P, D, filters):
    """The shape of each weight, by its name in AllenAI's file."""
    width = sum(filter_count for _, filter_count in filters)
    shapes = {"char_embed": [261, E], "CNN_proj/W_proj": [width, P], "CNN_proj/b_proj": [P]}
    for i, (length, filter_count) in enumerate(filters):
        shapes |= {f"CNN/W_cnn_{i}": [1, length, E, filter_count], f"CNN/b_cnn_{i}": [filter_count]}
    for i, part in product(range(2), ["carry", "transform"]):
        shapes |= {f"CNN_high_{i}/W_{part}": [width, width], f"CNN_high_{i}/b_{part}": [width]}
    for direction, layer in product(range(2), range(2)):
        cell = get_cell_name(direction, layer)
        shapes |= {f"{cell}/W_0": [2 * P, 4 * D], f"{cell}/B": [4 * D], f"{cell}/W_P_0": [D, P]}
    return shapes


def get_cell_name(direction, layer):
    return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"


@pytest.fixture(scope="module")
def elmo_weights():
    shapes = get_weight_shapes(E, P, D, FILTERS)
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.6, shape).astype("float32") for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def elmo_directory(elmo_weights, tmp_path_factory):
    """A small ELMo with random weights."""
    directory = tmp_path_factory.mktemp("elmo")
    with h5py.File(directory / "weights.hdf5", "w") as file:
        file.update(elmo_weights)
    lstm = dict(dim=D, projection_dim=P, n_layers=2, cell_clip=1, proj_clip=0.8)
    cnn = dict(filters=FILTERS, n_highway=2, max_characters_per_token=C, activation="relu")
    options = {"lstm": lstm | {"use_skip_connections": True}, "char_cnn": cnn}
    (directory / "options.json").write_text(json.dumps(options))
    return directory


def apply_sigmoid(x):
    return 1 / (1 + np.exp(-x))


def embed_word(w, word_bytes):
    e = w["char_embed"][([258, *word_bytes[: C - 2], 259] + [260] * C)[:C]]
    x = np.array([
        max(0, *((e[t : t + length] * w[f"CNN/W_cnn_{i}"][0, :, :, k]).sum()
                 + w[f"CNN/b_cnn_{i}"][k] for t in range(C - length + 1)))
        for i, (length, n) in enumerate(FILTERS) for k in range(n)
    ])  # fmt: skip
    for name in ("CNN_high_0", "CNN_high_1"):
        gate = apply_sigmoid(x @ w[f"{name}/W_carry"] + w[f"{name}/b_carry"])
        transformed = np.maximum(0, x @ w[f"{name}/W_transform"] + w[f"{name}/b_transform"])
        x = gate * transformed + (1 - gate) * x
    return x @ w["CNN_proj/W_proj"] + w["CNN_proj/b_proj"]


def run_lstm(w, name, xs):
    h, c = np.zeros(P), np.zeros(D)
    for x in xs:
        i, u, f, o = np.split(np.concatenate([x, h]) @ w[f"{name}/W_0"] + w[f"{name}/B"], 4)
        c = np.clip(apply_sigmoid(f + 1) * c + apply_sigmoid(i) * np.tanh(u), -1, 1)
        h = np.clip(apply_sigmoid(o) * np.tanh(c) @ w[f"{name}/W_P_0"], -0.8, 0.8)
        yield h


def test_elmo_layers_match_the_reference_in_a_padded_batch(
    elmo_directory, elmo_weights, make_config
):
    w = elmo_weights
    batch = [("to", "Zürich-Oerlikon", "to"), ("hi",)]
    elmo = load_encoder(make_config("graph2seq", encoder=str(elmo_directory)))
    for words, actual in zip(batch, elmo(batch), strict=True):
        x = np.array([embed_word(w, s) for s in [[256], *map(str.encode, words), [257]]])
        halves = []
        for direction, order in enumerate((1, -1)):
            first = np.array([*run_lstm(w, get_cell_name(direction, 0), x[::order])])
            second = np.array([*run_lstm(w, get_cell_name(direction, 1), first)]) + first
            halves.append(np.stack([x, first[::order], second[::order]], 1))
        np.testing.assert_allclose(actual, np.concatenate(halves, -1)[1:-1], atol=1e-4)


@pytest.mark.skipif(not (ALLENAI / "lm_weights.hdf5").exists(), reason="needs AllenAI's fixtures")
def test_elmo_matches_allenai_when_state_is_carried_over(make_config, monkeypatch):
    elmo = load_encoder(make_config("graph2seq", encoder=str(ALLENAI)))
    last_states = {}

    def get_carried_state(cell, x):
        return last_states.get(cell) or Elmo.create_initial_state(elmo, cell, x)

    def run_and_record_cell(cell, *args):
        last_states[cell] = Elmo.run_lstm_cell(elmo, cell, *args)
        return last_states[cell]

    monkeypatch.setattr(elmo, "create_initial_state", get_carried_state)
    monkeypatch.setattr(elmo, "run_lstm_cell", run_and_record_cell)
    for k, sentences in enumerate(json.loads((ALLENAI / "sentences.json").read_text())):
        last_states.clear()
        with h5py.File(ALLENAI / f"lm_embeddings_{k}.hdf5") as file:
            for i, sentence in enumerate(sentences):
                [actual] = elmo([tuple(sentence.split())])
                np.testing.assert_allclose(actual[:, -1], np.hstack(file[str(i)]), atol=1e-5)


def test_elmo_is_downloaded_once_and_a_run_resumes_without_the_cache(
    elmo_directory, elmo_weights, make_config, small_splits, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    config = make_config("graph2seq", encoder="elmo", graph="window")
    handler = partial(SimpleHTTPRequestHandler, directory=elmo_directory)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr("joint_slu.elmo.URL_PREFIX", f"http://127.0.0.1:{server.server_port}/")
        expected = train_run(config, small_splits, tmp_path / "uninterrupted", device="cpu")
        server.shutdown()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("joint_slu.logging_utils.EpochLogger.log_epoch", stop_after_one_epoch)
        train_run(config, small_splits, tmp_path / "run", device="cpu")
    shutil.rmtree(tmp_path / "cache")
    assert train_run(config, small_splits, tmp_path / "run", resume=True, device="cpu") == expected
    predictor = Predictor(tmp_path / "run", "cpu")
    assert predictor("play jazz")["intents"]
    assert torch.equal(predictor.model.encoder.char_embed, torch.tensor(elmo_weights["char_embed"]))


@pytest.mark.parametrize(
    "model, settings, message",
    [("tfmn", {}, "ELMo is for --model graph2seq"), ("graph2seq", {"frozen": 0.0}, "stays frozen")],
)
def test_elmo_rejects_unsupported_settings(make_config, model, settings, message):
    with pytest.raises(InputError, match=message):
        load_encoder(make_config(model, encoder="elmo", **settings))


ERROR_PAGE = b"<html>Sign in to this network</html>"


@pytest.mark.parametrize("second_download_fails", [False, True])
def test_error_page_is_not_cached(make_config, tmp_path, monkeypatch, second_download_fails):
    second = InputError("cannot download ELMo") if second_download_fails else ERROR_PAGE
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("joint_slu.elmo.download_bytes", Mock(side_effect=[ERROR_PAGE, second]))
    with pytest.raises(InputError, match="cannot (down)?load ELMo"):
        load_encoder(make_config("graph2seq", encoder="elmo"))
    assert not list((tmp_path / "slu" / "elmo").iterdir())


def test_corrupt_cache_is_downloaded_again(elmo_directory, make_config, tmp_path, monkeypatch):
    contents = [(elmo_directory / name).read_bytes() for name in ("options.json", "weights.hdf5")]
    cached = shutil.copytree(elmo_directory, tmp_path / "slu" / "elmo") / "weights.hdf5"
    cached.write_bytes(ERROR_PAGE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("joint_slu.elmo.download_bytes", Mock(side_effect=contents))
    load_encoder(make_config("graph2seq", encoder="elmo"))
    assert cached.read_bytes() == contents[1]
