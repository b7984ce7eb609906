"""Spotter end to end, through the commands and the Python API."""

import json
from argparse import Namespace

import pytest
from conftest import create_loader, make_row
from helpers import write_examples

import predict
import train
from joint_slu import evaluate, fit, slu
from joint_slu.cli.data_check import select_encoder
from joint_slu.inference.predictor import Predictor
from joint_slu.preprocessing.data_validation import MULTILINGUAL_ENCODER
from joint_slu.readers import loader
from joint_slu.readers.pretokenizer import strip_attached
from joint_slu.reports import explanation
from joint_slu.runs import run_directory as runs


def test_predict_returns_intents_only_for_in_domain_text(run_command, spotter_run):
    texts = ["Play some jazz!", "hello", "why do cats purr", "xkcdq zzzrt", ""]
    frames = run_command(predict, spotter_run, *texts).parse_rows()
    names = [[intent["name"] for intent in frame["intents"]] for frame in frames]
    assert names == [["play_music"], ["greet"], [], [], []]
    assert [len(frame["ranking"]) for frame in frames] == [5, 5, 5, 5, 0]
    assert frames[0]["ranking"][0] == frames[0]["intents"][0]
    assert run_command(predict, spotter_run, texts[2], "--threshold", 0).parse_rows()[0]["intents"]
    assert Predictor(spotter_run, threshold=1)(texts[0])["intents"] == []


def test_requests_are_ordered_and_have_separate_slots(spotter_run):
    def get_requests(text):
        return [
            (r["intent"], text[r["start"] : r["end"]], *(s["value"] for s in r["slots"]))
            for r in predictor(text)["requests"]
        ]

    predictor = Predictor(spotter_run)
    assert get_requests("play some jazz and then play some blues") == [
        ("play_music", "play some jazz", "jazz"),
        ("play_music", "play some blues", "blues"),
    ]
    polite = "hello, play some jazz, thanks"
    assert get_requests(polite) == [("play_music", polite, "jazz")]


def test_train_accepts_none_intent_shots_and_labels(run_command, tiny_encoder, tmp_path):
    rows = [f"{name} {i},{name}" for name in ("pay", "other") for i in range(9)]
    (data := tmp_path / "a.csv").write_text("\n".join(["text,intent", *rows]))
    (labels := tmp_path / "labels.json").write_text(json.dumps({"pay": "Sends money", "py": ""}))
    args = ["--data", data, "--encoder", tiny_encoder, "--out", tmp_path / "run", "--shots", 6]
    args += ["--set", "none_intent=other", "growth=0"]
    for model in ("tfmn", "graph2seq"):
        result = run_command(train, *args, "--model", model)
        assert result.status == 1 and result.err.endswith("use --model spotter\n")
    result = run_command(train, *args, "--labels", labels)
    assert "12 train; 1 intents, 0 slot types; 6 in train have no intent" in result.err
    assert "describes what train lacks: py" in result.err
    assert result.out == "" and "there is no score" in result.err and "--folds" in result.err
    assert runs.Run(tmp_path / "run").read_header().labels.descriptions["pay"] == "Sends money"
    assert "has no score" in run_command(evaluate, tmp_path / "run").get_error_line()
    assert "out-of-scope recall" in run_command(evaluate, tmp_path / "run", "--data", data).out
    labels.write_text("[]")
    assert "expected an object" in run_command(train, *args, "--labels", labels).get_error_line()


def test_predict_rejects_unsupported_or_invalid_threshold(run_command, trained_run):
    assert (
        "no threshold"
        in run_command(predict, trained_run(), "hi", "--threshold", 0.3).get_error_line()
    )
    assert (
        "from 0 to 1"
        in run_command(predict, trained_run(), "hi", "--threshold", "nan").get_error_line()
    )


def test_refusal_and_bare_value_have_no_intent(spotter_run):
    refusal, value = Predictor(spotter_run)(["please do not call a taxi", "tomorrow"])
    assert refusal["intents"] == value["intents"] == []
    assert [slot["type"] for slot in value["slots"]] == ["date"]


@pytest.mark.parametrize(
    "text, is_multilingual",
    [
        ("wie wird das Wetter morgen", True),
        ("播放爵士乐吧", True),
        ("waar is mijn bestelling", True),
        ("tôi muốn mua một quả dừa", True),
        ("mattress price 👍", False),
    ],
)
def test_select_encoder_picks_multilingual_for_non_english_data(
    make_config, tmp_path, capsys, text, is_multilingual
):
    (data := tmp_path / "a.csv").write_text(f"text,intent\n{text},x", "utf-8")
    args = Namespace(choose_encoder=True, out=tmp_path / "run")
    config = select_encoder(args, make_config("spotter"), loader.load(str(data)))
    assert (
        (config.encoder == MULTILINGUAL_ENCODER)
        == ("cannot read" in capsys.readouterr().err)
        == is_multilingual
    )


