"""What migrations.py supplies for the data that an older format did not store."""

from dataclasses import replace
from pathlib import Path

import pytest
from conftest import ROOT, make_row

from joint_slu import InputError
from joint_slu.runs import migrations, serialization
from joint_slu.runs.run_directory import Run
from joint_slu.runs.seed_group import has_different_data

RELEASED = ROOT / "tests" / "released"


def get_stored_run(version):
    return Run(RELEASED / f"format-{version}" / "tfmn")


@pytest.mark.parametrize(
    "version, expected",
    [(4, set()), (5, {"outputs", "loss"}), (6, {"labels", "outputs", "decisions", "loss", "step"})],
)
def test_migrate_fingerprints_fills_missing_ones_with_none(version, expected):
    fingerprints = serialization.read_fingerprints(get_stored_run(version))
    assert fingerprints.keys() == {"labels", *serialization.FINGERPRINT_FUNCTIONS}
    assert {name for name, value in fingerprints.items() if value is not None} == expected


@pytest.mark.parametrize("version, expected", [(2, False), (3, True)])
def test_data_hashes_are_compared_only_within_one_scheme(version, expected):
    header = get_stored_run(7).read_header()
    other = replace(header, format=version, data_sha256="different")
    assert has_different_data(header, other) == expected


def test_has_same_data_compares_all_splits_without_train_hash():
    splits = {"train": [make_row("play jazz")], "dev": [make_row("stop")]}
    other_dev = splits | {"dev": [make_row("pause")]}
    header = replace(
        get_stored_run(7).read_header(),
        data_sha256=migrations.hash_data(splits, 7),
        train_sha256=migrations.hash_data({"train": splits["train"]}, 7),
    )
    assert header.has_train_split(other_dev)
    assert not migrations.has_same_data(header, other_dev)
    older_header = replace(header, train_sha256="")
    assert older_header.has_train_split(splits)
    assert not older_header.has_train_split(other_dev)


def test_validate_extendable_accepts_only_current_format():
    header = get_stored_run(7).read_header()
    migrations.validate_extendable(replace(header, format=migrations.FORMAT), Path("out"))
    with pytest.raises(InputError, match="cannot add seeds or folds to out"):
        migrations.validate_extendable(header, Path("out"))


def test_read_loss_rows_prefers_checkpoint_then_file(tmp_path):
    path = tmp_path / "losses.csv"
    assert migrations.read_loss_rows({}, path, 1) == []
    path.write_text("step,epoch,loss\n5,1,0.9\n10,2,0.5\n")
    assert migrations.read_loss_rows({}, path, 1) == ["step,epoch,loss", "5,1,0.9"]
    assert migrations.read_loss_rows({"losses": "a\nb"}, path, 1) == ["a", "b"]
