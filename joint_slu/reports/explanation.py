"""Explain a prediction: as a dict for `Predictor.explain`, and as text for a terminal."""

from typing import Any

from joint_slu.preprocessing.span_alignment import Message
from joint_slu.readers.pretokenizer import Word
from joint_slu.reports.terminal_format import (
    EMPTY_LABEL,
    WIDTH,
    format_table,
    get_display_width,
    truncate_middle,
    wrap_line,
)

MIN_RANKED = 5  # intents listed for each forward pass, or more if more are predicted
VOTE_COLUMNS = 3  # intents whose votes the word table shows
DROP_REASONS = {
    "refusal": "a refusal, or a part of one",
    "retraction": "taken back",
    "background": "background, since the next clause refers back to it",
    "message": "a message for someone else",
    "bare value": "a bare value, which only answers a question",
}


def build_explanation(
    predictor: Any, words: list[Word], frame: dict[str, Any], asked: str | None
) -> dict[str, Any]:
    forms = tuple(word.form for word in words)
    model = predictor.model
    [prediction] = predictor.answer([Message(frame["text"], words)], asked)
    rows = [
        {"word": frame["text"][w.start : w.end], "start": w.start, "end": w.end, "votes": {}}
        | {"tag": tag, "score": round(score, 4)}
        for w, tag, score in zip(words, prediction.tags, prediction.tag_scores, strict=True)
    ]
    threshold = 0.5 if model.threshold is None else round(model.threshold, 4)
    explanation: dict[str, Any] = {"frame": frame, "words": rows, "threshold": threshold}
    passes = [(forms, rows)]
    if predictor.postprocessor:
        explanation["clauses"] = [
            {"start": words[c.start].start, "end": words[c.stop - 1].end, "dropped": c.dropped}
            | {"intents": {name: round(score, 4) for name, score in c.prediction.intents.items()}}
            for c in prediction.clauses
        ]
        passes = [
            (
                tuple(prediction.words[i] for i in request.word_indices),
                [rows[i] for i in request.word_indices],
            )
            for request in prediction.requests
        ] or passes
    explanation["readings"] = [explain_pass(model, *model_pass) for model_pass in passes]
    if featurize := getattr(model, "featurize", None):  # Graph-to-Seq's
        from joint_slu.graph import laplacian

        heads = featurize.parser([forms])[0] if featurize.parser else []
        for row, head in zip(rows, heads, strict=False):
            row["head"] = head
        inputs = model.prepare([forms])
        T, A = inputs.T[0].cpu(), inputs.A[0].cpu()
        matrices = dict(adjacency=A, laplacian=laplacian(A), chebyshev=T)
        explanation["graph"] = {name: matrix.tolist() for name, matrix in matrices.items()}
    return explanation


