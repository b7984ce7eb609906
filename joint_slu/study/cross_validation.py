"""Cross-validation: score out-of-fold predictions, and use them to find label errors."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from joint_slu import slu
from joint_slu.config import Config
from joint_slu.decoding import Prediction
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor
from joint_slu.logging_utils import logger
from joint_slu.preprocessing import splits as splitting
from joint_slu.preprocessing.span_alignment import pretokenize_rows
from joint_slu.preprocessing.span_scoring import align_predictions, predict_rows
from joint_slu.readers.pretokenizer import strip_attached
from joint_slu.readers.schema import Row, RowSplits
from joint_slu.reports.metric_tables import format_split_table
from joint_slu.reports.result import Result
from joint_slu.reports.terminal_format import EMPTY_LABEL, format_intents, format_table
from joint_slu.runs import migrations
from joint_slu.runs.locking import lock_directory
from joint_slu.runs.run_directory import FOLDS, WEIGHTS, Run
from joint_slu.runs.seed_group import validate_same_release
from joint_slu.runs.training import train_run

PREDICTIONS_FILE = "answers.json"
PREDICTION_FIELDS = ("intents", "tags", "tag_scores", "word_intents", "ranking")  # its stored keys


def assign_folds(examples: Sequence[Row], fold_count: int) -> list[int]:
    """Return each example's fold index, stratified by intent. Duplicates share a fold."""
    intents = {splitting.get_example_key(e): sorted(e.intents) for e in examples}
    if fold_count > len(intents):
        raise InputError(f"--folds is {fold_count}, and there are {len(intents)} distinct examples")
    shuffled = random.Random(0).sample(sorted(intents), len(intents))
    folds = {key: i % fold_count for i, key in enumerate(sorted(shuffled, key=intents.__getitem__))}
    return [folds[splitting.get_example_key(e)] for e in examples]


