"""Reusing a trained run's encoder."""

import shutil

import pytest
import torch
from helpers import train_run
from transformers import AutoModel, AutoTokenizer

from joint_slu import InputError, Predictor, fit
from joint_slu.encoder import Encoder


@pytest.mark.parametrize("name", [None, "FacebookAI/roberta-base"])
def test_saved_encoder_loads_in_transformers_and_as_an_encoder(
    make_config, other_encoder, small_splits, tmp_path, name
):
    config = make_config(epochs=1, **{"encoder": other_encoder(name)} if name else {})
    train_run(config, small_splits, tmp_path / "run", device="cpu")
    model = Predictor(tmp_path / "run", "cpu").model
    model.encoder.save_pretrained(tmp_path / "encoder")

    utterances = [("play", "some", "bebop"), ("hi",)]
    inputs = model.prepare(utterances)
    expected = model.encoder.compute_hidden_states(inputs)[-1]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "encoder")
    batch = tokenizer(list(map(" ".join, utterances)), padding=True, return_tensors="pt")
    assert torch.equal(batch.input_ids, inputs.input_ids) and tokenizer.mask_token
    actual = AutoModel.from_pretrained(tmp_path / "encoder")(**batch).last_hidden_state
    torch.testing.assert_close(actual, expected)

    reloaded = Encoder.pretrained(make_config(encoder=str(tmp_path / "encoder")))
    assert reloaded.tokenizer(utterances).input_ids.tolist() == inputs.input_ids.tolist()
    torch.testing.assert_close(reloaded.state_dict(), model.encoder.state_dict())


@pytest.mark.parametrize("subdirectory", ["", "seed1"])
def test_run_directory_as_encoder_names_save_pretrained(trained_run, tmp_path, subdirectory):
    run_directory = shutil.copytree(trained_run("tfmn"), tmp_path / "run" / subdirectory)
    with pytest.raises(InputError, match="is a run directory") as error:
        fit("sample", model="tfmn", encoder=str(tmp_path / "run"), out=tmp_path / "new")
    call = f"Predictor({str(run_directory)!r}).model.encoder.save_pretrained("
    assert call in str(error.value)
