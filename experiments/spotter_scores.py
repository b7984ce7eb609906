"""Train spotter with its defaults, and score its frames from raw text.

    python -m experiments.spotter_scores JOB [JOB ...] [--seeds 1 2 3] [--dev] [--set KEY=VALUE ...]

With --dev, a job is scored on examples from outside test, and nothing is recorded: that is how
settings are chosen.
"""

import argparse
import os
import random
import re
import time
from collections import Counter, defaultdict
from math import prod
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from experiments import record
from joint_slu import Predictor, fit, slu
from joint_slu.decoding import Prediction
from joint_slu.inference.predictor import Frame
from joint_slu.preprocessing.span_alignment import attach_text
from joint_slu.preprocessing.splits import remove_intent
from joint_slu.readers.loader import load
from joint_slu.readers.schema import Row
from joint_slu.reports.evaluator import EvaluationSet, evaluate_predictor
from joint_slu.runs.config_overrides import parse_settings
from joint_slu.slu import Words
from joint_slu.spotter_pipeline.augmentation import insert_typo

JOBS = [
    "SOFMattress", "NLUPP-small", "NLUPP-small-best", "NLUPP", "Banking77-10", "CLINC150-10",
    "SNIPS-50", "SGD", "ROSTD",
]  # fmt: skip
RULES = (
    "several requests", "refusal", "retraction", "background", "message", "bare value", "typo",
    "whole number", "name in parts", "negated value",
)  # fmt: skip
REFUSALS = (
    "I decided not to {}", "You needn't {}", "I really don't wish to {}",
    "Whatever you do, do NOT {}", "There isn't any need to {}",
    "I'd prefer not to {}", "Please, you should not {}", "I am not asking you to {}",
    "Actually I don't wanna {} anymore", "Do not under any circumstances {}",
)  # fmt: skip
# A request that starts with its verb, and so can be put into a refusal.
IMPERATIVE_REQUEST = re.compile(
    r"(?i)(?:please |(?:i )?(?:want|need|would like) to |(?:can|could) you (?:please )?"
    r"|(?=(?:play|add|book|rate|find|show|open|create|reset|cancel|return) ))"
    r"((?:(?!n't|\bnot\b)[^.,?!])+)[.?!]?"
)


def load_job(job: str, seed: int, dev: bool) -> tuple[list[dict[str, Any]], list[Row]]:
    """The rows to train on, and the examples to score."""
    name, _, size = job.partition("-")
    if name == "SOFMattress":  # its traffic serves as a dev split
        data = load(f"{os.environ['SLU_DATA']}/{name}")
        train, scored = data["train"], remove_intent("NO_NODES_DETECTED", data["test"])
    elif name in ("SGD", "ROSTD"):  # which have no test split here
        data = load(f"{os.environ['SLU_DATA']}/{name}")
        train, scored = data["train"], data["dev"]
    else:
        data = load(name)
        train, scored = data["train"], data.get("dev", data["train"]) if dev else data["test"]
    if size == "small":
        small = [e for e in train if re.search(r"fold[01]\.json", e.location)]
        train, scored = small, scored + train[-400:] if dev else scored
    elif size:
        train = slu.few_shots(train, int(size), seed)
    if dev and name in ("Banking77", "CLINC150"):  # a sample will do
        used = set(train)
        requests = [e for e in scored if e.intents and e not in used]
        scored = slu.few_shots(requests, 8, 0) + [e for e in scored if not e.intents]
    rows = []
    for e in map(ensure_text, train):
        slots = [dict(type=t, start=i, end=j, value=v) for t, i, j, v, _ in e.source.slots]
        rows.append({"text": e.text, "intents": sorted(e.intents), "slots": slots})
    return rows, list(map(ensure_text, scored))


def ensure_text(e: Row) -> Row:
    return e if e.source.text else attach_text(e)


def get_intents(frame: Frame) -> set[str]:
    return {intent["name"] for intent in frame["intents"]}


def compute_mcc(gold: list[Row], predicted: list[Row]) -> float:
    """The correlation between the true and the predicted class, with "none" as one more."""
    true, pred = (Counter(e.intents for e in side) for side in (gold, predicted))
    n, correct = (
        len(gold),
        sum(g.intents == f.intents for g, f in zip(gold, predicted, strict=True)),
    )
    spreads = (n * n - sum(c * c for c in side.values()) for side in (true, pred))
    return (n * correct - sum(true[k] * pred[k] for k in true)) / (prod(spreads) or 1) ** 0.5


