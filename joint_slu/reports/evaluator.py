"""Select the rows that a run is evaluated on, and score its predictions for them."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from joint_slu import download
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.preprocessing import splits as splitting
from joint_slu.preprocessing.log_filters import suppress_logs
from joint_slu.preprocessing.span_alignment import align_boundaries, align_rows, pretokenize_rows
from joint_slu.preprocessing.span_scoring import align_predictions, predict_rows
from joint_slu.readers.file_discovery import has_train_file
from joint_slu.readers.loader import IN_MEMORY, get_data_name, load, load_split, read_file
from joint_slu.readers.schema import Row, RowSplits, get_split_name
from joint_slu.reports.result import Result, build_split_results
from joint_slu.runs import migrations
from joint_slu.runs.run_directory import Header, Run
from joint_slu.tokenization import SubwordTokenizer


class NoScoreError(InputError):
    """The data has no dev or test split, and the run held out no rows."""


class EvaluationSet(NamedTuple):
    examples: list[Row]
    data: str
    split: str
    is_mixable: bool = False  # true for a dev split, whose rows --mix concatenates
    source_splits: RowSplits | None = None  # the loaded splits, if `examples` is their hold-out

    @property
    def title(self) -> str:
        return "score" if self.split == "whole" else self.split


def rebuild_splits(header: Header, loaded: RowSplits) -> RowSplits:
    """Apply the run's `shots`, `none_intent` and hold-out to `loaded`."""
    splits = splitting.prepare_splits_quietly(loaded, header.config)
    return migrations.restore_splits(splits, header.format)


def find_training_data(header: Header, fallback_data: str = "") -> RowSplits | None:
    """Return the run's splits, if its training rows are in its own data or in `fallback_data`."""
    paths = header.config.data.split("\n")
    without_test = "\n".join(path for path in paths if get_split_name(Path(path).stem) != "test")
    for data in filter(None, dict.fromkeys([header.config.data, without_test, fallback_data])):
        with suppress(InputError, OSError), suppress_logs():  # training has logged the warnings
            splits = rebuild_splits(header, load(data, limited=False))
            without_hold_out = {"train": splitting.get_full_train(splits)}  # as with fit(dev=...)
            for candidate in (splits, without_hold_out):
                if header.has_train_split(candidate):
                    return candidate
    return None


def draw_hold_out(header: Header, loaded: RowSplits) -> list[Row]:
    """Return the rows that the run held out. Raise unless the other rows have its train hash."""
    splits = rebuild_splits(header, loaded)
    if "dev" in splits and not header.has_train_split(splits):
        raise InputError(
            "cannot draw the held-out dev split: the data differs from the run's, or the run had a"
            " separate dev split; give --data a file that it did not train on"
        )
    if not (examples := splitting.get_held_out(splits)):
        raise NoScoreError(
            "the run trained on every row, so it has no score; give --data a test file,"
            " or train with --folds 5"
        )
    return examples


def validate_shared_hold_out(headers: list[Header]) -> None:
    """Raise unless all runs have the same data hash, and so held out the same rows."""
    if len({header.data_sha256 for header in headers}) > 1:
        raise InputError(
            "the runs trained on different examples, so one may have trained on what another"
            " held out; give --data a file that neither trained on"
        )


def load_shared_rows(run_groups: list[list[Run]], data: Any, split: str | None) -> EvaluationSet:
    """Load one evaluation set for all the runs. By default it is the first run's."""
    runs = [run for group in run_groups for run in group]
    headers = [run.read_header() for run in runs]
    first = min(runs, key=lambda run: run.is_export)  # an export stores no data paths
    rows = load_evaluation_set(first.read_header(), data, split)
    if rows.source_splits and len(run_groups) > 1:
        validate_shared_hold_out(headers)
    if not all(splitting.uses_mixed_examples(header.config) for header in headers):
        return rows._replace(is_mixable=False)
    return rows


def find_missing_path(data: str) -> str | None:
    """Return the first line of `data` that is neither an existing path nor a data set's name."""
    dataset_names = ("sample", *download.PUBLIC_DATASETS)
    for path in data.split("\n"):
        if path == IN_MEMORY or not (Path(path).exists() or path in dataset_names):
            return path
    return None


def load_evaluation_set(header: Header, source: Any, split: str | None) -> EvaluationSet:
    """Load a split of `source`, or of the run's own data. The default is test, or else dev."""
    if source is None:
        return load_default_rows(header, split)
    data = get_data_name(source)
    loaded = load(source, limited=False)
    if not split and loaded.keys() == {"train"} and not has_train_file(data):
        return EvaluationSet(loaded["train"], data, "whole")
    return select_rows(header, loaded, data, split or ("test" if "test" in loaded else "dev"))