def find_label_errors(row: Row, gold: Row, p: Prediction) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each disagreement of `p` with `gold` (`row`, pretokenized), with a score in [0, 1]."""

    def format_slots(tags: Sequence[str]) -> str:
        words = [strip_attached(word) for word in gold.words]
        slots = (f"[{' '.join(words[i:j])}]({slot_type})" for slot_type, i, j in slu.spans(tags))
        return " ".join(slots) or EMPTY_LABEL

    def format_slot_types(tags: Sequence[str]) -> str:
        return " ".join(span.type for span in slu.spans(tags)) or EMPTY_LABEL

    # Only "shown" contains the user's words. The other keys are stored in folds.json.
    location, scores = Path(row.location).name, p.ranking | p.intents
    if row.intents != p.intents.keys():  # the margin of the best other intent over the worst label
        other = max((score for name, score in scores.items() if name not in row.intents), default=0)
        lowest = min((scores.get(name, 0) for name in row.intents), default=1 - other)
        label, predicted = format_intents(row.intents), format_intents(frozenset(p.intents))
        error = dict(where=location, label=label, answer=predicted, doubt=(1 + other - lowest) / 2)
        yield "intents", error | {"shown": [label, predicted, location, row.text]}
    changed = [s for a, b, s in zip(gold.tags, p.tags, p.tag_scores, strict=True) if a != b]
    if changed and row.source.file_is_tagged:
        label, predicted = format_slot_types(gold.tags), format_slot_types(p.tags)
        error = dict(where=location, label=label, answer=predicted, doubt=min(changed))
        cells = [format_slots(gold.tags), format_slots(p.tags), location, row.text]
        yield "slots", error | {"shown": cells}


def cross_validate(
    parent: Run, config: Config, splits: RowSplits, fold_count: int, resume: bool, device: str
) -> None:
    """Train a run per fold, in fold1, fold2 and so on, and predict its held-out rows."""
    runs = [Run(parent.directory / f"fold{n}") for n in range(1, fold_count + 1)]
    splitting.validate_intents(splits, config)
    validate_fold_count(parent, fold_count)
    validate_same_release(parent, [*runs, parent])
    parent.validate_reuse(config, splits, resume)  # fail before the folds are trained
    examples = splitting.get_full_train(splits)
    fold_indices = assign_folds(examples, fold_count)
    train_sha256 = migrations.hash_data({"train": examples}, migrations.FORMAT)

    rows: list[Row] = []
    gold: list[Row] = []
    predictions: list[Prediction] = []
    with lock_directory(parent.directory):
        if not parent.has_file(FOLDS) or not any(run.has_file(PREDICTIONS_FILE) for run in runs):
            parent.write_json(FOLDS, {"folds": fold_count, "train_sha256": train_sha256})
        for fold, run in enumerate(runs):
            logger.info(f"fold {fold + 1}/{fold_count}")
            test_rows = [row for i, row in enumerate(examples) if fold_indices[i] == fold]
            train_rows = [row for i, row in enumerate(examples) if fold_indices[i] != fold]
            fold_splits = {"train": train_rows}
            if splitting.has_own_dev(splits):
                fold_splits["dev"] = splits["dev"]
            elif not config.keep_last:
                fold_splits = splitting.split_off_dev(train_rows)

            if run.has_file(PREDICTIONS_FILE):
                run.validate_reuse(config, fold_splits, resume)
                validate_train_hash(parent, train_sha256)
            else:
                train_run(run, config, fold_splits, resume, device, warn=False)
                write_predictions(Predictor(run.directory, device), test_rows)
            (run.directory / WEIGHTS).unlink(missing_ok=True)  # only its predictions are needed
            splitter = run.read_header().splitter
            rows += test_rows
            gold += pretokenize_rows(test_rows, splitter)
            for record in run.read_json(PREDICTIONS_FILE):
                predictions.append(Prediction(*map(record.get, PREDICTION_FIELDS)))

        result = Result.from_rows([align_predictions(gold, predictions, splitter)])
        print(format_split_table({f"{fold_count} folds": result}))
        suspects = print_label_errors(rows, gold, predictions)
        summary = dict(
            folds=fold_count, examples=len(gold), scores=result.scores, suspects=suspects
        )
        parent.write_json(FOLDS, summary)


def validate_fold_count(parent: Run, fold_count: int) -> None:
    if not parent.has_file(FOLDS):
        return
    stored_count = migrations.get_fold_count(parent.read_json(FOLDS), parent.directory)
    if stored_count not in (0, fold_count):
        raise InputError(
            f"{parent.directory} was started with --folds {stored_count}, not {fold_count};"
            " repeat that, or choose another --out"
        )


def validate_train_hash(parent: Run, train_sha256: str) -> None:
    """Raise if any row has changed. A fold's own hash omits the rows that it predicts.

    The final folds.json has no hash: by then, every row is covered by another fold's.
    """
    if parent.read_json(FOLDS).get("train_sha256", train_sha256) != train_sha256:
        raise InputError(
            f"cannot resume {parent.directory}: it was started with other data."
            " Restore the data, or choose another --out"
        )


def print_label_errors(rows: list[Row], gold: list[Row], predictions: list[Prediction]) -> dict:
    """Print the most likely label errors, and return their records for folds.json."""
    errors = [pair for pairs in map(find_label_errors, rows, gold, predictions) for pair in pairs]
    errors.sort(key=lambda pair: -pair[1]["doubt"])
    suspects = {task: [error for t, error in errors if t == task] for task in ("intents", "slots")}
    for task, records in suspects.items():
        table = [[f"{record['doubt']:.2f}", *record.pop("shown")] for record in records]
        if top := table[: max(20, len(gold) // 10)]:
            print(f"\nlikeliest wrong {task}: {len(top):,} of {len(records):,} contradicted")
            print("\n".join(format_table([["doubt", "label", "answer", "where", "text"], *top])))
    print(flush=True)
    return suspects


def write_predictions(predictor: Predictor, examples: list[Row]) -> None:
    rows = pretokenize_rows(examples, predictor.splitter)
    tokenizer = predictor.model.tokenizer
    splitting.validate_lengths({"dev": rows}, tokenizer)
    predictions = predict_rows(rows, predictor.answer, predictor.splitter, tokenizer)
    records = [{key: getattr(p, key) for key in PREDICTION_FIELDS} for p in predictions]
    predictor.run.write_json(PREDICTIONS_FILE, records)