def explain_pass(model: Any, forms: tuple[str, ...], rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Explain one forward pass over `forms`. Each word's votes are added to its entry in `rows`."""
    from joint_slu.base_model import enter_inference_mode  # imported here: they need torch
    from joint_slu.reports.activations import compute_activations

    with enter_inference_mode():
        batch = model.eval().prepare([forms])
        scores = model.choose(batch)
        activations = compute_activations(model, batch)
        activations = {name: tensor[0].float().cpu() for name, tensor in activations.items()}
    k, ranking = int(scores.k[0]), []
    for rank, i in enumerate(scores.ranking[0].tolist()[: max(MIN_RANKED, k + 1)]):
        name = model.labels.intents[i]
        entry = {"name": name, "score": round(float(scores.intent[0, i]), 4), "chosen": rank < k}
        if "votes" in activations:
            for row, vote in zip(rows, activations["votes"][:, i].tolist(), strict=True):
                row["votes"][name] = round(vote, 4)
            entry["word"] = rows[int(activations["votes"][:, i].argmax())]["word"]
        if "nearness" in activations:
            nearness = activations["nearness"][i]
            entry["nearness"] = round(float(nearness), 4)
            entry["probability"] = round(float(scores.intent[0, i] / nearness), 4)
        ranking.append(entry)
    for row, p in zip(rows, activations.get("steps", []), strict=False):
        row["step"] = {model.labels.tags[int(p.argmax())]: round(float(p.max()), 4)}
    reading = {"start": rows[0]["start"], "end": rows[-1]["end"], "ranking": ranking}
    if "count" in activations:
        probabilities = activations["count"].tolist()
        reading["count"] = {str(n): round(p, 4) for n, p in enumerate(probabilities, 1)}
        reading |= {"top_k": model.config.top_k, "mix": model.config.mix}
    return reading


def list_top_intents(explanation: dict[str, Any], limit: int) -> list[str]:
    """List the predicted intents, and then the others by descending score."""
    entries = [entry for reading in explanation["readings"] for entry in reading["ranking"]]
    entries.sort(key=lambda entry: (not entry["chosen"], -entry["score"]))
    return list(dict.fromkeys(entry["name"] for entry in entries if "word" in entry))[:limit]


def text(explanation: dict[str, Any]) -> str:
    """Format the result of `Predictor.explain` for a terminal."""
    frame = explanation["frame"]

    def get_text(span: dict[str, Any]) -> str:
        return frame["text"][span["start"] : span["end"]]

    lines = wrap_line(frame["text"])
    for typo in frame.get("corrections", []):
        lines += wrap_line(f"'{get_text(typo)}' is read as '{typo['read']}'", "corrected: ")
    lines += ["", *format_word_table(explanation)]
    for number, reading in enumerate(explanation["readings"], 1):
        lines.append("")
        if len(explanation["readings"]) > 1:
            lines += wrap_line(get_text(reading), f"request {number}, read alone: ")
        lines += format_ranking(reading, explanation["threshold"])
    lines.append("")
    for clause in explanation.get("clauses", []):
        intents = ", ".join(f"{name} {score:.2f}" for name, score in clause["intents"].items())
        reason = f"; dropped as {DROP_REASONS[clause['dropped']]}" if clause["dropped"] else ""
        lines += wrap_line(f"'{get_text(clause)}': {intents or EMPTY_LABEL}{reason}", "clause: ")
    for slot in frame["slots"]:
        if slot.get("negated"):
            lines += wrap_line(f"'{get_text(slot)}' is excluded or corrected", "negated: ")
    for request in frame.get("requests", []):
        lines += wrap_line(f"'{get_text(request)}': {request['intent']}", "request: ")
    names = ", ".join(intent["name"] for intent in frame["intents"])
    return "\n".join(lines + wrap_line(names or EMPTY_LABEL, "answer: "))


def format_narrow_table(rows: list[list[str]]) -> list[str]:
    """Format a table, and truncate its longest cells only if it would exceed WIDTH."""
    for width in range(WIDTH, 7, -1):
        lines = format_table([[truncate_middle(cell, width) for cell in row] for row in rows])
        if max(map(get_display_width, lines)) <= WIDTH:
            break
    return lines


def format_word_table(explanation: dict[str, Any]) -> list[str]:
    words, has_steps = explanation["words"], "step" in explanation["words"][0]
    names = list_top_intents(explanation, VOTE_COLUMNS - 1 if has_steps else VOTE_COLUMNS)
    rows = [["word", "tag", *(title for title in ("head", "step") if title in words[0]), *names]]
    for i, row in enumerate(words):
        cells = [row["word"], row["tag"]]
        if "head" in row:
            cells.append("(root)" if row["head"] == i else words[row["head"]]["word"])
        cells += [f"{tag} {p:.2f}" for tag, p in row.get("step", {}).items()]
        rows.append(cells + [format_bar(row["votes"].get(name)) for name in names])
    lines = format_narrow_table(rows)
    if has_steps:
        lines.append("step: the decoder's prediction, and its next input. Its last input is g.")
        lines.append("A vote is the intent that it would predict if it stopped at that word.")
    return lines


def format_bar(vote: float | None) -> str:
    return "" if vote is None else f"{vote:.2f} {'#' * round(8 * vote)}"


def format_ranking(reading: dict[str, Any], threshold: float) -> list[str]:
    """Format the ranked intents, and mark those that are predicted."""
    ranking, lines = reading["ranking"], []
    if "count" in reading:
        counts = ", ".join(f"{n}: {p:.2f}" for n, p in reading["count"].items())
        lines += wrap_line(counts, "how many intents? ")
    if "nearness" in ranking[0]:
        rows = [["intent", "probability", "× nearness", "= score", "best word", ""]]
        for entry in ranking:
            cells = (f"{entry[key]:.2f}" for key in ("probability", "nearness", "score"))
            rows.append([entry["name"], *cells, entry["word"], "chosen" if entry["chosen"] else ""])
        note = [] if ranking[0]["chosen"] else explain_no_intent(ranking[0], threshold)
        return format_narrow_table(rows) + note

    rows = [["intent", "score", "chosen", f"over a threshold of {threshold}"]]
    for entry in ranking:
        conditions = entry["chosen"], entry["score"] > threshold
        marks = ("yes" if condition else "-" for condition in conditions)
        rows.append([entry["name"], f"{entry['score']:.2f}", *marks])
    if "count" in reading and reading["top_k"]:
        rows[0][2] = f"top {sum(entry['chosen'] for entry in ranking)}"
    return lines + format_narrow_table(rows)


def explain_no_intent(top_intent: dict[str, Any], threshold: float) -> list[str]:
    cause = "it is too unlike that intent's examples"
    if top_intent["probability"] <= threshold:
        cause = 'the probability went to "none" or to other intents'
    return wrap_line(f"no score passes {threshold}, since {cause}", "no intent: ")
