"""The slot rules, around a mock classifier that matches keywords."""

import json
from dataclasses import asdict

import pytest
from conftest import make_row
from keywords import (
    build_postprocessor,
    create_postprocessor,
    extract_requests,
    extract_slots,
    process_text,
)

from joint_slu import InputError, fit, load
from joint_slu.spotter_pipeline.roles import copy_across_roles, get_base_types
from joint_slu.spotter_pipeline.rule_state import hash_text

RASA_DATA = r"""
nlu:
- intent: add
  examples: |
    - add [soup](dish) for [AB1234](code)
    - from [Hull]{"entity": "city", "role": "from"} to [York]{"entity": "city", "role": "to"}
- lookup: dish
  examples: |
    - full english
    - full
    - rock
    - Zabaglione
    - Ann
    - table 7781
- lookup: city
  examples: |
    - Newcastle upon Tyne
- regex: code
  examples: |
    - \b[A-Z]{2}-?\d{4}\b
    - (x|xx)+\1y
"""


@pytest.fixture(scope="module")
def lookup_postprocessor(tokenizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("bot") / "nlu.yml"
    path.write_text(RASA_DATA)
    return build_postprocessor(tokenizer, path)[0]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("add a Full English", ["dish=Full English"]),  # the longest listed value
        ("taxi to Newcastle upon Tyne", ["city.to=Newcastle upon Tyne"]),  # it keeps the role
        ("play rock and taxi", ["song=rock and taxi"]),  # a longer slot stays
        ("add zabaglione", []),  # a list adds no slot of its own
        ("send it to Ann", ["name=Ann"]),  # a slot that has the value's boundaries keeps its type
        ("cancel hj-4471", ["code=hj-4471"]),
        ("cancel HJ44710", ["sum=44710"]),
        ("send 3.50 now", ["sum=3.50"]),
        ("send 1,200 on 12/03/2027 at 6:30", ["sum=1,200", "sum=12/03/2027", "sum=6:30"]),
        ("send 3, 50", ["sum=3", "sum=50"]),
    ],
)
def test_rules_correct_slot_boundaries(lookup_postprocessor, text, expected):
    assert list(extract_slots(lookup_postprocessor, text).values()) == expected


def test_lookup_table_is_stored_as_hashes(lookup_postprocessor):
    assert lookup_postprocessor.rules.lookups
    assert "zabaglione" not in json.dumps(asdict(lookup_postprocessor.rules)).lower()


def test_lookup_table_omits_values_with_four_digits(lookup_postprocessor):
    assert hash_text("full english") in lookup_postprocessor.rules.lookups
    assert hash_text("table 7781") not in lookup_postprocessor.rules.lookups


@pytest.mark.parametrize(
    "text, adds_slot", [("taxi to [LHR](code)", True), ("get [LHR](code)", False)]
)
def test_pattern_adds_slots_only_without_unlabeled_matches(tokenizer, tmp_path, text, adds_slot):
    nlu = f"## intent:taxi\n- {text}\n## regex:code\n- \\b[A-Z]{{3}}\\b"
    (tmp_path / "nlu.md").write_text(nlu)
    postprocessor, notes = build_postprocessor(tokenizer, tmp_path / "nlu.md")
    assert extract_slots(postprocessor, "taxi to OSL") == ({2: "code=OSL"} if adds_slot else {})
    assert ["line 2: the pattern" in note and "'get'" in note for note in notes] == [True] * (
        not adds_slot
    )


@pytest.mark.parametrize(
    "pattern", [r"\d{100000000}", r"((\d{999}){999,}){999}", r"(?x)a{ 99999999 }"]
)
def test_load_rejects_pattern_with_huge_repeat_count(tmp_path, pattern):
    (tmp_path / "nlu.md").write_text(f"## intent:taxi\n- a taxi\n## regex:code\n- {pattern}")
    with pytest.raises(InputError, match="line 4: not a usable regular expression .its counts"):
        load(tmp_path / "nlu.md")


@pytest.mark.parametrize(
    "markup, expected",
    [("[Bo](name)", "pay Ann Bo-Ann"), ("[Bo](name) or [Al](name)", "pay Ann Bo Ann")],
)
def test_adjacent_slots_merge_unless_example_repeats_type(tokenizer, markup, expected):
    postprocessor, _ = build_postprocessor(
        tokenizer, [{"text": f"send it to {markup}", "intent": "pay"}]
    )
    assert extract_requests(postprocessor, "send it to Ann Bo-Ann") == expected
    assert len(extract_slots(postprocessor, "send it to Ann Bo-Ann")) == (
        3 if " or " in markup else 1
    )
    assert len(extract_slots(postprocessor, "send it to Ann or Bo")) == 2


