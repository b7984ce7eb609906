"""Data in which only some files have slot labels, and data that is split by character."""

import pytest
import torch
from helpers import FINE_SPLITTER, to_jsonl

from joint_slu import InputError, fit, load
from joint_slu.preprocessing.span_alignment import pretokenize_rows
from joint_slu.readers.pretokenizer import WordSplitter
from joint_slu.runs.serialization import BUILT_IN_MODELS

CITIES = "oslo rome paris lima cairo delhi".split()


@pytest.fixture
def files(tmp_path):
    tagged = [dict(text=f"taxi to [{city}](city)", intent="call_taxi") for city in CITIES]
    tagged.append(dict(text="play it", intent="play_music"))
    plain = [dict(text=f"{a} taxi to {b}", intent="call_taxi") for a in "abcde" for b in CITIES]
    for name, rows in (("marked", tagged), ("plain", plain)):
        (tmp_path / f"{name}.jsonl").write_text(to_jsonl(rows))
    return [tmp_path / "marked.jsonl", tmp_path / "plain.jsonl"]


@pytest.mark.parametrize("name", BUILT_IN_MODELS)
def test_slot_loss_is_zero_only_for_intent_only_file(build_model, files, name):
    *_, no_markup, untagged = pretokenize_rows(load(files)["train"][:8], FINE_SPLITTER)
    model = build_model(name, graph="window")
    for row, has_loss in ((no_markup, True), (untagged, False)):
        mask = torch.ones(1, len(row.words), dtype=torch.bool)
        logits = torch.zeros(*mask.shape, len(model.labels.tags))
        assert (
            model.compute_slot_losses(logits, mask, model.prepare_targets([row])).any() == has_loss
        )


@pytest.mark.parametrize("model", ["tfmn", "spotter"])
def test_intent_only_file_does_not_degrade_slot_filling(tiny_encoder, files, tmp_path, model):
    settings = dict(encoder=tiny_encoder, recipe="small", max_steps=60, encoder_lr=1e-3)
    bot = fit(files, model=model, out=tmp_path / "run", **settings)
    frames = bot([f"b taxi to {city}" for city in CITIES])
    assert [[slot["value"] for slot in frame["slots"]] for frame in frames] == [[c] for c in CITIES]


@pytest.mark.parametrize(
    "pretokenized, typed",
    [("给 我 转 3 5 0 元", "给我转350元"), ("坐 G 7 1 去", "坐G71去"), ("转 350 元", "转350元"),
     ("连 wifi 5 6", "连wifi 56")],
)  # fmt: skip
def test_raw_text_is_split_like_character_level_data(pretokenized, typed):
    words = pretokenized.split()
    rows = load([dict(words=words, tags=["O"] * len(words), intent="x")])["train"]
    for splitter in (
        WordSplitter.infer_from_words(words),
        WordSplitter.create_for_text(words, keeps_spacing=True),
    ):
        [row] = pretokenize_rows(rows, splitter)
        assert row.words == tuple(word.form for word in splitter(typed))


def test_intent_only_dev_split_is_scored_on_intents_with_mix(tiny_encoder, files, tmp_path):
    files[1].rename(dev := tmp_path / "dev.jsonl")
    settings = dict(encoder=tiny_encoder, recipe="small", max_steps=60, encoder_lr=1e-3)
    bot = fit([files[0], dev], model="tfmn", mix=True, out=tmp_path / "run", **settings)
    assert bot("b taxi to oslo")["slots"]
    scores = bot.run.read_scores()["dev"]
    assert scores["overall_acc"] == scores["intent_acc"] > 0


def test_resume_rejects_concatenation_of_original_files(tiny_encoder, files, tmp_path):
    settings = dict(
        model="tfmn", encoder=tiny_encoder, max_steps=1, out=tmp_path / "run", resume=True
    )
    fit(files, **settings)
    (merged := tmp_path / "merged.jsonl").write_text("".join(path.read_text() for path in files))
    with pytest.raises(InputError, match="other data"):
        fit(merged, **settings)
