"""TypedTextTokenizer against the tokenizer's own encoding of the full text."""

import random

import pytest
from helpers import generate_text
from transformers import AutoTokenizer

from joint_slu.preprocessing.data_validation import MULTILINGUAL_ENCODER
from joint_slu.readers.pretokenizer import WordSplitter
from joint_slu.spotter_pipeline.tokenization import TypedTextTokenizer

SPLITTER = WordSplitter(False, True, "", [], is_fine=True, keeps_spacing=True)


def load_tokenizer(name):
    return TypedTextTokenizer(AutoTokenizer.from_pretrained(name).backend_tokenizer, 512)


def tokenize_text(tokenizer, text):
    ids, starts = tokenizer.encode_utterance(tuple(word.form for word in SPLITTER(text)))
    tokens = list(map(tokenizer.backend.id_to_token, ids))
    return tokens[1:-1], [tokens[i] for i in starts]


@pytest.mark.parametrize("multilingual", [False, True])
def test_encode_utterance_matches_encoding_of_full_text(tiny_encoder, multilingual):
    tokenizer = load_tokenizer(MULTILINGUAL_ENCODER if multilingual else tiny_encoder)
    rng = random.Random(0)
    texts = [
        "5kg at -18, Ada's",
        "我想去北京的票。",
        "서울에 가는 표",
        *(generate_text(rng)[0] for _ in range(300)),
    ]
    checked_count = 0
    for text in (" ".join(text.split()) for text in texts):
        encoding = tokenizer.backend.encode(text, add_special_tokens=False)
        if tokenizer.unk_id not in encoding.ids:
            assert tokenize_text(tokenizer, text)[0] == encoding.tokens, text
            checked_count += 1
    assert checked_count > 100


def test_word_start_is_subword_with_first_character():
    tokenizer = load_tokenizer(MULTILINGUAL_ENCODER)
    assert tokenize_text(tokenizer, "서울에")[1] == ["▁서울", "▁서울", "에"]
    assert tokenize_text(tokenizer, "去北京 -18")[1][1:] == ["北京", "北京", "-18", "-18"]


def test_unknown_emoji_is_encoded_by_name(tiny_encoder):
    tokenizer = load_tokenizer(tiny_encoder)
    assert tokenize_text(tokenizer, "👍🏽")[0] == ["thumbs", "up", "sign"]
    assert tokenize_text(tokenizer, "no👎!") == (
        ["no", "thumbs", "down", "sign", "!"],
        ["no", "thumbs", "!"],
    )
