"""File and column names determine how data is read. Everything else is logged as unused."""

import json

import pytest
from helpers import to_jsonl

from joint_slu.errors import InputError
from joint_slu.preprocessing import lexicon
from joint_slu.preprocessing.span_alignment import format_markup
from joint_slu.readers import loader


def format_nlu(intent, *texts):
    return f"nlu:\n- intent: {intent}\n  examples: |\n" + "".join(f"    - {t}\n" for t in texts)


def load_files(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return loader.load(str(tmp_path if len(files) > 1 else tmp_path / name))


RASA = {"text": "to Rio", "intent": "go", "entities": [dict(start=3, end=6, entity="city")]}
VALID_CASES = [
    ({"a.csv": "text,intent,Split\na,x,Training\nb,x,train\nc,x,val\nd,x,TEST"},
     "train a x; train b x; dev c x; test d x", "'Split' gives each row's split: 2 train, 1 dev"),
    ({"a.csv": "text,intent,intent_id,note\na,x,1,hm\nb,y,2,"},
     "train a x; train b y", "'intent_id', 'note'"),
    ({"a.jsonl": to_jsonl([dict(utt="at six", annot_utt="at [time : six]", intent="x", partition=p,
                             slot_method=[{"slot": "time"}], scenario="s")
                        for p in ("train", "test")])},
     "train at [six](time) x; test at [six](time) x", "not used: 'slot_method', 'scenario'"),
    ({"a.jsonl": to_jsonl([dict(text=a, label="x", answer=a) for a in ("accept", "reject")])},
     "train accept x", "skipped 1 row whose 'answer' is reject"),
    ({"a.jsonl": to_jsonl([dict(text="a", cats=["x"]), dict(text="b", cats=[])])},
     "train a x", "skipped 1 row with nothing in 'cats'"),
    ({"a.jsonl": to_jsonl([dict(text="🎉🎉 for 4 or 5", cats=["x"], entities=[[9, 10, "n"]])])},
     "train 🎉🎉 for [4](n) or 5 x", ""),
    ({"a.json": json.dumps({"intents": [dict(tag="x #1", patterns=["a", "b"], responses=["c"])]})},
     "train a x #1; train b x #1", "'responses'"),
    ({"a.json": json.dumps({"rasa_nlu_data": {"common_examples": [RASA, {"text": "b"}]}})},
     "train to [Rio](city) go", "skipped 1 row with nothing in"),
    ({"a.md": "<!-- a\nnote -->\n## intent: go\n* to [Rio](city) <!-- hm -->\n## story\n* go"},
     "train to [Rio](city) go", "'## story'"),
    ({"data/nlu.yml": format_nlu("x", "a"), "tests/more.yml": format_nlu("x", "b"),
      "helm/a.yml": "{{ x }"},
     "train a x; test b x", "helm"),
    ({"training_data.yml": format_nlu("x", "a"), "test_data.yml": format_nlu("x", "b"),
      "notes.pdf": ""},
     "train a x; test b x", "notes.pdf"),
    ({"a.conllu": "# intent = x\n1-2\tdel\tO\n1\tde\tO\n2\tel\tB-a\n"}, "train de [el](a) x", ""),
    ({"a.tsv": 'text\tintent\n"a\tx\nb\ty\n5"\tx'}, 'train "a x; train b y; train 5" x', ""),
    ({"a.txt": "text\tintent\na\tFAQ #1\nb\tC# help\nc\tp#q\u200b"},
     "train a FAQ #1; train b C# help; train c p,q", ""),
    ({"a.yml": format_nlu("18+ only", "a") + "- intent: later\n"},
     "train a 18+ only", "the empty intent 'later'"),
    ({"a.csv": "text,intent,status,mode\na,x,approved,train\nb,x,rejected,taxi\nc,x,pending,taxi"},
     "train a x; train b x; train c x", "not used: 'status', 'mode'"),
    ({"a.csv": 'text,intent\n"Hi,\nyou, there",x\nHi,x'},
     "train Hi,\nyou, there x; train Hi x", ""),
    ({"a.csv": "text,intent\na,['p' 'q']"}, "train a p,q", ""),
    ({"a.csv": "text,intent,set\na,x,train\nb,x,test"}, "train a x; test b x", "'set' gives each"),
    *(({"a.csv": f"text,intent,{name}\na,x,{first}\nb,y,{second}"},
       "train a x; train b y", f"not used: '{name}'")
      for name, first, second in [
          ("status", "valid", ""), ("source", "test", "dev"), ("author", "Dev", "Dev"),
          ("action", "skip", ""), ("payment_status", "approved", "rejected"), ("approved", 1, 0),
          ("label_date", "2024-01-01", "2024-01-02"), ("time_slot", "am", "pm"),
          ("answer", "accept", "We open at 9"), ("tags", "e-mail", "chat"), ("intent2", "z", "")]),
    ({"a.csv": "Customer e-mails\nTag,Patterns\nx,a"}, "train a x", ""),
    ({"a.yml": "# e-commerce\n" + format_nlu("x", "a")}, "train a x", ""),
    ({"train.csv": "text,intent\na,x", "requirements-dev.txt": "", "TRAINING.md": "",
      "tests/a.py": "", "test/b.py": ""},
     "train a x", "not used: TRAINING.md, requirements-dev.txt, test, tests"),
    ({"data/testing.yml": format_nlu("x", "a"), "data/training.yml": format_nlu("y", "b")},
     "train a x; train b y", ""),
    ({"data/nlu.yml": format_nlu("x", "a"), "skills/pay/nlu.yml": format_nlu("y", "b")},
     "train a x", "nlu.yml holds examples, and is not read; add it to --data"),
    ({"a.json": json.dumps({"intents": [dict(intent="x", text=["a", "b"])]})},
     "train a x; train b x", ""),
    ({"a.jsonl": to_jsonl([dict(utt="早上九点叫我", annot_utt="早上 [time : 九点] 叫我",
                             intent="x")])},
     "train 早上[九点](time)叫我 x", ""),
    ({"a.jsonl": to_jsonl([dict(text="a", label="old", accept=["x", "y"], answer="accept")])},
     "train a x,y", "not used: 'label'"),
]  # fmt: skip


@pytest.mark.parametrize("files, expected, unused", VALID_CASES, ids=range(len(VALID_CASES)))
def test_load_reads_examples_and_logs_unused_content(tmp_path, capsys, files, expected, unused):
    actual = [
        f"{split} {format_markup(row)} {','.join(sorted(row.intents))}"
        for split, examples in load_files(tmp_path, files).items()
        for row in examples
    ]
    assert "; ".join(actual) == expected
    stderr = capsys.readouterr().err
    assert unused in stderr if unused else stderr == ""


@pytest.mark.parametrize(
    "files, message",
    [
        ({"a.csv": "text,intent,split\na,x,holdout"}, "line 2: 'split' is 'holdout'"),
        ({"a.csv": "Tags,Patterns\nx,a"}, "found 'Tags', 'Patterns', but no 'intent'"),
        (
            {"a.jsonl": to_jsonl([dict(text="a b c", intent="x", tags="O B-c")])},
            '"tags" would be lost',
        ),
        ({"a.csv": 'text,labels\na,"[1, 0]"'}, 'line 2: "labels" must be a list of names'),
        ({"a.csv": 'text,intent\n"a,x\nb,y\n5",x'}, "line 2: a stray quote"),
        ({"a.csv": "texto,intent\na,x"}, "found 'texto', 'intent', but no 'text'"),
        ({"a.csv": "text,intent\ncafé,x".encode("cp1252")}, 'line 2: .* as "CSV UTF-8"'),
        ({"a.zip": b"PK"}, "found the suffix '.zip', and need one of .csv"),
        ({"a.json": '{"luis_schema_version": "7"}'}, "found 'luis_schema_version', but no 'text'"),
        ({"a.json": '[{"data": [{"text": "a"}], "isTemplate": false}]'}, "but no 'intent'"),
        ({"a.json": '[{"text": "a", "mood": "x", "annotator": 1}]'}, "'mood'.* but no 'intent'"),
    ],
)
def test_load_rejects_data_that_would_be_lost(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_files(tmp_path, files)


def test_synonym_gets_slot_type_of_canonical_value(tmp_path):
    text = format_nlu("x", "to [New York](city)", "in [NY](state)")
    train = load_files(tmp_path, {"a.yml": text + "- synonym: New York\n  examples: [NY]"})["train"]
    assert lexicon.build_canonical_map(train) == {
        "city": {"ny": "New York", "new york": "New York"}
    }


def test_load_concatenates_several_files(tmp_path):
    load_files(tmp_path, {"a.csv": "text,intent\na,x"})
    load_files(tmp_path, {"b.yml": format_nlu("y", "b")})
    rows = loader.load(f"{tmp_path}/a.csv\n{tmp_path}/b.yml")["train"]
    assert [row.text for row in rows] == ["a", "b"]


def test_load_assigns_split_by_file_name(tmp_path):
    load_files(tmp_path, {"a.csv": "text,intent\na,x"})
    load_files(tmp_path, {"test.csv": "text,intent\nb,x"})
    splits = loader.load(f"{tmp_path}/a.csv\n{tmp_path}/test.csv")
    assert {name: row.text for name, [row] in splits.items()} == {"train": "a", "test": "b"}


def test_load_reads_long_cells_without_regex_backtracking(tmp_path):
    text = "'" * 200 + "1" * 9000 + "a"
    csv_text = f"text,intent,note\n{text},x,[" + "'a' " * 100 + "!]\nhi,x,"
    assert load_files(tmp_path, {"a.csv": csv_text})["train"][0].text == text


@pytest.mark.parametrize(
    "text, value", [("ışık", "light"), ("IŞIK", "light"), ("internet", "net"), ("KLİMA", "ac")]
)
def test_get_canonical_value_ignores_turkish_case(text, value):
    synonyms = {"Işık": "light", "İnternet": "net", "klima": "ac"}
    values = {lexicon.normalize_value(key): canonical for key, canonical in synonyms.items()}
    assert lexicon.get_canonical_value(text, values) == value
