import io
import random
import sys

import pytest
from matplotlib.figure import Figure

import predict
from joint_slu import evaluate, slu
from joint_slu.inference.predictor import Predictor
from joint_slu.reports import explanation
from joint_slu.reports.terminal_format import get_display_width
from joint_slu.runs.serialization import BUILT_IN_MODELS


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_explain_agrees_with_frame(trained_run, sample, name):
    predictor, rng = Predictor(trained_run(name)), random.Random(0)
    for text in [e.text for e in rng.sample(sample["test"], 15)] + ["北京 \x1b[2J " + "x" * 150]:
        details, frame = predictor.explain(text), predictor(text)
        words, chosen = details["words"], {}
        for entry in (e for r in details["readings"] for e in r["ranking"] if e["chosen"]):
            chosen[entry["name"]] = max(entry["score"], chosen.get(entry["name"], 0))
        assert chosen == pytest.approx({i["name"]: i["score"] for i in frame["intents"]}, abs=2e-4)
        assert [
            (slot_type, words[i]["start"], words[j - 1]["end"])
            for slot_type, i, j in slu.spans([word["tag"] for word in words])
        ] == [(slot["type"], slot["start"], slot["end"]) for slot in frame["slots"]]
        output = explanation.text(details)
        assert max(map(get_display_width, output.splitlines())) <= 100 and "\x1b" not in output


@pytest.mark.parametrize(
    "name, text, expected",
    [("tfmn", "play jazz", "top 1"), ("graph2seq", "play jazz", "(root)"),
     ("spotter", "why do cats purr", "no intent: ")],
)  # fmt: skip
def test_explain_flag_prints_and_plots_each_model(
    run_command, trained_run, tmp_path, name, text, expected
):
    plot = tmp_path / "a.svg"
    threshold_args = ["--threshold", 0.9] if name == "spotter" else []  # so that no intent passes
    result = run_command(
        predict, trained_run(name), "--explain", f"{text} $", "--plot", plot, *threshold_args
    )
    assert expected in result.out and ">$</text>" in plot.read_text()


def test_plot_flag_draws_two_runs(run_command, trained_run, tmp_path):
    result = run_command(evaluate, trained_run(), trained_run("bert"), "--plot", tmp_path / "a.svg")
    assert result.status == 0
    plot = (tmp_path / "a.svg").read_text()
    assert all(part in plot for part in ("count loss", "→", trained_run("bert").name))
    assert (
        ".png or .svg" in run_command(evaluate, trained_run(), "--plot", "a.gif").get_error_line()
    )


@pytest.mark.parametrize("name", ["tfmn", "graph2seq"])
def test_prepare_rejects_untokenized_strings(build_model, name):
    for utterances in ("play jazz", ["play jazz"]):
        with pytest.raises(TypeError, match="as its words"):
            build_model(name, graph="window").prepare(utterances)


def test_explain_does_not_truncate_word_that_fits(run_command, trained_run):
    out = run_command(predict, trained_run(), "--explain", "play internationalization").out
    assert "\ninternationalization " in out and "…" not in out


def test_explain_continues_after_overlong_line(run_command, trained_run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a " * 300 + b"\n\nplay jazz")))
    result = run_command(predict, trained_run(), "--explain")
    assert result.status == 1 and "line 1: more words" in result.err and "play_music" in result.out


def test_plot_methods_return_renderable_figures(trained_run):
    predictor = Predictor(trained_run("graph2seq"))
    for figure in (predictor.plot_training(), predictor.plot("play jazz")):
        assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    titles = [ax.get_title() for ax in figure.get_axes()]
    assert [title[:2] for title in titles if "reaches" in title] == ["T0", "T1"]