def test_rasa_groups_share_synonyms(tiny_encoder, tmp_path):
    def format_pizza(size, group, **extra):
        entities = [dict(entity=name, group=group) for name in ("size", "topping")]
        return f"[{size}]{json.dumps(entities[0] | extra)} with [ham]{json.dumps(entities[1])}"

    text = f"{format_pizza('big', 1, value='large')} and {format_pizza('small', 2)}"
    bot = fit([{"text": text, "intent": "order"}], out=tmp_path, encoder=tiny_encoder, max_steps=1)
    canonical = bot.header.labels.canonical
    assert {slot_type: values["big"] for slot_type, values in canonical.items()} == {
        "size.1": "large",
        "size.2": "large",
    }


def test_pattern_is_skipped_on_timeout(lookup_postprocessor, capsys, monkeypatch):
    monkeypatch.setattr("joint_slu.spotter_pipeline.slot_rules.PATTERN_TIMEOUT", 0.2)
    assert list(extract_slots(lookup_postprocessor, f"cancel HJ4471 {'x' * 90} y").values()) == [
        "code=HJ4471"
    ]
    assert "timed out" in capsys.readouterr().err


def test_number_is_split_only_at_separators_from_examples(tokenizer):
    postprocessor, _ = build_postprocessor(
        tokenizer, [{"text": "taxi at [6](sum):[30](sum)", "intent": "taxi"}]
    )
    assert extract_requests(postprocessor, "taxi at 7:15 for 3.50") == "taxi 7 15 3.50"


@pytest.mark.parametrize(
    "text, expected, negated",
    [
        ("a taxi on Monday, no sorry, Friday", "taxi Friday", ["date=Monday"]),
        ("send 50, make that 20", "pay 20", ["sum=50"]),
        ("a taxi on Friday, not Monday", "taxi Friday", ["date=Monday"]),
        ("add one without a pool or gym", "add", ["thing=pool", "thing=gym"]),
        ("add a gym but no pool", "add gym", ["thing=pool"]),
        ("a taxi on Monday or Friday", "taxi Monday Friday", []),
        ("cancel order no 48213", "cancel 48213", []),
        ("cancel order no Monday", "cancel Monday", []),
        ("add a gym, I can't wait for the pool", "add gym pool", []),
        ("sorry, a taxi on Monday", "taxi Monday", []),
        ("add what sets a gym apart from a pool", "add gym pool", []),
    ],
)
def test_corrected_or_excluded_value_is_negated(tokenizer, text, expected, negated):
    postprocessor = create_postprocessor(tokenizer)
    assert extract_requests(postprocessor, text) == expected
    assert [
        extract_slots(postprocessor, text)[i]
        for i in sorted(process_text(postprocessor, text).negated)
    ] == negated


def test_excluded_value_stays_in_request_if_examples_label_it(tokenizer):
    postprocessor, _ = build_postprocessor(
        tokenizer, [{"text": "add one without a [gym](thing)", "intent": "add"}]
    )
    assert extract_requests(postprocessor, "add one without a pool, not on Monday") == "add pool"


def test_reply_takes_role_from_requested_slot(tokenizer):
    postprocessor = create_postprocessor(tokenizer)
    assert extract_slots(postprocessor, "upon please", asked="city.from") == {0: "city.from=upon"}
    assert extract_slots(postprocessor, "Monday", asked="city.from") == {0: "date=Monday"}
    assert extract_slots(postprocessor, "taxi to upon", asked="city.from") == {2: "city.to=upon"}


def test_copy_across_roles_shares_values():
    rows = [make_row("under 90/B-price.max"), make_row("over 50/B-price.min for 2/B-count")]
    copies = {(e.words, e.tags) for e in copy_across_roles(rows)}
    assert copies == {(("90",), ("B-price.min",)), (("50",), ("B-price.max",))}


def test_get_base_types_keeps_shared_suffix():
    slot_types = ["fromloc.city_name", "toloc.city_name", "toloc.state_name", "date_to"]
    assert len(set(get_base_types(slot_types).values())) == 4
