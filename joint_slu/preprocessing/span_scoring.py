"""Predictions for rows of text, aligned with those rows so that slu.score can compare them."""

from collections.abc import Callable, Sequence
from typing import Any

from joint_slu import slu
from joint_slu.decoding import Prediction
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.span_alignment import Message, align_rows, to_message
from joint_slu.readers.pretokenizer import WordSplitter, get_size_error
from joint_slu.readers.schema import Row
from joint_slu.tokenization import SubwordTokenizer

PredictFn = Callable[[Sequence[Message]], Sequence[Prediction]]  # a model, with any rules
AlignedRows = tuple[list[Row], list[Row]]  # the gold rows, and the predicted ones


def predict_rows(
    rows: Sequence[Row], predict: PredictFn, splitter: WordSplitter, tokenizer: SubwordTokenizer
) -> list[Prediction]:
    """`rows` come from `pretokenize_rows`. An overlong row gets a deliberately wrong prediction."""
    predictions = {}
    messages = {}
    for i, row in enumerate(rows):
        text = row.source.text or "".join(row.words)
        if error := get_size_error(text) or tokenizer.get_length_error(row.words):
            logger.warning(f"{row.location}: {error}, so it counts as a miss")
            wrong_intents = {} if row.intents else {"(refused)": 0.0}
            predictions[i] = Prediction(wrong_intents, ["O"] * len(row.words), [])
        else:
            messages[i] = to_message(row, splitter)
    predictions.update(zip(messages, predict(list(messages.values())), strict=True))
    return [predictions[i] for i in range(len(rows))]


def align_predictions(
    rows: Sequence[Row], predictions: Sequence[Prediction], splitter: WordSplitter
) -> AlignedRows:
    pairs = zip(rows, predictions, strict=True)
    return align_rows(rows, [prediction.to_example(row) for row, prediction in pairs], splitter)


def score_texts(
    rows: Sequence[Row],
    model: Any,
    splitter: WordSplitter,
    postprocessor: PredictFn | None = None,
) -> dict[str, Any]:
    """train.py's `score`, for rows that came as text: slots are compared by their characters."""

    def predict_messages(messages: Sequence[Message]) -> Sequence[Prediction]:
        return model.answer([message.forms for message in messages])

    predictions = predict_rows(rows, postprocessor or predict_messages, splitter, model.tokenizer)
    return slu.score(*align_predictions(rows, predictions, splitter))
