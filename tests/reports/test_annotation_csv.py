import csv
import io
import random
import sys

import pytest

import predict
from joint_slu.errors import InputError
from joint_slu.readers import loader
from joint_slu.reports import annotation_csv
from joint_slu.reports.annotation_csv import AnnotationRow, to_annotation_row

FRAGMENTS = [*"[](){}\\'\"=+-@,;:#\t 1a北🎷", "[a](b)", '{"entity": "x"}', "TRUE", "text"]


def read_cells(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1:]


def test_write_rows_round_trips_text_intents_and_spans(tmp_path):
    rng, frames = random.Random(0), []
    while len(frames) < 2000:
        text = "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 8))).strip()
        i, j = sorted(rng.choices(range(len(text) + 1), k=2))
        slots = [dict(type=rng.choice(["city", "a:(b)"]), start=i, end=j)]
        names = rng.sample(["go", "FAQ #1", "a#b", "=x", "7", "[y]"], rng.randint(0, 2))
        if text:
            slots = slots if text[i:j].strip() == text[i:j] != "" else []
            frames.append(
                dict(text=text, slots=slots, intents=[dict(name=n, score=1) for n in names])
            )
    annotation_csv.write_rows(
        path := tmp_path / "a.csv",
        [(annotation_csv.to_annotation_row(frame, 0.5), 1) for frame in frames],
    )
    assert all(text[0] == intent[0] == "'" for text, intent, *_ in read_cells(path))
    path.write_text(path.read_text("utf-8").replace('","","', '","x","'), "utf-8")
    for frame, row in zip(frames, loader.read_file(path), strict=True):
        assert (row.text, row.intents) == (frame["text"], {i["name"] for i in frame["intents"]})
        assert [s[:3] for s in row.source.slots] == [tuple(s.values()) for s in frame["slots"]]


def test_sort_by_uncertainty_groups_out_of_scope_texts():
    rows = {
        "play jazz": AnnotationRow("", ["play"], 1, 1.0),
        "is there a refund": AnnotationRow("", [], 0, 0.2),
        "play it": AnnotationRow("", ["play"], 1, 0.1),
        "is there a moon": AnnotationRow("", [], 0, 0.3),
        "my Refund!": AnnotationRow("", [], 0, 0.9),
    }
    assert annotation_csv.sort_by_uncertainty(rows) == [
        "play it", "is there a moon", "is there a refund", "my Refund!", "play jazz",
    ]  # fmt: skip


def test_sheet_flag_writes_csv_and_never_overwrites(
    run_command, trained_run, tmp_path, monkeypatch
):
    log = "play jazz\n\n play jazz \nwhy do cats purr\n" + "a " * 300
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log.encode())))
    result = run_command(predict, trained_run("spotter"), "--sheet", path := tmp_path / "a.csv")
    assert result.status == 1 and "more words than the limit" in result.err
    assert {(text, intent, count) for text, intent, _, _, count in read_cells(path)} == {
        ("'play [jazz](genre)", "'play_music", "2"),
        ("'why do cats purr", "'[]", "1"),
    }
    assert (
        "may contain corrections"
        in run_command(predict, trained_run(), "hi", "--sheet", path).get_error_line()
    )


def test_read_file_keeps_only_checked_rows(tmp_path, capsys):
    annotation_csv.write_rows(
        path := tmp_path / "a.csv",
        [(AnnotationRow(t, ["x"], 1, 1), 1) for t in ("8 pm", "thanks ;)")],
    )
    assert path.read_text("utf-8").endswith(""""'thanks ;)","'x","","1.00","1"\n""")
    with pytest.raises(InputError, match="no row is marked in 'checked'"):
        loader.read_file(path)
    path.write_text("text,intent,checked,score,count\n'8 pm,time,x,1,1\n'thanks ;),'x,,1,1")
    assert [(row.text, *row.intents) for row in loader.read_file(path)] == [("8 pm", "time")]
    assert capsys.readouterr().err == f"note: {path}: skipped 1 row not marked in 'checked'\n"


@pytest.mark.parametrize(
    "rows, texts",
    [("'=1,x\n'tis,x\nhi,x", ["=1", "'tis", "hi"]), ("'hi,'x\n'8 pm,'x", ["hi", "8 pm"])],
)
def test_read_file_keeps_all_rows_without_checked_column(tmp_path, rows, texts):
    (path := tmp_path / "a.csv").write_text(f"text,intent\n{rows}")
    assert [(row.text, *row.intents) for row in loader.read_file(path)] == [
        (text, "x") for text in texts
    ]


def test_sheet_flag_writes_nothing_if_all_texts_are_invalid(run_command, trained_run, tmp_path):
    result = run_command(predict, trained_run(), "a " * 300, "--sheet", tmp_path / "a.csv")
    assert result.status == 1 and not list(tmp_path.iterdir())


def test_to_annotation_row_omits_retracted_value():
    pool = dict(type="amenity", start=8, end=12, negated=True)
    frame = dict(text="without pool", intents=[], slots=[pool], requests=[])
    assert to_annotation_row(frame, 0.2).markup == "without pool"
    frame["requests"].append({"slots": [pool]})  # as it is if the examples label such values
    assert to_annotation_row(frame, 0.2).markup == "without [pool](amenity)"