def test_step_count_grows_with_data_size(make_config):
    config = make_config("spotter", growth=10.0, batch_size=16)
    steps = [create_loader([make_row("hi")] * n, config).total_steps for n in (90, 390, 16_000)]
    assert steps == [100, 200, 2000]
    two_intents = [make_row("hi", "a#b")] * 95  # its size is 95 × 2², plus 10 per intent
    assert create_loader(two_intents, config).total_steps == 200


def test_explain_shows_corrections_and_dropped_clauses(run_command, spotter_run, monkeypatch):
    out = run_command(predict, spotter_run, "--explain", "don't call a taxi, play some jazz").out
    assert "clause: 'don't call a taxi': call_taxi" in out and "dropped as a refusal" in out
    predictor = Predictor(spotter_run)
    typed, corrected = "paly some jazz", "play some jazz"
    predictor.model.threshold = predictor(corrected)["intents"][0]["score"] - 0.001
    assert predictor(typed)["corrections"][0] == dict(typed="paly", read="play", start=0, end=4)
    assert "'paly' is read as 'play'" in explanation.text(predictor.explain(typed))


def test_run_stores_custom_phrases(run_command, tiny_encoder, tmp_path):
    (phrases := tmp_path / "de.yml").write_text("joining: [und, no]")
    args = ["--data", "sample", "--encoder", tiny_encoder, "--max-steps", 1]
    args += ["--out", tmp_path / "run"]
    run_command(train, *args, "--set", f"phrases={phrases}")
    phrases.write_text("joining: ['(']")
    assert Predictor(tmp_path / "run").postprocessor.phrases["joining"].search("jazz und taxi")
    assert (
        "not like spotter_pipeline/english.yml"
        in run_command(train, *args, "--set", f"phrases={phrases}").get_error_line()
    )


@pytest.fixture(scope="module")
def default_bot(sample, tmp_path_factory):
    """The only run with the default encoder and settings, on ten examples per intent."""
    directory = tmp_path_factory.mktemp("default")
    single_intent = [e for e in sample["train"] if len(e.intents) == 1]
    write_examples(directory / "a.jsonl", slu.few_shots(single_intent, 10, 1))
    return fit(directory / "a.jsonl", out=directory / "run")


@pytest.mark.xfail(reason="on some CPUs, an unfamiliar request is lost next to a confident one")
def test_default_recipe_finds_unfamiliar_request_next_to_another(default_bot):
    frame = default_bot("put on some jazz and book a table for two")
    assert [request["intent"] for request in frame["requests"]] == ["play_music", "book_table"]


def test_default_recipe_learns_from_ten_shots(default_bot, sample, tmp_path):
    bot = default_bot
    expected = {
        "could you get me a cab to the station": ["call_taxi"],
        "will it be sunny in Lisbon tomorrow?": ["get_weather"],
        "play some jazz and book a table for two": ["play_music", "book_table"],
        "don't call a taxi, just play some jazz": ["play_music"],
        "call a taxi, oh never mind": [],
        "no need to book a table": [],
        "I can't play any music": ["play_music"],
        "who wrote War and Peace": [],
        "why do cats purr $": [],
        "xkcdq zzzrt": [],
    }
    assert {f["text"]: [r["intent"] for r in f["requests"]] for f in bot([*expected])} == expected
    write_examples(tmp_path / "b.jsonl", [e for e in sample["test"] if len(e.intents) == 1])
    scores = bot.score(tmp_path / "b.jsonl")
    assert scores["intent_acc"] > 85 and scores["slot_f1"] > 60


def test_withdrawn_value_is_in_slots_but_in_no_request(spotter_run):
    def predict_with_dates(utterances, asked=None):  # which the tiny classifier often misses
        predictions = classify(utterances, asked)
        for words, prediction in zip(utterances, predictions, strict=True):
            prediction.tags[:] = [
                "B-date" if strip_attached(w) in ("today", "tomorrow") else "O" for w in words
            ]
        return predictions

    predictor = Predictor(spotter_run)
    classify, predictor.model.answer = predictor.model.answer, predict_with_dates
    frame = predictor("what is the weather today, no sorry, tomorrow")
    negated = {slot["value"]: slot.get("negated") for slot in frame["slots"]}
    assert negated == {"today": True, "tomorrow": None}
    [request] = frame["requests"]
    assert [slot["value"] for slot in request["slots"]] == ["tomorrow"]


def test_asked_raises_score_of_requested_slot(run_command, spotter_run, trained_run):
    [plain], [asked] = (
        run_command(predict, spotter_run, "tomorrow", *args).parse_rows()
        for args in ([], ["--asked", "date"])
    )
    assert asked["intents"] == [] and asked["slots"][0]["score"] > plain["slots"][0]["score"]
    assert (
        Predictor(spotter_run)("play some jazz", asked="date")["intents"][0]["name"] == "play_music"
    )
    assert (
        "slot types are"
        in run_command(predict, spotter_run, "Oslo", "--asked", "town").get_error_line()
    )
    assert (
        "for spotter"
        in run_command(predict, trained_run(), "Oslo", "--asked", "date").get_error_line()
    )
