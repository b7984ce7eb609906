"""Write CLINC150's requests, joined as MixATIS is: a data set with 150 intents.

python -m experiments.joined_clinc    # into out/MixCLINC150
"""

import random
from pathlib import Path

from experiments.hard_dev import synthesize_examples, write_examples
from joint_slu import load
from joint_slu.slu import Example

SIZES = {"train": 13162, "dev": 759, "test": 828}  # MixATIS's


def main() -> None:
    rng = random.Random(0)
    for split, rows in load("CLINC150").items():
        requests: list[Example] = [row for row in rows if row.intents]
        write_examples(
            Path("out/MixCLINC150", f"{split}.jsonl"),
            synthesize_examples(requests, SIZES[split], rng),
        )


if __name__ == "__main__":
    main()
