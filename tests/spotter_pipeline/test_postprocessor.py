"""The clause rules, around a mock classifier that matches keywords and ignores negation."""

from dataclasses import replace
from functools import partial

import pytest
from conftest import make_row
from keywords import (
    INTENTS,
    build_postprocessor,
    classify_by_keywords,
    create_postprocessor,
    extract_requests,
    process_text,
)

from joint_slu.preprocessing.edit_distance import is_one_edit_apart
from joint_slu.spotter_pipeline.rule_state import Rules
from joint_slu.spotter_pipeline.spelling import build_vocabulary


@pytest.fixture
def make_postprocessor(tokenizer):
    return partial(create_postprocessor, tokenizer)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("call a taxi and play jazz", "taxi; play"),
        ("call a taxi。then play jazz", "taxi; play"),
        ("call a taxi, play jazz", "taxi"),  # several requests need a connective
        ("call a taxi, play jazz & send 50", "taxi; play; pay 50"),
        ("send 50 to Ann and send 20 to Bo", "pay 50 Ann; pay 20 Bo"),
        ("send 50, to Ann, and call a taxi", "pay 50 Ann; taxi"),
        ("for Ann, send 50 and call a taxi", "pay Ann 50; taxi"),
        ("I need a taxi, get me a taxi", "taxi"),
        ("play rock and taxi", "play rock and taxi"),
        ("tell Ann to call a taxi and play jazz", "message Ann; play"),
        ('send "hello, call a taxi"', "pay"),
        ("nope I don't want to send 50", ""),
        ("Hi. Don't call a taxi", ""),
        ("nah don't call a taxi", ""),
        ("for now I don't want to send 50", ""),
        ("I'm not calling a taxi", ""),
        ("I'm not seeing my balance", "balance"),
        ("no taxi has come", "taxi"),
        ("no transfer for now, to Ann or a taxi", ""),
        ("hi, thanks", "greet"),
        ("don't send 50 to Ann", ""),
        ("i wont send 50 to Ann", ""),
        ("Please do NOT call a taxi", ""),
        ("no need to call a taxi", ""),
        ("I don’t want to send 50, just call a taxi", "taxi"),
        ("send 50, don't call a taxi, to Ann", "pay 50"),  # a refusal extends to the end
        ("I don't want your emails", "unsubscribe"),
        ("I can't send 50", "pay 50"),
        ("I don't know my balance", "balance"),
        ("never got my parcel", "parcel"),
        ("my parcel never arrived", "parcel"),
        ("I didn't get my parcel", "parcel"),
        ("don't forget to call a taxi", "taxi"),
        ("send 50 to Ann, oh never mind", ""),
        ("send 50 to Ann never mind", ""),
        ("send 50... actually forget it, call a taxi", "taxi"),
        ("I left the garage unlocked, please lock it", "lock"),
        ("play jazz and lock it", "play; lock"),
        ("what is my blaance", "balance"),
        ("what is my blaanec", ""),
        ("what is my balanc", ""),  # which is in a slot
        ("don't show my blaance", ""),
        ("it is ann@blaance.com", ""),
        ("it is @blaance", ""),
        ("see example.com/blaance", ""),
        ("me@example.com wants the blaance.", "balance"),
        ("don´t send 50 to Ann", ""),
        ("- don't send 50 to Ann", ""),
        ("do not, under any circumstances, send 50", ""),
        ("don't add milk, eggs or bread", ""),
        ("don't send 50, or call a taxi", ""),
        ("don't send 50. send 20", "pay 20"),
        ("don't send 50\ncall a taxi", "taxi"),
        ("I won't be able to send it until Thursday", "pay"),
        ('play "Don\'t Stop Me Now"', "play Don't Stop Me Now"),
        ('add a 55" tv and play a 7" single', "add 55; play 7"),
        ("send 3.50 and call a taxi", "pay 3.50; taxi"),
        ("the door is unlocked, lock it", "lock door"),
        ("cancel it, I have the receipt here, and call a taxi", "cancel"),
        ("call a taxi, perhaps that would be best, and play jazz", "taxi"),
        ("the balance and parcel", "balance"),
        ("play some R&taxi music", "play"),
        ("call a taxi, by noon, and play jazz", "taxi; play"),
    ],
)
def test_postprocessor_extracts_requests(make_postprocessor, text, expected):
    assert extract_requests(make_postprocessor(), text) == expected


