import json
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from helpers import write_examples

import train
from experiments import inside, record, reproduce, tables
from experiments.claims import EXPERIMENTS, ROWS
from joint_slu.cli.train_arguments import build_train_parser
from joint_slu.config import configure
from joint_slu.runs.config_overrides import parse_settings


def make_records(*overall, data="ATIS", first_seed=1):
    return [
        dict(model="tfmn", data=data, recipe="small", settings={}, seed=seed)
        | {"scores": {"test": dict.fromkeys(tables.SCORES, value)}}
        for seed, value in enumerate(overall, first_seed)
    ]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_row_is_a_different_valid_run_and_each_claim_names_rows(name):
    rows, claims = ROWS[name], EXPERIMENTS[name].get("claims", [])
    assert len(set(map(build_config, rows))) == len({row.name for row in rows}) == len(rows)
    assert {label for claim in claims for label in claim[:2]} <= {row.label for row in rows}


def build_config(row):
    args = build_train_parser().parse_args(row.args)
    return configure(args.model, row.data, args.recipe, **parse_settings(args.set))


def test_records_match_their_rows_current_settings():
    groups = tables.load_records()
    for row in (row for rows in ROWS.values() for row in rows):
        for run in groups.get(row.name, []):
            today = run | {"settings": tables.get_overrides(run)}
            assert record.describe_config(build_config(row)).items() <= today.items(), row.name


@pytest.mark.parametrize(
    "other, expected",
    [
        (make_records(48.5, 49.4, 50.6), ("holds", "gap +0.5, interval +0.25 to +0.75")),
        (make_records(49.5, 50.4, 51.6), ("does not hold", "gap -0.5, interval -0.75 to -0.25")),
        (make_records(48.5, 49.5, 50.5, first_seed=4),
         ("within the noise", "gap +0.5, interval -1.77 to +2.77")),
        (make_records(47), ("too few seeds", "gap +3.0")),
    ],
)  # fmt: skip
def test_verdict_pairs_only_equal_seeds(other, expected):
    assert tables.compute_verdict(make_records(49, 50, 51), other, "overall_acc") == expected


def test_single_seeds_get_no_verdict():
    a, b = make_records(90), make_records(10)
    assert tables.compute_verdict(a, b, "overall_acc")[0] == "too few seeds"


@pytest.mark.parametrize(
    "weight, shown", [("slot_weight", ["–", "90.0", "–"]), ("intent_weight", ["90.0", "–", "–"])]
)
def test_untrained_task_has_no_score(weight, shown):
    [run] = make_records(90)
    run["settings"][weight] = 0
    assert tables.format_scores([run]) == shown


def test_only_runs_without_a_record_are_run(tmp_path, monkeypatch, capsys):
    def save_record(name, seed):
        [run] = make_records(
            10 * seed + 30 * ("layers" not in name), data="MixATIS", first_seed=seed
        )
        (tmp_path / f"{name}-{seed}.json").write_text(json.dumps(run))

    def run_subprocess(command, cwd):
        called.append(" ".join(command[3:]))
        save_record(command[3].rsplit("-", 1)[0], int(command[-1]))
        return len(called) == 2  # the second breaks once its records are written

    called = []
    save_record("tfmn-MixATIS-small-joins_0-layers_3", 2)
    monkeypatch.setattr(tables, "RECORDS", tmp_path)
    monkeypatch.setattr(subprocess, "call", run_subprocess)
    monkeypatch.setattr(sys, "argv", ["reproduce.py", "tfmn-layers"])
    assert [
        reproduce.run_reproduction(),
        len(called),
        reproduce.run_reproduction(),
        len(called),
    ] == [1, 2, 0, 10]
    assert called[1] == (
        "tfmn-MixATIS-small-joins_0-layers_3-3 --model tfmn --data MixATIS --recipe small"
        " --set joins=0 layers=3 --seed 3"
    )
    assert called[-1].endswith("layers=5 --seed 3")
    # The means' variances are 250 / 5 and 100 / 3. So t, at 5.9 degrees of freedom, is 2.457.
    assert (
        "Top 3, in overall accuracy on MixATIS: **holds** (gap +40.0, interval +17.57 to +62.43)"
        in capsys.readouterr().out
    )


def test_record_stores_only_overrides(
    run_command, tiny_encoder, small_splits, tmp_path, monkeypatch
):
    write_examples(data := tmp_path / "a.jsonl", small_splits["train"])
    monkeypatch.setattr(record, "RECORDS", tmp_path)
    monkeypatch.setattr(record, "ROOT", tmp_path)
    monkeypatch.setattr(record, "get_clean_commit", lambda: "abc")
    monkeypatch.setattr(
        record, "run_training", lambda args, out: run_command(train, *args, "--out", out)
    )
    args = f"x --model tfmn --data {data} --encoder {tiny_encoder} --seed 4 --set min_steps=0"
    monkeypatch.setattr(sys, "argv", ["record.py", *args.split()])
    record.main()
    saved = json.loads((tmp_path / "x-4.json").read_text())
    assert (saved["seed"], saved["commit"]) == (4, "abc")
    assert saved["settings"] == {"encoder": tiny_encoder, "min_steps": 0}


def test_list_runs_from_any_directory(tmp_path):
    script = [sys.executable, ROOT / "experiments" / "reproduce.py", "--list"]
    lines = subprocess.check_output(script, cwd=tmp_path, text=True, encoding="utf-8").splitlines()
    assert [line.split()[0] for line in lines] == [*EXPERIMENTS, "tfmn-inside"]


def test_pca_and_cosine_of_known_states():
    projection = inside.compute_pca(torch.tensor([[3.0, 4, 0], [-3, 4, 0], [0, 4, 1], [0, 4, -1]]))
    assert [[abs(x) for x in axis] for axis in projection["points"]] == [[3, 3, 0, 0], [0, 0, 1, 1]]
    assert projection["mean_cosine"] == pytest.approx(
        (7 / 25 + 4 * 16 / (5 * 17**0.5) + 15 / 17) / 6
    )


def test_write_tables_renders_inspection_and_plot(build_model, small_splits, tmp_path, monkeypatch):
    models = {
        name: inside.measure_model(build_model(name), small_splits["dev"][:4])
        for name in ("tfmn", "bert")
    }
    assert len(models["tfmn"]["points"][0]) == sum(len(e.words) for e in small_splits["dev"][:4])
    (tmp_path / "inside_MixATIS.json").write_text(json.dumps({"models": models}))
    (tmp_path / "docs").mkdir()
    page = tmp_path / "docs" / "results.md"
    page.write_text("<!-- experiment: tfmn-inside -->\n<!-- end -->")
    for name, value in dict(ROOT=tmp_path, RECORDS=tmp_path, PAGES=[page]).items():
        monkeypatch.setattr(tables, name, value)
    tables.write_tables()
    assert f"| MixATIS | `tfmn` | {models['tfmn']['top_k']:.1f} |" in page.read_text()
    assert (tmp_path / "docs" / "inside_MixATIS.png").read_bytes().startswith(b"\x89PNG")