def measure_predictor(bot: Predictor, examples: list[Row]) -> dict[str, Any]:
    rng = random.Random(0)
    scored = evaluate_predictor(bot, EvaluationSet(examples, "", ""))
    pairs = list(zip(scored.gold, scored.predicted, scored.top_intents, strict=True))
    scores = {k: v for k, v in scored.scores.items() if isinstance(v, float)}
    scores["mcc"] = 100 * compute_mcc(scored.gold, scored.predicted)
    scores["in_scope_acc"] = 100 * fmean(g.intents == p.intents for g, p, _ in pairs if g.intents)
    scores["first_acc"] = 100 * fmean(name in g.intents for g, _, (name, _) in pairs if g.intents)
    pred = [score - (name in g.intents) for g, p, (name, score) in pairs if p.intents]
    scores["overconfidence"] = 100 * fmean(pred)

    def with_typo(text: str) -> str:
        words = text.split()
        i = rng.choice([i for i, word in enumerate(words) if len(word) > 3] or [0])
        return " ".join([*words[:i], insert_typo(words[i], rng), *words[i + 1 :]])

    requests = [e for e in examples if e.intents]
    texts = [e.text for e in rng.sample(requests, min(len(requests), 300))]
    both = zip(bot(texts), bot(map(with_typo, texts)), strict=True)
    scores["survives_typo"] = 100 * fmean(get_intents(a) == get_intents(b) for a, b in both)
    asked = [(e, match[1]) for e in requests if (match := IMPERATIVE_REQUEST.fullmatch(e.text))]
    asked = rng.sample(asked, min(len(asked), 30))
    refusals = [(e, form.format(action)) for e, action in asked for form in REFUSALS]
    frames = bot(text for _, text in refusals)
    kept = [bool(get_intents(f) & e.intents) for f, (e, _) in zip(frames, refusals, strict=True)]
    return scores | {"refusals_kept": 100 * fmean(kept or [0])}


def get_spans(slots: list[dict[str, Any]]) -> set[tuple[str, int, int]]:
    return {(slot["type"], slot["start"], slot["end"]) for slot in slots}


def is_correct(frame: Frame, e: Row) -> bool:
    """Whether a bot that acts on the frame's requests does what the labels say."""
    pred = get_spans([slot for request in frame["requests"] for slot in request["slots"]])
    has_slots = not e.intents or pred == {slot[:3] for slot in e.source.slots}
    return get_intents(frame) == e.intents and has_slots


def cache_predictions(bot: Predictor) -> None:
    """The same texts are predicted many times, so cache the classifier's output."""
    classify = bot.model.answer
    cache: dict[Words, Prediction] = {}

    def predict_cached(utterances: list[Words], asked: None = None) -> list[Prediction]:
        new = [words for words in utterances if words not in cache]
        cache.update(zip(new, classify(new), strict=True))
        return [cache[words] for words in utterances]

    bot.model.answer = predict_cached


def count_rule_effects(bot: Predictor, examples: list[Row]) -> dict[str, list[int]]:
    """For each rule: how many messages it fixes, and breaks, on the same weights."""
    assert bot.postprocessor

    def check_frames() -> list[bool]:
        frames = bot(e.text for e in examples)
        return [is_correct(frame, e) for frame, e in zip(frames, examples, strict=True)]

    with_all = check_frames()
    counts = {}
    for rule in RULES:
        bot.postprocessor.disabled = {rule}
        pairs = Counter(zip(check_frames(), with_all, strict=True))
        counts[rule] = [pairs[False, True], pairs[True, False], len(examples)]
    bot.postprocessor.disabled = set()
    return counts


def score_sgd_turns(bot: Predictor, examples: list[Row]) -> dict[str, float]:
    """SGD's turns are requests, refusals of an offer, or both."""
    correct = defaultdict(list)
    for e, frame in zip(examples, bot(e.text for e in examples), strict=True):
        correct[(e.source.row or {})["kind"]].append(get_intents(frame) == e.intents)
    return {
        "requests_right": 100 * fmean(correct["request"]),
        "refusals_carried_out": correct["refusal"].count(False),
    }


def load_traffic(job: str, rows: list[dict[str, Any]], scored: list[Row]) -> list[Row]:
    """Real messages from outside any test split, to count the rules' effects on."""
    if job in ("SOFMattress", "SGD", "ROSTD"):
        return scored
    if job == "NLUPP-small":
        used = {row["text"] for row in rows}
        data = load("NLUPP")
        return [e for e in data["train"] + data["dev"] if e.text not in used]
    if job == "Banking77-10":
        used = {row["text"] for row in rows}
        unused = [e for e in load("Banking77")["train"] if e.text not in used]
        return random.Random(0).sample(unused, 2000)
    return []


def run_job(job: str, out: Path, dev: bool, **settings: Any) -> dict[str, Any]:
    if job.endswith("-best"):
        settings["recipe"] = "best"
    rows, examples = load_job(job.removesuffix("-best"), settings["seed"], dev)
    bot = fit(rows, out=out / job, **settings)
    cache_predictions(bot)
    scores = measure_predictor(bot, examples)
    if job == "SGD":
        scores |= score_sgd_turns(bot, examples)
    if messages := load_traffic(job, rows, examples):
        scores["rules"] = count_rule_effects(bot, messages)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and score spotter on typed requests.")
    parser.add_argument("jobs", nargs="+", choices=JOBS, metavar="JOB")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--set", nargs="+", default=[], help="this implies --dev")
    args = parser.parse_args()
    dev = args.dev or bool(args.set)
    commit = "" if dev else record.get_clean_commit()
    for seed, job in ((seed, job) for seed in args.seeds for job in args.jobs):
        started = time.monotonic()
        with TemporaryDirectory() as out:
            scores = run_job(job, Path(out), dev, seed=seed, **parse_settings(args.set))
        print(job, seed, scores, flush=True)
        if not dev:
            command = ["-m", "experiments.spotter_scores", job, "--seeds", str(seed)]
            facts = dict(job=job, seed=seed, seconds=round(time.monotonic() - started))
            record.write_record(f"spotter-{job}-{seed}", command, commit, **facts, scores=scores)


if __name__ == "__main__":
    main()
