"""The benchmarks that `slu.load` reads, as rows."""

from joint_slu import download, slu
from joint_slu.readers.schema import Row, RowSplits


def is_benchmark(name: str) -> bool:
    """Whether `slu.load` can read `name`. Its copy in $SLU_DATA may be in another format."""
    if name not in slu.BENCHMARKS:
        return False
    directory = download.download_dataset(name)
    return all((directory / f"{split}.txt").is_file() for split in ("train", "dev", "test"))


def convert_to_rows(name: str, splits: slu.Splits) -> RowSplits:
    return {
        split: [
            Row(e.words, e.tags, e.intents, f"{name}, {split} example {number}")
            for number, e in enumerate(examples, 1)
        ]
        for split, examples in splits.items()
    }
