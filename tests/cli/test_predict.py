import io
import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
from conftest import ROOT
from helpers import assert_batch_invariant, train_run

import predict
from joint_slu import devices
from joint_slu.cli.error_handling import iter_line_batches
from joint_slu.inference.predictor import Predictor
from joint_slu.runs.serialization import BUILT_IN_MODELS

TEXTS = [
    "What's the weather in Oslo, please",
    "",
    "   play    jazz   ",
    "take me to \u200b the airport",
    "संगीत चलाओ",
    "🎷",
    "[CLS] play [PAD]\x1b[2J\x9b\u2028",
    "jazz " * 257,
    "jazz " * 256,
    "?",
]


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_predict_prints_one_frame_per_line(run_command, trained_run, monkeypatch, name):
    content = ("\ufeff" + "\r\n".join(TEXTS)).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    result = run_command(predict, trained_run(name))
    frames = result.parse_rows()
    assert [frame["text"] for frame in frames] == TEXTS
    ranking = {"ranking": [], "requests": []} if name == "spotter" else {}
    assert frames[1] == {"text": "", "intents": [], "slots": []} | ranking
    assert [i for i, frame in enumerate(frames) if "error" in frame] == [7]
    assert (result.status, result.err) == (1, "error: line 8: more words than the limit of 256\n")
    assert not set(result.out) & set("\x1b\x9b\u2028")
    for frame in frames:
        assert all(frame["text"][s["start"] : s["end"]] == s["value"] for s in frame["slots"])
        assert all(0 < item["score"] <= 1 for item in frame["intents"] + frame["slots"])
    for frame, intent, slot in [
        (frames[0], "get_weather", "Oslo"),
        (frames[2], "play_music", "jazz"),
    ]:
        assert frame["intents"][0]["name"] == intent
        assert slot in [s["value"] for s in frame["slots"]]


def test_frame_keeps_original_slot_text(run_command, trained_run):
    result = run_command(predict, trained_run(), "Play Jazz, and what's the weather in St.  Louis?")
    [frame] = result.parse_rows()
    assert (result.status, result.err) == (0, "")
    assert {intent["name"] for intent in frame["intents"]} == {"play_music", "get_weather"}
    assert [slot | {"score": 1} for slot in frame["slots"]] == [
        {"type": "genre", "value": "Jazz", "start": 5, "end": 9, "score": 1},
        {"type": "city", "value": "St.  Louis", "start": 37, "end": 47, "score": 1},
    ]


def test_invalid_utf8_fails_only_that_line(trained_run):
    [lines] = iter_line_batches(io.BytesIO("café\nhi\n".encode("cp1252")))
    assert [frame.get("error") for frame in Predictor(trained_run())(lines)] == [
        "not UTF-8 text",
        None,
    ]


def test_character_limit_is_checked_before_splitting(trained_run):
    predictor = Predictor(trained_run())
    *accepted, rejected = predictor(["a" * 10_000, "play jazz", "a" * 10_001])
    assert ["error" in frame for frame in accepted] == [False, False]
    assert rejected["error"] == "10,001 characters, and the limit is 10,000"
    predictor.splitter = lambda _: pytest.fail("it was split")
    assert "4,000,000 characters" in predictor("a" * 4_000_000)["error"]


@pytest.mark.parametrize("item", [None, 7, float("nan"), b"hi"])
def test_non_string_error_includes_index(trained_run, item):
    predictor = Predictor(trained_run())
    with pytest.raises(TypeError, match=rf"texts\[1\] is {item!r}, not a str"):
        predictor(["hi", item])
    with pytest.raises(TypeError, match=f"not {item!r}"):
        predictor(item)


def test_tokenizer_encodes_each_word_once(trained_run):
    predictor = Predictor(trained_run())
    spy = predictor.model.tokenizer.backend = Mock(wraps=predictor.model.tokenizer.backend)
    predictor(["play jazz", "play blues"])
    assert [call.args[0] for call in spy.mock_calls] == ["play", "jazz", "blues"]


def test_iter_line_batches_joins_lines_across_reads():
    lines = ["é" * n for n in range(16380, 16390)] + ["", "last"]
    for ending in ("\n", "\r\n", "\r"):
        stream = io.BytesIO("".join(line + ending for line in lines).encode())
        assert [line for batch in iter_line_batches(stream) for line in batch] == lines


def test_predict_streams_output_before_eof():
    pytest.importorskip("onnxruntime")
    directory = ROOT / "tests" / "released" / "export-1"
    script, pipe = [sys.executable, ROOT / "predict.py", directory], subprocess.PIPE
    with subprocess.Popen(script, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        print("play jazz", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["text"] == "play jazz"
        process.stdout.close()  # as `| head -1` does
        print("call a taxi", file=process.stdin, flush=True)
        assert process.stderr.read() == ""


def test_mix_learns_multi_intent_from_single_intent(make_config, sample, tmp_path):
    single_intent_splits = {
        k: [e for e in sample[k] if len(e.intents) == 1] for k in ("train", "dev")
    }
    config = make_config(
        mix=True, joins=0.0, min_steps=300, batch_size=16, lr=5e-3, encoder_lr=1e-3
    )
    train_run(config, single_intent_splits, tmp_path)
    predictor = Predictor(tmp_path)
    frame = predictor("play jazz and book a table for two")
    assert {intent["name"] for intent in frame["intents"]} == {"play_music", "book_table"}
    assert [(slot["value"], slot["intent"]) for slot in frame["slots"]] == [
        ("jazz", "play_music"),
        ("two", "book_table"),
    ]
    frame = predictor("book a table for two and play jazz")
    assert [slot["intent"] for slot in frame["slots"]] == ["book_table", "play_music"]


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
@pytest.mark.parametrize("native", [True, False])
def test_bf16_applies_only_if_supported(run_command, trained_run, monkeypatch, name, native):
    monkeypatch.setattr(devices, "supports_bf16", lambda _: native)
    texts = ["play jazz", "what's the weather in oslo", "book a table for two and play blues"]
    fp32, bf16 = (
        [part for frame in run_command(predict, trained_run(name), *texts, *flag).parse_rows()
         for part in frame["intents"] + frame["slots"]]
        for flag in ([], ["--bf16"])
    )  # fmt: skip
    assert (bf16 != fp32) == native
    assert bf16 == [part | {"score": pytest.approx(part["score"], abs=0.05)} for part in fp32]


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_predictor_is_batch_invariant(trained_run, sample, name):
    texts = [e.text for e in sample["test"]]
    assert_batch_invariant(Predictor(trained_run(name)), texts, tolerance=1.5e-4)  # the last digit


def test_input_flag_reads_file(run_command, trained_run, tmp_path):
    (log := tmp_path / "log.txt").write_bytes("\ufeffplay jazz\r\n\r\nstop".encode())
    frames = run_command(predict, trained_run(), "--input", log).parse_rows()
    assert [frame["text"] for frame in frames] == ["play jazz", "", "stop"]
    assert (
        "absent.txt"
        in run_command(predict, trained_run(), "--input", "absent.txt").get_error_line()
    )
    assert "not both" in run_command(predict, trained_run(), "hi", "--input", log).get_error_line()
