import random
from collections import Counter

import pytest
from conftest import StubEncoder, augment_examples, make_row

from joint_slu import augmentation
from joint_slu.config import Config, configure
from joint_slu.slu import spans
from joint_slu.spotter_pipeline.sentence_encoder import SentenceEncoder

TRIPS = [
    make_row("from oslo/B-from to new/B-to york/I-to", "fly"),
    make_row("from san/B-from luis/I-from obispo/I-from to rome/B-to", "fly"),
]
SINGLES = [
    make_row("play jazz/B-genre", "play"),
    make_row("call a cab", "taxi"),
    make_row("hi", "hi"),
]


def substitute_values(examples, values=(), **settings):
    value_intents = augmentation.ValueIntents(examples)
    return augmentation.substitute_slot_values(
        examples, Config(**settings), random.Random(0), value_intents, values
    )


def resample_examples(examples):
    rarities = augmentation.compute_rarities(examples)
    return augmentation.resample_by_rarity(examples, rarities, random.Random(0))


def test_substitution_keeps_the_context_and_the_slot_type():
    swapped = substitute_values(TRIPS * 50, swap=1.0)
    assert set(swapped) == {
        *TRIPS,
        make_row("from oslo/B-from to rome/B-to", "fly"),
        make_row("from san/B-from luis/I-from obispo/I-from to new/B-to york/I-to", "fly"),
    }


def test_slot_types_share_values_only_with_a_common_suffix_and_overlap():
    text = "oslo/B-to.city new/B-to.city york/I-to.city rome/B-to.city oslo/B-city lima/B-city"
    pools = augmentation.collect_slot_values([make_row(text + " oslo/B-band abba/B-band.city")])
    assert {slot_type: sorted(map(" ".join, pool)) for slot_type, pool in pools.items()} == {
        "to.city": ["lima", "new york", "oslo", "rome"],
        "city": ["lima", "oslo", "rome"],  # the labels have no I-city, so not "new york"
        "band": ["oslo"],
        "band.city": ["abba"],
    }


def test_resampling_equalizes_duplicated_utterances():
    examples = [make_row("play jazz")] * 98 + [make_row("call a cab"), make_row("hi")]
    counts = Counter(resample_examples(examples))
    assert sorted(counts.values()) == [33, 33, 34]
    distinct = [make_row(f"w{i}") for i in range(50)]
    assert resample_examples(distinct) == distinct


def test_substitution_rate_is_the_share_of_values_replaced():
    examples = [make_row(f"v{i}/B-x") for i in range(2000)]
    swapped = substitute_values(examples, swap=0.3)
    assert sum(a != b for a, b in zip(examples, swapped, strict=True)) == pytest.approx(600, abs=60)


def test_swap_open_rarely_substitutes_closed_class_values():
    examples = [make_row(f"{('song', 'album')[i % 2]}/B-item v{i}/B-name") for i in range(2000)]
    swapped = substitute_values(examples, swap=0.5, swap_open=True)
    items, names = (
        sum(a.words[i] != b.words[i] for a, b in zip(examples, swapped, strict=True))
        for i in (0, 1)
    )
    assert items <= 3 and names == pytest.approx(1000, abs=70)


