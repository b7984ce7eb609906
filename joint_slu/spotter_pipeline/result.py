"""A message's prediction after the rules, merged from the predictions for its requests."""

from dataclasses import dataclass, field, replace

from joint_slu.decoding import RANKING_LENGTH, Prediction
from joint_slu.slu import Words, spans
from joint_slu.spotter_pipeline.clauses import Clause


@dataclass(frozen=True)
class SpotterResult(Prediction):
    """A prediction, with the intermediate results of the rules."""

    words: Words = ()  # after any corrections
    clauses: list[Clause] = field(default_factory=list)
    requests: list[Clause] = field(default_factory=list)
    corrections: dict[int, str] = field(default_factory=dict)  # word index -> corrected word
    negated: set[int] = field(default_factory=set)  # start indices of excluded or corrected slots
    withdrawn: set[int] = field(default_factory=set)  # the subset that belongs to no request


def merge_requests(
    baseline: Prediction, tags: list[str], tag_scores: list[float], requests: list[Clause]
) -> SpotterResult:
    requests = [replace(request) for request in requests]
    if requests:  # a slot outside every request goes to the request before it, or else to the first
        for slot in spans(tags):
            preceding = [request for request in requests if request.start <= slot.start]
            owner = preceding[-1] if preceding else requests[0]
            owner.start = min(owner.start, slot.start)
            owner.stop = max(owner.stop, slot.end)

    intents: dict[str, float] = {}
    ranking: dict[str, float] = {}
    word_intents: dict[str, list[float]] = {}
    for request in requests:
        for name, score in request.prediction.intents.items():
            intents[name] = max(score, intents.get(name, 0))
        for name, score in request.prediction.ranking.items():
            ranking[name] = max(score, ranking.get(name, 0))
        for name, votes in request.prediction.word_intents.items():
            row = word_intents.setdefault(name, [-1.0] * len(tags))  # -1 outside its requests
            vote_by_index = dict(zip(request.word_indices, votes, strict=True))
            for i in range(request.start, request.stop):
                row[i] = vote_by_index.get(i, 0.0)
    top = sorted((ranking or baseline.ranking).items(), key=lambda item: -item[1])[:RANKING_LENGTH]
    return SpotterResult(intents, tags, tag_scores, word_intents, dict(top), requests=requests)
