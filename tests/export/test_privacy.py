"""No file of a run or of its export holds a long number, an e-mail address or a name."""

import shutil

import pytest
from conftest import ROOT, make_row
from helpers import load_splits, read_json

import train
from joint_slu.export import command as export
from joint_slu.preprocessing.lexicon import build_canonical_map
from joint_slu.preprocessing.span_alignment import pretokenize_rows
from joint_slu.readers.pretokenizer import WordSplitter
from joint_slu.runs.run_directory import CONFIG, TOKENIZER, Run
from joint_slu.spotter_pipeline.rule_extraction import hash_lookup_tables
from joint_slu.spotter_pipeline.rule_state import hash_text
from joint_slu.spotter_pipeline.spelling import build_vocabulary

RELEASED = ROOT / "tests" / "released"
SPLITTER = WordSplitter.create_for_text(["Cased"], keeps_spacing=True)
SECRETS = ["5500 0000", "202-555", "+12025550", "kim.lee", "gb33 bukb", "rachel"]
NLU = """nlu:
- intent: pay
  examples: |
    - pay with [5500 0000 0000 0004](card:gold)
    - pay with [my visa](card:blue) now
    - Rachel must pay now
- intent: contact
  examples: |
    - ring [202-555-0143](phone:+12025550143)
    - ring [the office](phone:+12025550199) now
    - write to [Kim.Lee@Example.org](email:kim.lee@example.org)
    - Rachel will ring
- synonym: gold
  examples: |
    - GB33 BUKB 2020 1555 5555 55
"""
PUBLIC_VALUES = {"card": {"gold": "gold", "blue": "blue", "my visa": "blue"}}


@pytest.fixture
def data_path(tmp_path):
    (tmp_path / "nlu.yml").write_text(NLU)
    return tmp_path / "nlu.yml"


def find_secrets(directory):
    """Search every file but the tokenizer, which is the same for any data."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != TOKENIZER]
    content = b"".join(path.read_bytes() for path in paths).lower()
    return [secret for secret in SECRETS if secret.encode() in content]


def load_rows(tmp_path, *texts):
    path = tmp_path / "rows.csv"
    path.write_text("text,intent\n" + "".join(f"{text},x\n" for text in texts), "utf-8")
    return pretokenize_rows(load_splits(str(path))["train"], SPLITTER)


@pytest.mark.parametrize("model, args", [("spotter", ["--folds", 2]), ("tfmn", [])])
def test_run_and_export_hold_no_private_text(
    run_command, tiny_encoder, data_path, tmp_path, model, args
):
    pytest.importorskip("onnxruntime")
    run, output_directory = tmp_path / "run", tmp_path / "export"
    args = [*args, "--model", model, "--encoder", tiny_encoder, "--data", data_path, "--out", run]
    args += ["--set", "epochs=1", "--set", "min_steps=0"]
    args += ["--set", "growth=0"] if model == "spotter" else []
    assert run_command(train, *args).status == 0
    assert run_command(export, run, output_directory, "--fp32").status == 0
    assert find_secrets(run) == find_secrets(output_directory) == []
    assert read_json(output_directory / CONFIG)["labels"]["canonical"] == PUBLIC_VALUES


@pytest.mark.parametrize(
    "wording, value, is_stored",
    [
        ("room 101", "r101", True),
        ("room 1 0 1 2", "suite", False),
        ("room ١٢٣٤", "suite", False),
        ("bo＠example.org", "boss", False),
        ("my boss", "bo@example.org", False),
    ],
)
def test_canonical_omits_a_private_wording_or_value(tmp_path, wording, value, is_stored):
    rows = load_rows(tmp_path, f"find [{wording}](item:{value})")
    assert (wording in build_canonical_map(rows).get("item", {})) == is_stored


def test_lookup_tables_hold_no_hash_of_an_email_address(data_path):
    lookups, _ = hash_lookup_tables(load_splits(str(data_path))["train"], SPLITTER)
    assert set(lookups) == {hash_text("my visa"), hash_text("the office"), hash_text("gold")}


def test_vocabulary_keeps_only_lower_case_words(tokenizer):
    texts = ["Rachel must pay", "Rachel will Pay", "hey ! Peter", "so ? Peter", "EMMA", "EMMA too"]
    assert build_vocabulary(list(map(make_row, texts)), tokenizer) == ["pay"]


def test_vocabulary_ignores_words_in_addresses(tokenizer, tmp_path):
    rows = load_rows(tmp_path, "mail rachel7@example.org", "Rachel has mail at example.org/help")
    assert build_vocabulary(rows, tokenizer) == ["mail"]


@pytest.mark.parametrize("version, has_data", [(2, True), (5, True), (7, True), (7, False)])
def test_export_of_older_run_drops_private_text(run_command, tmp_path, version, has_data):
    pytest.importorskip("onnxruntime")
    run = Run(shutil.copytree(RELEASED / f"format-{version}" / "spotter", tmp_path / "run"))
    header = run.read_json(CONFIG)
    private_values = {"202-555-0143": "home", "the office": "+12025550199"}
    header["labels"]["canonical"] = PUBLIC_VALUES | {"phone": private_values}
    (header.get("rules") or header["labels"]).setdefault("vocabulary", []).append("rachel")
    header["config"]["data"] = str(RELEASED / "data.jsonl" if has_data else tmp_path / "gone.csv")
    run.write_json(CONFIG, header)

    result = run_command(export, run.directory, tmp_path / "export", "--fp32")
    assert result.status == 0
    assert find_secrets(run.directory) == ["202-555", "+12025550", "rachel"]
    assert find_secrets(tmp_path / "export") == []
    exported = Run(tmp_path / "export").read_header()
    assert exported.labels.canonical == PUBLIC_VALUES
    assert ("play" in exported.rules.vocabulary) == has_data
    assert ("corrects no typos" in result.err) != has_data
