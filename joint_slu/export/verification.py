"""Compare an export with its run, on texts that the run has not memorized."""

import random
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from joint_slu.errors import InputError
from joint_slu.inference.predictor import Frame, Predictor
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.log_filters import suppress_logs
from joint_slu.readers import file_discovery, loader
from joint_slu.readers.schema import Row
from joint_slu.reports import evaluator, terminal_format
from joint_slu.reports.result import METRIC_NAMES, count_support
from joint_slu.runs.run_directory import CONFIG, GRAPH, TOKENIZER, WEIGHTS, Header, Run

SYNTHETIC_TEXT_COUNT = 200
WARNING_SHARE, ERROR_SHARE = 0.04, 0.15  # the share of frames that may differ
MAX_ACCURACY_LOSS = 0.5  # points of overall accuracy that int8 may lose without a warning


def load_verification_rows(header: Header, data: str | None) -> evaluator.EvaluationSet | None:
    try:
        has_dev = not data or "dev" in file_discovery.find_split_paths(data)
        return evaluator.load_evaluation_set(header, data, "dev" if has_dev else None)
    except InputError:
        if data:
            raise
        logger.info("note: with no dev split, only agreement is checked; --data adds scores")
        return None


def synthesize_texts(pool: list[Row]) -> list[str]:
    """Splice the start of one example to the end of another.

    Quantization rarely changes a confident prediction on a training text. These are near ties.
    """
    rng = random.Random(0)
    texts = []
    for _ in range(SYNTHETIC_TEXT_COUNT):
        first, second = (e.text.split()[:40] for e in rng.choices(pool, k=2))
        texts.append(" ".join(first[: len(first) * 2 // 3 + 1] + second[-2:]))
    return texts


def strip_scores(frame: Frame) -> tuple[set[str], list[tuple[str, int, int]]]:
    slots = [(slot["type"], slot["start"], slot["end"]) for slot in frame["slots"]]
    return {intent["name"] for intent in frame["intents"]}, slots


def measure_latency_ms(predictor: Predictor, texts: list[str]) -> float:
    latencies = []
    for text in texts:
        start_time = time.perf_counter()
        predictor(text)
        latencies.append(1000 * (time.perf_counter() - start_time))
    return median(latencies)


def verify_export(
    run: Run, directory: Path, rows: evaluator.EvaluationSet | None, train: list[Row], int8: bool
) -> list[str]:
    """Return a report that compares the export with its run. Raise if too many frames differ."""
    pool = (rows.examples if rows else []) + train
    texts = synthesize_texts(pool or loader.load("sample")["dev"])
    keys = [key for key in list(METRIC_NAMES)[:3] if rows and key in count_support(rows.examples)]
    table = [["", *(METRIC_NAMES[key] for key in keys), "MB", "ms a text"]]
    predictions, accuracies = [], []
    for name, source in (("run", run.directory), ("export", directory)):
        with nullcontext() if name == "run" else suppress_logs():
            predictor = Predictor(source, "cpu")
            result = evaluator.evaluate_predictor(predictor, rows) if rows else None
        scores = result.scores if result else {}
        predicted = result.predicted if result else []
        paths = [source / file for file in (CONFIG, TOKENIZER, WEIGHTS, GRAPH)]
        size = sum(path.stat().st_size for path in paths if path.exists()) / 1e6
        values = [*(scores[key] for key in keys), size, measure_latency_ms(predictor, texts[:50])]
        table.append([name, *(f"{value:.2f}" for value in values)])
        predictions.append([*predicted, *map(strip_scores, predictor(texts))])
        accuracies.append(scores.get("overall_acc", 0))

    total = len(predictions[0])
    matches = sum(a == b for a, b in zip(*predictions, strict=True))
    cause = f"{total - matches:,} of {total:,} frames differ from the run's"
    fix = "export with --fp32" if int8 else "predict from the run directory"
    if total - matches > ERROR_SHARE * total:
        raise InputError(f"{cause}, so nothing was exported; {fix}")
    if total - matches > WARNING_SHARE * total:
        logger.warning(f"{cause}; {fix}")
    if int8 and (drop := accuracies[0] - accuracies[1]) > MAX_ACCURACY_LOSS:
        logger.warning(f"int8 costs {drop:.2f} points of overall accuracy here; --fp32 costs none")
    agreement = f"agreement: {matches:,} of {total:,} frames ({matches / total:.2%})"
    return [agreement, *terminal_format.format_table(table)]
