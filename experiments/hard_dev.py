"""Write data sets whose dev split is harder than the published one, to choose settings on.

    python -m experiments.hard_dev DIRECTORY [--seed N]

MixATIS dev scores far above its test, so it ranks settings badly. This pools ATIS train and dev,
and holds out a fifth of each intent's sentences and every sentence that has one of a fifth of the
rarer slot values. DIRECTORY/ATIS gets the two parts as they are, and DIRECTORY/MixATIS gets each
part joined the way MixATIS was, with intents drawn evenly. The test split is not used.
"""

import argparse
import random
from collections import Counter, defaultdict
from pathlib import Path

from joint_slu import slu
from joint_slu.augmentation import concatenate_examples
from joint_slu.cli.error_handling import format_json_line
from joint_slu.config import CLAUSE_COUNTS
from joint_slu.slu import Example, Words, spans

CONNECTIVES = [("and",), ("and",), ("and", "then"), ("and", "also"), (",",)]


def get_slot_values(example: Example) -> set[Words]:
    return {example.words[start:end] for _, start, end in spans(example.tags)}


def group_by_intent(examples: list[Example]) -> list[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.intents].append(example)
    return list(groups.values())


def split_examples(examples: list[Example], rng: random.Random) -> dict[str, list[Example]]:
    counts = Counter(value for example in examples for value in get_slot_values(example))
    rare = sorted(value for value, count in counts.items() if count <= 40)
    unseen = set(rng.sample(rare, len(rare) // 5))
    held_out = {example for example in examples if get_slot_values(example) & unseen}
    for group in group_by_intent(examples):
        held_out.update(rng.sample(group, len(group) // 5))
    return {
        "train": [e for e in examples if e not in held_out],
        "dev": [e for e in examples if e in held_out],
    }


def synthesize_examples(examples: list[Example], size: int, rng: random.Random) -> list[Example]:
    groups = group_by_intent([example for example in examples if len(example.intents) == 1])
    distinct: dict[Example, None] = {}
    while len(distinct) < size:  # without repeats, like the cleaned MixATIS
        [count] = rng.choices(list(CLAUSE_COUNTS), list(CLAUSE_COUNTS.values()))
        clauses = [rng.choice(group) for group in rng.sample(groups, count)]
        distinct[concatenate_examples(clauses, rng.choices(CONNECTIVES, k=count - 1))] = None
    return list(distinct)


def write_examples(path: Path, examples: list[Example]) -> None:
    rows = ({"words": e.words, "tags": e.tags, "intents": sorted(e.intents)} for e in examples)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(format_json_line(row) + "\n" for row in rows), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write data sets with a better dev split.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    atis = slu.load("ATIS")
    pooled = list(dict.fromkeys(atis["train"] + atis["dev"]))
    for split, examples in split_examples(pooled, rng).items():
        size = {"train": 13162, "dev": 1500}[split]
        for name, part in (
            ("ATIS", examples),
            ("MixATIS", synthesize_examples(examples, size, rng)),
        ):
            write_examples(args.directory / name / f"{split}.jsonl", part)


if __name__ == "__main__":
    main()