@pytest.mark.parametrize("data, repeats", [("SNIPS", 1), ("MixSNIPS", 6)])
def test_best_recipe_substitutes_half_the_values_despite_duplicates(data, repeats):
    config = configure("tfmn", data, "best", resample=False, joins=0.0)
    examples = [make_row(f"v{i}/B-name") for i in range(1200 // repeats)] * repeats
    augmented = augment_examples(examples, config)
    assert sum(a != b for a, b in zip(examples, augmented, strict=True)) == pytest.approx(
        600, abs=60
    )


def test_concatenation_assigns_word_intents_by_clause():
    combined = augmentation.concatenate_examples(SINGLES[:2], [("and", "then")])
    assert combined.words == ("play", "jazz", "and", "then", "call", "a", "cab")
    assert spans(combined.tags) == [("genre", 1, 2)]
    assert combined.intents == {"play", "taxi"}
    assert combined.word_intents == (*[{"play"}] * 2, *[set()] * 2, *[{"taxi"}] * 3)


def test_multi_intent_synthesis_keeps_every_example_and_is_seeded():
    examples = SINGLES * 200
    mixed = augmentation.synthesize_multi_intent(examples, random.Random(0))
    for original, augmented in zip(examples, mixed, strict=True):
        assert " ".join(original.words) in " ".join(augmented.words)
    assert set(Counter(len(e.intents) for e in mixed)) == {1, 2, 3}
    assert any(e.words.count("jazz") == 2 and e.intents == {"play"} for e in mixed)
    assert {"and", "then", "also", ","} <= {word for e in mixed for word in e.words}
    assert mixed == augmentation.synthesize_multi_intent(examples, random.Random(0))
    assert mixed != augmentation.synthesize_multi_intent(examples, random.Random(1))


def test_multi_intent_synthesis_skips_multi_intent_examples():
    multi_intent = make_row("play and call", "play#taxi")
    mixed = augmentation.synthesize_multi_intent([multi_intent] * 20 + SINGLES, random.Random(0))
    assert {(e.words, e.intents) for e in mixed[:20]} == {
        (multi_intent.words, multi_intent.intents)
    }


def test_augmentation_respects_the_length_limit():
    augmented = augment_examples(SINGLES * 50, Config(mix=True), StubEncoder(5))
    assert max(len(e.words) for e in augmented) == 5


INTENT_BY_ACTION = {"lock": "lock", "bolt": "lock", "open": "open", "1": "one", "2": "two"}


def generate_door_commands(rng):
    """Examples with one or two commands. Only the value of `action` decides each intent."""
    actions = rng.sample(sorted(INTENT_BY_ACTION), rng.randint(3, 5))
    examples = []
    for index in range(rng.randint(40, 80)):
        selected = [actions[index % len(actions)], *rng.sample(actions, int(index >= 30))]
        clauses = [f"{action}/B-action door{rng.randrange(999)}/B-place" for action in selected]
        intents = "#".join(INTENT_BY_ACTION[action] for action in selected)
        examples.append(make_row(" and ".join(clauses), intents))
    return examples


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("model", ["tfmn", "spotter"])
def test_augmentation_never_contradicts_a_value_that_decides_the_intent(make_config, model, seed):
    examples = generate_door_commands(random.Random(seed))
    config = make_config(model, swap=1.0, **{"typos": 0.0} if model == "spotter" else {"mix": True})
    encoder = SentenceEncoder.pretrained(make_config("spotter"))
    augmented = [e for e in augment_examples(examples * 3, config, encoder) if e.intents]
    for e in augmented:
        actions = [e.words[start] for slot_type, start, _ in spans(e.tags) if slot_type == "action"]
        assert {INTENT_BY_ACTION.get(action) for action in actions} == e.intents
    assert len({e.words for e in augmented} - {e.words for e in examples}) > len(examples)


def test_lookup_value_is_substituted_only_if_it_cannot_change_the_intent():
    rows = [
        make_row(f"{action}/B-action {word} it", action)
        for action in ("on", "off")
        for word in "ab"
    ]
    rows += [make_row(f"play {word} jazz/B-genre", "play") for word in "ab"]
    lookup_rows = [make_row("toggle/B-action", "on"), make_row("soul/B-genre", "on")]
    words = {word for e in substitute_values(rows * 30, lookup_rows, swap=1.0) for word in e.words}
    assert "soul" in words and "toggle" not in words


def test_substitution_keeps_out_of_scope_values_out_of_requests():
    rows = [make_row(f"{word} now/B-time", "order") for word in "abc"]
    rows += [make_row(f"{word} never/B-time", "") for word in "abc"]
    assert set(substitute_values(rows * 10, swap=1.0)) == set(rows)
