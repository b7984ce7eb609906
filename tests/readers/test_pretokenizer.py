import random

import pytest
from conftest import ROOT, make_row
from helpers import read_json

from joint_slu.preprocessing.span_alignment import align_rows, pretokenize_rows
from joint_slu.readers.clitics import hash_word
from joint_slu.readers.pretokenizer import WordSplitter, split_plain
from joint_slu.runs import migrations
from joint_slu.runs.run_directory import from_stored_dict

ATIS_STYLE = WordSplitter.infer_from_words(["i'd", "st.", "louis", "700", "am"])
SNIPS_STYLE = WordSplitter.infer_from_words(["i", "d", "7:00", "top-rated", "r&b", "&", "3:"])
CASED = WordSplitter.infer_from_words(["Oslo", ",", "?", "C++", "北", "京"])
FRENCH = WordSplitter.infer_from_words(["l'", "eau", "d'", "ici", "aujourd'hui", "est", "-ce"] * 2)
TREEBANK = WordSplitter.infer_from_words(["anna", "'s", "do", "n't", "o'clock"] * 2)
SEGMENTED = WordSplitter.infer_from_words(["北京", "天气"])


@pytest.mark.parametrize(
    "splitter, text, words",
    [
        (ATIS_STYLE, "I'd go to St. Louis at 7:00 AM.", "i'd go to st. louis at 700 am"),
        (ATIS_STYLE, "I’d leave D.C. at 6 p.m., (maybe)", "i'd leave dc at 6 pm maybe"),
        (ATIS_STYLE, "Winston-Salem, 7-8 or $1,000.50?", "winston salem 7 8 or $ 1000.50"),
        (ATIS_STYLE, "at last. first.", "at last first"),
        (
            SNIPS_STYLE,
            "I'd hear top-rated R&B & pop at 3:30!",
            "i d hear top-rated r&b & pop at 3:30",
        ),
        (CASED, "Oslo,please? C++ books.", "Oslo , please ? C++ books"),
        (CASED, "去北京。OK", "去 北 京 OK"),
        (FRENCH, "Est-ce l’hiver d'Oslo aujourd'hui ?", "est -ce l' hiver d' oslo aujourd'hui"),
        (TREEBANK, "Don't play Bo's at six o'clock", "do n't play bo 's at six o'clock"),
        (SEGMENTED, "北京 天气", "北京 天气"),
        (ATIS_STYLE, "संगीत चलाओ। Cafe\u0301", "संगीत चलाओ café"),
        (ATIS_STYLE, " to \u200b\u00a0oslo\t👩‍👧 ", "to oslo 👩‍👧"),
        (ATIS_STYLE, " ?! ", ""),
    ],
)
def test_splitter_follows_data_conventions(splitter, text, words):
    assert [word.form for word in splitter(text)] == words.split()


HYPHENATED = "top-rated sci-fi hip-hop -blue -blue side- "
CLITICS_DROPPED = "i m here i m late i m done i’m sure monty’s song"


def tokenize_text(splitter, text):
    return " ".join(word.form for word in splitter(text))


@pytest.mark.parametrize(
    "training_text, text, expected",
    [
        ("under 1000 , then fly", "under 1,000, then", "under 1000 , then"),
        ("note : go at 700 am .", "note: 7:00 a.m.", "note : 700 am ."),
        ("flight 7 , 281 too", "1,000", "1000"),
        ("under 1 , 000 or 2 , 500", "3,000", "3 , 000"),
        ("at 7 : 30 or 8 : 15", "9:00", "9 : 00"),
        ("under 1,000 , then fly", "2,000, then", "2,000 , then"),
        ("a -blue car", "light-blue or -blue", "light blue or -blue"),
        (HYPHENATED, "light-blue side-on 7-blue", "light-blue side-on 7-blue"),
        (HYPHENATED, "-blue side- top-rated", "-blue side- top-rated"),
        ("elvis’ song ain’t", "elvis's or elvis' song", "elvis's or elvis' song"),
        (CLITICS_DROPPED, "Anna's 80's, I'd say", "anna s 80 s i d say"),
        (CLITICS_DROPPED, "Monty's", "monty's"),
        ("say ' hi ' or ' bye ' don't", "Anna's 'hi'", "anna's ' hi '"),
        ("l’ eau l' air", "l'hiver", "l' hiver"),
        ("rock ’n’ roll", "rock 'n' roll", "rock 'n' roll"),
    ],
)
def test_splitter_follows_majority_convention(training_text, text, expected):
    for apostrophe in "'’":
        splitter = WordSplitter.infer_from_words(training_text.split())
        assert tokenize_text(splitter, text.replace("'", apostrophe)) == expected


def test_pretokenize_rows_folds_apostrophes():
    row = make_row("play monty’s/B-owner song")
    splitter = WordSplitter.infer_from_words(row.words)
    [folded_row] = pretokenize_rows([row], splitter)
    assert folded_row.text == tokenize_text(splitter, row.text) == "play monty's song"
    gold, predicted = align_rows([row], [folded_row], None)  # as --gold and --pred are compared
    assert gold == predicted


def test_migrated_splitter_keeps_format_7_tokenization():
    header = read_json(ROOT / "tests" / "released" / "format-7" / "tfmn" / "config.json")
    stored = dict(lower=True, fine=False, inner="-’", whole=[","], parts=[hash_word("-blue")])
    header["splitter"] |= stored
    splitter = from_stored_dict(WordSplitter, migrations.migrate_header(header)["splitter"])
    text = "1,000 Anna's Anna’s light-blue 7:00"
    assert tokenize_text(splitter, text) == "1 , 000 anna s anna’s light -blue 700"
    assert pretokenize_rows([make_row("anna’s")], splitter)[0].words == ("anna’s",)


def test_splitter_offsets_index_raw_text():
    text = "  İzmir, Cafe\u0301 at 7:00."
    assert [text[w.start : w.end] for w in ATIS_STYLE(text)] == [
        "İzmir",
        "Cafe\u0301",
        "at",
        "7:00",
    ]


def test_splitter_round_trips_training_words(sample):
    splitter = WordSplitter.infer_from_words(
        word for example in sample["train"] for word in example.words
    )
    for example in sample["train"]:
        assert tuple(word.form for word in splitter(" ".join(example.words))) == example.words


@pytest.mark.parametrize("splitter", [ATIS_STYLE, SNIPS_STYLE, CASED, split_plain])
def test_splitter_covers_alphanumerics_without_overlap(splitter):
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices("stA7 .,:'’-&\u0301\u200b\t北गा🎵", k=rng.randint(0, 14)))
        words = list(splitter(text))
        covered = [i for word in words for i in range(word.start, word.end)]
        assert covered == sorted(set(covered))
        assert {i for i, c in enumerate(text) if c.isalnum()} <= set(covered)
        assert all(word.form.split() == [word.form] for word in words)