def load_default_rows(header: Header, split: str | None) -> EvaluationSet:
    """Load a split of the run's data. `fit`'s `dev` and `test` paths override `config.data`."""
    data = header.config.data
    loaded = {} if find_missing_path(data) else load(data, limited=False)
    split = split or ("test" if "test" in loaded or "test" in header.split_paths else "dev")
    data = header.split_paths.get(split, data)
    if path := find_missing_path(data):
        raise InputError(f"the run's data, {path}, is not here; give --data it, or a test file")
    if split in header.split_paths:
        loaded = {split: load_split(data, split, limited=False)}
    rows = select_rows(header, loaded, data, split)
    is_unreliable = migrations.has_unreliable_split_column(header, rows.examples)
    if is_unreliable and not find_training_data(header):
        raise InputError(
            f"the split column of {data} gives other training rows than the run had;"
            " give --data a file that it did not train on"
        )
    return rows._replace(is_mixable=split == "dev")


def select_rows(header: Header, loaded: RowSplits, data: str, split: str) -> EvaluationSet:
    """Return `loaded[split]`, or the run's hold-out if `loaded` has no dev split."""
    if split in loaded:
        return EvaluationSet(loaded[split], data, split)
    if split == "test":
        raise InputError(f"{data} has no test split; use --split dev")
    return EvaluationSet(draw_hold_out(header, loaded), data, "held-out dev", source_splits=loaded)


def read_results(run: Run, splits: RowSplits, tokenizer: SubwordTokenizer) -> dict[str, Result]:
    """Read a finished run's dev and test metrics, and count their support in `splits`."""
    header = run.read_header()
    splits = migrations.restore_splits(splits, header.format)
    gold = {
        split: pretokenize_rows(splits.get(split, []), header.splitter) for split in ("dev", "test")
    }
    return build_split_results(run.read_scores(), gold, header.config, tokenizer)


def evaluate_predictor(predictor: Any, rows: EvaluationSet) -> Result:
    """`predictor` is a `Predictor`, whose module imports this one."""
    header = predictor.header
    tokenizer = predictor.model.tokenizer
    headers = [run.read_header() for run in predictor.runs]  # several, for an ensemble
    if rows.source_splits:  # with `shots`, each seed has its own hold-out
        validate_shared_hold_out(headers)
        rows = rows._replace(examples=draw_hold_out(header, rows.source_splits))
    gold = splitting.remove_intent(header.config.none_intent, rows.examples)
    gold = pretokenize_rows(gold, predictor.splitter)
    if rows.is_mixable:
        gold = splitting.build_dev_rows(gold, header.config, tokenizer)
    names = " and ".join(rows.data.split("\n"))
    logger.info(f"{names}, {rows.split}: {len(gold):,} examples")
    trained_row_count = count_trained_rows(headers, rows)

    predictions = predict_rows(gold, predictor.answer, predictor.splitter, tokenizer)
    return Result.from_rows(
        [align_predictions(gold, predictions, predictor.splitter)],
        runs=predictor.runs,
        rankings=[prediction.ranking | prediction.intents for prediction in predictions],
        threshold=predictor.model.threshold,
        trained_row_count=trained_row_count,
    )


def count_trained_rows(headers: list[Header], rows: EvaluationSet) -> int:
    """Count the rows that any of the runs is known to have trained on."""
    trained_keys: set[str] = set()
    for header in {header.data_sha256: header for header in headers}.values():
        splits = find_training_data(header, rows.data)
        if not splits:
            logger.info("note: the run's training data is unavailable, and may include these rows")
            return 0
        trained_keys.update(map(splitting.get_example_key, splits["train"]))
        if migrations.has_trained_on_dev(header, splits):
            trained_keys.update(map(splitting.get_example_key, splits["dev"]))
    count = sum(splitting.get_example_key(row) in trained_keys for row in rows.examples)
    if count:
        total = len(rows.examples)
        logger.warning(f"the run trained on {count:,} of these {total:,}, or on their duplicates")
    return count


def evaluate_files(gold_path: str, pred_path: str) -> Result:
    gold = read_file(gold_path, limited=False)
    predicted = read_file(pred_path, predictions=True, limited=False)
    if len(gold) != len(predicted):
        counts = f"{pred_path} has {len(predicted)} examples, and {gold_path} has {len(gold)}"
        raise InputError(counts)
    gold, predicted = align_rows(gold, predicted, None)
    for i, (g, p) in enumerate(zip(gold, predicted, strict=True)):
        if "".join(g.words) != "".join(p.words):
            raise InputError(f"{p.location}: not the words of {g.location}; use the same order")
        if g.words != p.words:  # each text is also split at its own slot boundaries
            gold[i], predicted[i] = align_boundaries(g, p)
    return Result.from_rows([(gold, predicted)], name=pred_path)
