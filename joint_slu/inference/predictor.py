"""Raw text to frames: intents, and slots with their character offsets."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from statistics import fmean
from typing import Any, overload

import regex

from joint_slu import slu
from joint_slu.decoding import Prediction
from joint_slu.errors import InputError
from joint_slu.inference.onnx_model import OnnxModel
from joint_slu.preprocessing.lexicon import build_plain_i_index, get_canonical_value
from joint_slu.preprocessing.span_alignment import Message
from joint_slu.readers.pretokenizer import Word, get_size_error
from joint_slu.reports import explanation, plots
from joint_slu.reports.evaluator import NoScoreError, evaluate_predictor, load_evaluation_set
from joint_slu.reports.result import Result
from joint_slu.runs.memory import translate_oom_errors
from joint_slu.runs.run_directory import GRAPH, SCORES, Run
from joint_slu.runs.seed_group import find_runs
from joint_slu.spotter_pipeline.postprocessor import Postprocessor
from joint_slu.spotter_pipeline.result import SpotterResult
from joint_slu.tokenization import MAX_WORDS

Frame = dict[str, Any]
NOT_TEXT = regex.compile(r"[\0\p{Cs}]")  # what UTF-16 and stray bytes leave when read as UTF-8
ENSEMBLE_MODELS = ("tfmn", "bert", "graph2seq")  # the models whose seeds can be averaged


class NotTextError(InputError, TypeError):
    """Predictor was given something other than text, such as a spreadsheet's NaN."""


def validate_texts(texts: Any) -> list[str]:
    """Reject a table or a dict too, because iterating over it yields its column names."""
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise NotTextError('Predictor takes texts, not a table; pass a column, as in data["text"]')
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise NotTextError(f"Predictor takes a str or a list of them, not {reprlib.repr(texts)}")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise NotTextError(
                f'texts[{index}] is {reprlib.repr(text)}, not a str; for an empty cell, pass ""'
            )
    return texts


def load_backend(run: Run, device: str | None, bf16: bool, threads: int | None) -> Any:
    """Load a run's Model, or an export's OnnxModel."""
    if run.is_export:
        if device not in (None, "cpu"):
            raise InputError(f"an export runs on the CPU; for '{device}', use its run directory")
        settings = run.read_export_settings()
        header = run.read_header()
        tokenizer = run.read_tokenizer()
        with run.open_file(GRAPH) as graph:
            return OnnxModel(graph, tokenizer, header, settings, threads)
    try:  # lazy: the light install has no torch
        import torch

        from joint_slu.devices import resolve_device, supports_bf16
        from joint_slu.runs.serialization import load_model
    except ModuleNotFoundError as error:
        raise InputError(
            f"{run.directory} is a run directory, which needs {error.name}; do the full install"
            " with `pip install .`, or export the run where it was trained: slu-export RUN OUT"
        ) from None
    if threads:
        torch.set_num_threads(threads)
    model = load_model(run, resolve_device(device))
    run.warn_if_unfinished()
    if bf16 and supports_bf16(model.device):
        model.encoder.bfloat16()
    return model


def find_ensemble_runs(directory: str | Path) -> list[Run]:
    runs = find_runs(directory)
    headers = [run.read_header() for run in runs]
    first = headers[0]
    if first.config.model not in ENSEMBLE_MODELS or any(run.is_export for run in runs):
        models = ", ".join(ENSEMBLE_MODELS)
        raise InputError(f"--average is only for runs of {models}, and not {directory}")
    if len(runs) < 2 or not all(run.has_file(SCORES) for run in runs):
        raise InputError(f"--average needs two or more finished seeds in {directory}; see --seeds")
    if any((other.labels, other.splitter) != (first.labels, first.splitter) for other in headers):
        raise InputError(f"--average needs seeds with the same labels; those in {directory} differ")
    return runs