@pytest.mark.parametrize(
    "setting, text, expected",
    [
        ({"mix": False}, "call a taxi and play jazz", "taxi"),
        ({"negation": 0.0}, "don't call a taxi, never mind", "taxi"),
        ({"spelling": False}, "my blaance", ""),
        ({"rules": Rules(phrases={"joining": ["und"]})}, "a taxi und play it", "taxi; play"),
        ({"rules": Rules(phrases={"refusals": []})}, "don't call a taxi", "taxi"),
    ],
)
def test_setting_changes_rule(make_postprocessor, setting, text, expected):
    assert (
        extract_requests(make_postprocessor(**setting), text)
        == expected
        != extract_requests(make_postprocessor(), text)
    )


def test_typo_correction_skips_negations_and_texts_with_intent(make_postprocessor):
    texts = ("my blaance", "send my blaance", "nevr see blaance")
    corrections = [process_text(make_postprocessor(), text).corrections for text in texts]
    assert corrections == [{1: "balance"}, {}, {2: "balance"}]


def test_exemption_covers_only_example_text(tokenizer):
    rows = [{"text": "call a taxi", "intent": "taxi"}]
    rows.append({"text": "i don't want this order anymore", "intent": "cancel"})
    postprocessor, notes = build_postprocessor(tokenizer, rows)
    assert notes == ["data[1]: it looks like a refusal, but stays cancel"]
    assert extract_requests(postprocessor, "I dont want this order anymore, thanks") == "cancel"
    assert extract_requests(postprocessor, "don't cancel my order") == ""
    assert extract_requests(postprocessor, "cancel my order, don't send 50 to Ann") == "cancel"
    assert "anymore" not in str(postprocessor.rules)


@pytest.mark.parametrize("phrase", ["Vergiss es", "c'est annulé", "算了", "zurück (bitte)"])
def test_custom_phrase_matches_literally(make_postprocessor, phrase):
    text = f"call a taxi, {phrase}"
    assert extract_requests(make_postprocessor(), text) == "taxi"
    assert (
        extract_requests(make_postprocessor(Rules(phrases={"retractions": [phrase]})), text) == ""
    )


def test_is_one_edit_apart_accepts_only_single_edits():
    typos = ["balnce", "balannce", "blaance", "valance", "balance", "alancex", "bxlancx"]
    assert [is_one_edit_apart(typo, "balance") for typo in typos] == [True] * 4 + [False] * 3
    assert not is_one_edit_apart("emre", "here")


def test_build_vocabulary_excludes_personal_data(tokenizer):
    texts = ["Pay john/B-name okonkwo 北 now", "now pay john okonkwo 北", "I have cancer"]
    texts += ["i have cancer !", "ask Miller now", "tell Dr . Miller"]
    assert build_vocabulary(list(map(make_row, texts)), tokenizer) == ["now", "pay", "北"]


def test_bare_value_has_no_intent_unless_examples_label_one(make_postprocessor, tokenizer):
    def classify_as_inform(words):
        return replace(classify_by_keywords(words), intents={"inform": 0.9})

    result = process_text(make_postprocessor(classify=classify_as_inform), "Ann!")
    assert (result.intents, result.tags) == ({}, ["B-name", "O"])
    postprocessor, _ = build_postprocessor(
        tokenizer, [{"text": "[Bo](name)", "intent": "inform"}], classify_as_inform
    )
    assert process_text(postprocessor, "Ann!").intents == {"inform": 0.9}


def classify_every_keyword(words):
    intents = {INTENTS[word]: 0.9 for word in words if word in INTENTS}
    return replace(classify_by_keywords(words), intents=intents, word_intents={})


def test_quoted_message_is_not_request(make_postprocessor):
    postprocessor = make_postprocessor(classify=classify_every_keyword)
    assert (
        extract_requests(postprocessor, "tell Ann to call a taxi. then play jazz")
        == "message Ann; play"
    )
    assert extract_requests(postprocessor, 'tell Ann "call a taxi"') == "message Ann"


def test_greeting_is_kept_if_predicted_with_another_intent(make_postprocessor):
    assert (
        extract_requests(make_postprocessor(classify=classify_every_keyword), "hi, call a taxi")
        == "greet; taxi"
    )
