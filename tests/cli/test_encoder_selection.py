"""Selecting the multilingual encoder from the training texts."""

from argparse import Namespace

import pytest

from joint_slu.cli.data_check import select_encoder
from joint_slu.preprocessing.data_validation import MULTILINGUAL_ENCODER
from joint_slu.readers.loader import load

ENGLISH = {
    "medicines": "I need amoxicillin|How much naproxen|dosage for warfarin|renew prednisone",
    "servers": "please restart nginx|can you reboot postgres|logs for kubelet|ping redis",
}
NON_ENGLISH = {
    "Dutch": "dit is kapot|wanneer is de levering|is het vandaag of morgen|bedankt",
    "Afrikaans": "waar is my pakkie|kanselleer my bestelling|my kaart is gesteel",
    "Portuguese": "estado do pedido|quero um reembolso|a encomenda não chegou",
    "German and English": "where is my order|wann kommt meine Lieferung|bitte stornieren",
}


@pytest.mark.parametrize("name", ENGLISH | NON_ENGLISH)
def test_english_jargon_does_not_select_multilingual_encoder(make_config, tmp_path, capsys, name):
    texts = (ENGLISH | NON_ENGLISH)[name].split("|")
    splits = load([{"text": text, "intent": "request"} for text in texts])
    config = make_config("spotter")
    selected = select_encoder(Namespace(choose_encoder=True, out=tmp_path), config, splits)
    assert selected.encoder == (config.encoder if name in ENGLISH else MULTILINGUAL_ENCODER)
    assert (f"pass --encoder {config.encoder}" in capsys.readouterr().err) == (name in NON_ENGLISH)
