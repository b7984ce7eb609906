"""Run an export's graph on ONNX Runtime, from token IDs to scores."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from joint_slu.decoding import Prediction, Scores, build_transition_mask, decode_predictions
from joint_slu.runs.extras import import_extra
from joint_slu.runs.locking import count_usable_cores
from joint_slu.slu import Words
from joint_slu.spotter_pipeline.requested_slot import get_logit_bonus
from joint_slu.spotter_pipeline.tokenization import TypedTextTokenizer
from joint_slu.tokenization import SubwordTokenizer

# The stored names of model.onnx's inputs and outputs, by the field of TokenBatch and of Scores.
ONNX_INPUTS = {"input_ids": "ids", "attention_mask": "real", "word_starts": "starts"}
ONNX_OUTPUTS = dict(
    ranking="ranking", k="k", intent="intent", slot="slot", mask="mask", word_intent="word_intent"
)
MAX_THREADS = 8
# On short texts, this fused operator is slower than the two that it replaces.
SLOW_FUSIONS = ["SkipLayerNormFusion"]


class OnnxModel:
    """A substitute for a Model, with the same `tokenizer`, `threshold` and `answer`."""

    def __init__(
        self, graph: Path, tokenizer: Tokenizer, header: Any, settings: dict, threads: int | None
    ) -> None:
        """`header` is the export's config.json, and `settings` is its export.json."""
        onnxruntime = import_extra("onnxruntime", "predicting from an export", "export")
        self.config = header.config
        self.labels = header.labels
        tokenizer_class = TypedTextTokenizer if header.splitter.keeps_spacing else SubwordTokenizer
        self.tokenizer = tokenizer_class(tokenizer, settings["max_pieces"], settings["padding"])
        self.threshold = settings["threshold"]
        self.transition_mask = build_transition_mask(self.labels)

        self.threads = threads or min(count_usable_cores(), MAX_THREADS)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        options.intra_op_num_threads = 1  # a call's texts run in parallel instead
        # Without VNNI, x86's fastest int8 products can overflow. The safe ones are slower.
        if "AVX512_ICL" not in np.show_config("dicts")["SIMD Extensions"].get("found", []):
            options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS
        )
        self.output_names = [output.name for output in self.session.get_outputs()]

    def answer(self, utterances: Sequence[Words], asked: str | None = None) -> list[Prediction]:
        """int8 is scaled by the largest value in a batch, so each text runs alone, on one core."""
        predict = partial(self.predict_utterance, asked=asked)
        if len(utterances) == 1 or self.threads == 1:
            return list(map(predict, utterances))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(predict, utterances))

    def predict_utterance(self, words: Words, asked: str | None) -> Prediction:
        batch = self.tokenizer([words])
        inputs = {name: getattr(batch, field) for field, name in ONNX_INPUTS.items()}
        inputs["threshold"] = np.array(self.threshold or 0, np.float32)
        outputs = dict(zip(self.output_names, self.session.run(None, inputs), strict=True))
        scores = Scores(**{field: outputs.get(name) for field, name in ONNX_OUTPUTS.items()})
        if asked:
            scores = scores._replace(slot=scores.slot + get_logit_bonus(asked, self.labels.tags))
        transitions = outputs.get("crf", self.transition_mask)
        return decode_predictions(scores, self.labels, transitions, self.config)[0]