class Predictor:
    """A run or an export, ready for inference: `Predictor("out/my-run")(["play jazz", ...])`.

    `threshold` overrides the stored one, and `threads` limits the cores that it uses.
    With `bf16`, a run's encoder uses bfloat16 if the device supports it natively. That is faster,
    but rounding then makes a near tie depend on which other texts share the batch.
    With `average`, `run` is a directory of seeds, whose logits are averaged.
    """

    def __init__(
        self,
        run: str | Path,
        device: str | None = None,
        bf16: bool = False,
        threshold: float | None = None,
        threads: int | None = None,
        average: bool = False,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold is {threshold}, and must be from 0 to 1")
        if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= 1024):
            raise InputError(f"threads is {threads}, and must be an integer from 1 to 1024")
        self.runs = find_ensemble_runs(run) if average else [Run(Path(run).expanduser())]
        self.run = self.runs[0]
        self.header = self.run.read_header()
        self.splitter = self.header.splitter
        self.value_indexes = {
            slot_type: build_plain_i_index(values)
            for slot_type, values in self.header.labels.canonical.items()
        }
        threads = int(threads) if threads else None
        models = [load_backend(seed, device, bf16, threads) for seed in self.runs]
        self.model = models[0]
        if average:
            from joint_slu.inference.ensemble import Ensemble  # lazy: it imports torch

            self.model = Ensemble(models)
        if threshold is not None:
            if self.model.threshold is None:
                raise InputError(f"this {self.header.config.model} run has no threshold to set")
            self.model.threshold = float(threshold)
        self.postprocessor = None
        if rules := self.header.rules:  # spotter's rules wrap its classifier
            self.postprocessor = Postprocessor(self.header.config, self.model, self.splitter, rules)

    @overload
    def __call__(self, texts: str, asked: str | None = None) -> Frame: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, texts: Iterable[str], asked: str | None = None) -> list[Frame]: ...
    def __call__(self, texts: str | Iterable[str], asked: str | None = None) -> Frame | list[Frame]:
        """Return a frame for each text, or for one str. An invalid text's frame has an "error".

        `asked` is the slot type that the bot has just asked for.
        """
        if isinstance(texts, str):
            return self([texts], asked)[0]
        self.validate_asked(asked)
        frames = [self.create_empty_frame(text) for text in validate_texts(texts)]
        pending = []
        for frame in frames:
            text = frame["text"]
            if error_message := get_size_error(text):
                frame["error"] = error_message
            elif NOT_TEXT.search(text):
                frame["error"] = "not UTF-8 text"
            elif words := list(islice(self.splitter(text), MAX_WORDS + 1)):
                message = Message(text, words)
                if error_message := self.model.tokenizer.get_length_error(message.forms):
                    frame["error"] = error_message
                else:
                    pending.append((frame, message))
        predictions = self.answer([message for _, message in pending], asked)
        for (frame, message), prediction in zip(pending, predictions, strict=True):
            self.fill_frame(frame, message.words, prediction)
        return frames

    def validate_asked(self, asked: str | None) -> None:
        if asked is None:
            return
        if not self.postprocessor:
            raise InputError(f"asked is for spotter, and this is a {self.header.config.model} run")
        types = sorted({tag[2:] for tag in self.header.labels.tags[1:]})
        if asked not in types:
            valid_types = ", ".join(types) or "none"
            raise InputError(f"asked is {asked!r}, and the run's slot types are: {valid_types}")

    @translate_oom_errors()
    def answer(self, messages: Sequence[Message], asked: str | None = None) -> Sequence[Prediction]:
        if self.postprocessor:
            return self.postprocessor(messages, asked)
        return self.model.answer([message.forms for message in messages])

    def score(self, data: Any = None, split: str | None = None) -> dict[str, Any]:
        """Return what `evaluate.py --json` prints. `data` is anything that `fit` takes."""
        return evaluate_predictor(self, load_evaluation_set(self.header, data, split)).scores

    def explain(self, text: str, asked: str | None = None) -> dict[str, Any]:
        """Return the frame, with each word's tag and votes, and how the intents were chosen."""
        if self.run.is_export:
            raise InputError("--explain needs the run directory. It does not work on an export")
        if len(self.runs) > 1:
            raise InputError("--explain is for one run. Name one seed, and leave out --average")
        [frame] = self([text], asked)
        if "error" in frame or not (words := list(self.splitter(text))):
            raise InputError(f"nothing to explain: {frame.get('error', 'the text has no words')}")
        return explanation.build_explanation(self, words, frame, asked)

    def plot(self, text: str) -> Any:
        """Return a matplotlib figure of the text's explanation."""
        return plots.plot_explanation(self.explain(text))

    def plot_training(self, data: Any = None) -> Any:
        """Return a matplotlib figure of the run's losses, and of its confusions on `data`."""
        directory = self.run.directory.parent if len(self.runs) > 1 else self.run.directory
        try:
            result = evaluate_predictor(self, load_evaluation_set(self.header, data, None))
        except NoScoreError:
            result = Result([], {}, [([], [])], runs=self.runs)
        return plots.plot_training([replace(result, name=str(directory))])

    def create_empty_frame(self, text: str) -> Frame:
        keys = ["intents", "slots"]
        if self.postprocessor:
            keys.append("ranking")
            if self.header.config.mix:
                keys.append("requests")
        return {"text": text} | {key: [] for key in keys}

    def fill_frame(self, frame: Frame, words: list[Word], prediction: Prediction) -> None:
        for name, score in sorted(prediction.intents.items(), key=lambda item: -item[1]):
            frame["intents"].append({"name": name, "score": round(score, 4)})
        for slot_type, first, stop in slu.spans(prediction.tags):
            start, end = words[first].start, words[stop - 1].end
            slot = dict(type=slot_type, value=frame["text"][start:end], start=start, end=end)
            slot["score"] = round(fmean(prediction.tag_scores[first:stop]), 4)
            values = self.header.labels.canonical.get(slot_type, {})
            value_index = self.value_indexes.get(slot_type)
            canonical = get_canonical_value(slot["value"], values, value_index)
            if canonical is not None:
                slot["canonical"] = canonical
            if self.header.config.mix:  # the predicted intent that the slot's words vote for
                votes = {name: sum(p[first:stop]) for name, p in prediction.word_intents.items()}
                slot["intent"] = max(votes, key=votes.__getitem__, default=None)
            frame["slots"].append(slot)
        if isinstance(prediction, SpotterResult):
            self.fill_spotter_fields(frame, words, prediction)

    def fill_spotter_fields(self, frame: Frame, words: list[Word], result: SpotterResult) -> None:
        for name, score in result.ranking.items():
            frame["ranking"].append({"name": name, "score": round(score, 4)})
        for slot in frame["slots"]:
            if slot["start"] in [words[i].start for i in result.negated]:
                slot["negated"] = True
        for i, corrected in result.corrections.items():
            _, start, end = words[i]
            correction = dict(typed=frame["text"][start:end], read=corrected, start=start, end=end)
            frame.setdefault("corrections", []).append(correction)
        if self.header.config.mix:
            self.fill_requests(frame, words, result)

    def fill_requests(self, frame: Frame, words: list[Word], result: SpotterResult) -> None:
        withdrawn = {words[i].start for i in result.withdrawn}
        active_slots = [slot for slot in frame["slots"] if slot["start"] not in withdrawn]
        for clause in result.requests:
            start, end = words[clause.start].start, words[clause.stop - 1].end
            clause_slots = [slot for slot in active_slots if start <= slot["start"] < end]
            # Intents that share a clause come in the order of their best words.
            votes = clause.prediction.word_intents
            for name in sorted(votes, key=lambda name: votes[name].index(max(votes[name]))):
                score = round(clause.prediction.intents[name], 4)
                slots = [dict(slot) for slot in clause_slots if slot["intent"] == name]
                request = dict(intent=name, score=score, start=start, end=end, slots=slots)
                frame["requests"].append(request)
