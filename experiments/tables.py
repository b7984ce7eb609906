"""The tables in the docs and the README, from the committed records alone."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from statistics import mean, stdev
from typing import Any

from experiments.claims import EXPERIMENTS, INSIDE, ROWS, SEEDS, Row
from experiments.record import RECORDS, ROOT
from joint_slu.config import configure
from joint_slu.reports import confidence_intervals
from joint_slu.reports.metric_tables import PUBLISHED
from joint_slu.reports.result import METRIC_NAMES
from joint_slu.study import compare

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A table sits between two comments. The first names its type, and then its records.
TABLE = re.compile(r"(<!-- (\w+): ([\w -]*) -->\n)[^<]*(<!-- end -->)")
SCORES = ("slot_f1", "intent_acc", "overall_acc")
COLUMNS = ["Model", "Recipe", "Data", "Seeds", "Slot F1", "Intent", "Overall"]
PAPER = "Paper (slot F1 / intent / overall)"
SPOTTER = {
    "mcc": "MCC × 100",
    "intent_acc": "Intent accuracy",
    "intent_f1": "Intent F1",
    "slot_f1": "Slot F1",
    "first_acc": "In-scope accuracy, no threshold",
    "in_scope_acc": "In-scope accuracy",
    "out_of_scope_recall": "Out-of-scope recall",
    "overconfidence": "Overconfidence (mean score − accuracy)",
    "survives_typo": "Same intents after a typo",
    "refusals_kept": "Refusals that keep their intent",
    "requests_right": "Requests with the right intent",
    "refusals_carried_out": "Refusals that get a request, of 400",
}
MODELS = {"tfmn": "TFMN", "bert": "BERT", "graph2seq": "Graph-to-Seq"}
# Slot F1, intent and overall accuracy on a paper's two data sets, from its Table 1 or 2.
BASELINES = {
    "TFMN": {
        "Stack-Propagation": "87.8 72.1 40.1 94.2 96.0 72.9",
        "AGIF": "86.7 74.4 40.8 94.2 95.1 74.2",
        "GL-GIN": "88.3 76.3 43.5 94.9 95.6 75.4",
        "BERT with a threshold": "86.3 74.5 44.8 95.5 95.6 80.1",
        "RoBERTa with a threshold": "85.0 78.3 47.8 95.9 97.5 83.2",
    },
    "Graph-to-Seq": {
        "Slot-Gated": "95.42 95.41 83.73 89.27 96.86 76.43",
        "SF-ID Network": "95.58 96.58 86.00 90.46 97.0 78.37",
        "Key-value Memory": "96.13 97.20 87.12 95.13 98.14 88.14",
        "Unsupervised Transfer + ELMo": "95.62 97.42 87.35 93.90 99.29 85.43",
        "Graph-LSTM": "95.91 97.20 87.57 95.30 98.29 89.71",
    },
}
BLEND_ATIS_BASELINES = {"TFMN": 42.5, "SLIM": 72.8}  # intent accuracy, from Table 3 of MIDLM
INSPECTED = ("MixATIS", "MixSNIPS")
Record = dict[str, Any]
Groups = list[list[Record]]
Rows = Iterator[list[str]]


def load_records() -> dict[str, list[Record]]:
    """The records, grouped by their names without the seed."""
    groups = defaultdict(list)
    for path in sorted(RECORDS.glob("*.json")):
        groups[re.sub(r"-\d+$", "", path.stem)].append(json.loads(path.read_text("utf-8")))
    return dict(groups)


def format_mean(values: list[float], decimals: int = 1) -> str:
    figures = [mean(values), stdev(values)] if len(values) > 1 else values
    return " ± ".join(f"{figure:.{decimals}f}" for figure in figures)


def get_test_scores(runs: list[Record], key: str) -> list[float]:
    return [run["scores"]["test"][key] for run in runs]


def format_scores(runs: list[Record]) -> list[str]:
    """The three scores, with a dash for one that needs a task that the runs were not trained on."""
    slots, intents = (runs[0]["settings"].get(key) != 0 for key in ("slot_weight", "intent_weight"))
    trained = zip(SCORES, (slots, intents, slots and intents), strict=True)
    return [format_mean(get_test_scores(runs, key)) if shown else "–" for key, shown in trained]


def get_overrides(run: Record) -> dict[str, Any]:
    """The settings that a run was given, without any that its recipe has adopted since."""
    recipe = vars(configure(run["model"], run["data"], run["recipe"]))
    return {key: value for key, value in run["settings"].items() if value != recipe[key]}


def format_recipe(run: Record) -> str:
    """The run's recipe, and the settings that it changes. The page explains select_on_dev."""
    settings = get_overrides(run)
    settings.pop("select_on_dev", None)
    changed = []
    for key, value in settings.items():
        text = f"{value:g}" if isinstance(value, float) else str(value)
        changed.append(f"{key}={text.lower() if isinstance(value, bool) else text}")
    return " ".join(f"`{part}`" for part in [run["recipe"], *changed])


def describe_run(run: Record) -> list[str]:
    return [MODELS[run["model"]], format_recipe(run), run["data"]]


def iter_scores(groups: Groups) -> Rows:
    yield COLUMNS
    for runs in groups:
        yield [*describe_run(runs[0]), str(len(runs)), *format_scores(runs)]


def iter_ensembles(groups: Groups) -> Rows:
    yield [*COLUMNS[:3], "Each seed's overall", *COLUMNS[4:]]
    for [run] in groups:
        alone = ", ".join(f"{seed['overall_acc']:.1f}" for seed in run["alone"]["test"])
        yield [*describe_run(run), alone, *format_scores([run])]


def iter_unfinished(groups: Groups) -> Rows:
    yield [*COLUMNS[:3], "Epochs", "Kept epoch", *COLUMNS[4:]]
    for [run] in groups:
        epochs = f"{len(run['history'])} of {run['planned_epochs']}"
        yield [*describe_run(run), epochs, str(run["scores"]["epoch"]), *format_scores([run])]


def iter_counts(groups: Groups) -> Rows:
    yield ["Model", "Recipe", "Data", "One intent", "Two", "Three"]
    for runs in groups:
        by_number = [run["scores"]["test"]["count_acc_by_number"] for run in runs]
        yield [*describe_run(runs[0]), *(format_mean([row[n] for row in by_number]) for n in "123")]


def iter_times(groups: Groups) -> Rows:
    """Of the runs that had two otherwise idle cores."""
    yield ["Model", "Recipe", "Data", "CPU", "Minutes", "Peak GB"]
    for run in (run for runs in groups for run in runs):
        if (h := run["hardware"])["cores"] == 2 and run["seconds"]:
            cpu = f"{h['cpu']}, {'bf16' if h['native_bf16'] else 'fp32'}"
            yield [
                *describe_run(run),
                cpu,
                f"{run['seconds'] / 60:.1f}",
                f"{run['peak_memory_gb']:.1f}",
            ]


def iter_comparison(groups: Groups) -> Rows:
    [[record]] = groups
    yield ["Score", "Without", "With", "Difference", "95% interval", "Verdict"]
    for key in SCORES:
        change = record["difference"][key]
        sides = (f"{record[side][key]:.1f}" for side in ("first", "second"))
        interval = f"{change['low']:+.1f} to {change['high']:+.1f}"
        yield [
            METRIC_NAMES[key],
            *sides,
            f"{change['mean']:+.1f}",
            interval,
            compare.verdict(change),
        ]


def iter_speed(groups: Groups) -> Rows:
    [[record]] = groups
    yield ["Work", "Ours", "Plain", "Ratio"]
    for work, rates, side in [
        ("TFMN training, words a second", record["tfmn_training"], "augmented"),
        ("TFMN inference, utterances a second", record["tfmn_inference"], "ours"),
    ]:
        ratios = [a / b for a, b in zip(rates[side], rates["plain"], strict=True)]
        yield [
            work,
            f"{mean(rates[side]):.0f}",
            f"{mean(rates['plain']):.0f}",
            format_mean(ratios, 2),
        ]


def iter_spotter(groups: Groups, keys: list[str]) -> Rows:
    yield ["Data", "Seeds", *(SPOTTER[key] for key in keys)]
    for runs in groups:
        cells = ([run["scores"].get(key) for run in runs] for key in keys)
        yield [runs[0]["job"], str(len(runs)), *(format_mean(c) if any(c) else "–" for c in cells)]


def iter_rules(groups: Groups) -> Rows:
    """How many real messages each of spotter's rules fixes and breaks."""
    counted = [[run["scores"]["rules"] for run in runs] for runs in groups]
    totals = [seeds[0]["refusal"][2] for seeds in counted]
    names = [runs[0]["job"] for runs in groups]
    yield ["Rule", *(f"{name}, of {total:,}" for name, total in zip(names, totals, strict=True))]
    for rule in counted[0][0]:
        cells = []
        for seeds in counted:
            fixed = format_mean([seed[rule][0] for seed in seeds])
            broken = format_mean([seed[rule][1] for seed in seeds])
            has_acted = any(seed[rule][0] or seed[rule][1] for seed in seeds)
            cells.append(f"{fixed} / {broken}" if has_acted else "0")
        yield [rule.capitalize(), *cells]


def iter_papers(groups: Groups) -> Rows:
    """Rows for each data set, with the paper's own figures and then ours."""
    yield ["Data", "Model", "Seeds", *COLUMNS[4:]]
    for data in dict.fromkeys(runs[0]["data"] for runs in groups):
        paper, figures = PUBLISHED[data]
        yield [data, f"{paper}, in its paper", "", *map(str, figures)]
        for runs in (runs for runs in groups if runs[0]["data"] == data):
            yield ["", format_name(runs[0]), str(len(runs)), *format_scores(runs)]


def iter_baselines(groups: Groups) -> Rows:
    """One paper's table, with a pair of data sets side by side, and then our rows."""
    names = list(dict.fromkeys(runs[0]["data"] for runs in groups))
    paper, _ = PUBLISHED[names[0]]
    yield [
        "Model",
        *(f"{name} {score}" for name in names for score in ("slot F1", "intent", "overall")),
    ]
    for model, figures in BASELINES[paper].items():
        yield [model, *figures.split()]
    yield [f"{paper}, in its paper", *(str(x) for name in names for x in PUBLISHED[name][1])]
    rows_by_model: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for runs in groups:
        *cells, overall = format_scores(runs)
        rows_by_model[format_name(runs[0])][runs[0]["data"]] = [*cells, f"{overall} ({len(runs)})"]
    for model, by_data in rows_by_model.items():
        yield [model, *(cell for name in names for cell in by_data.get(name, ["–"] * 3))]


def format_name(run: Record) -> str:
    return f"Our {MODELS[run['model']]}, {format_recipe(run)}"


def iter_intents(groups: Groups) -> Rows:
    yield ["Recipe", "Seeds", "Intent accuracy", "Intent F1"]
    for runs in groups:
        cells = (format_mean(get_test_scores(runs, key)) for key in ("intent_acc", "intent_f1"))
        yield [format_recipe(runs[0]), str(len(runs)), *cells]


def iter_blend(groups: Groups) -> Rows:
    yield ["Model", "Seeds", "Intent accuracy"]
    for model, accuracy in BLEND_ATIS_BASELINES.items():
        yield [f"{model}, as published", "", str(accuracy)]
    for runs in groups:
        accuracy_cell = format_mean(get_test_scores(runs, "intent_acc"))
        yield [format_name(runs[0]), str(len(runs)), accuracy_cell]


TABLE_BUILDERS = dict(
    scores=iter_scores, beside_papers=iter_papers, beside_baselines=iter_baselines,
    ensembles=iter_ensembles, counts=iter_counts, intents=iter_intents, times=iter_times,
    comparison=iter_comparison, speed=iter_speed, rules=iter_rules, unfinished=iter_unfinished,
    blend=iter_blend,
)  # fmt: skip


def format_markdown(table: Iterable[list[str]]) -> str:
    head, *rows = table
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def compute_verdict(better: list[Record], worse: list[Record], score: str) -> tuple[str, str]:
    """Whether one row scores above another, by evaluate.py's interval over seeds. And the gap."""
    ahead = get_test_scores(better, score)
    behind = get_test_scores(worse, score)
    paired = [run["seed"] for run in better] == [run["seed"] for run in worse]
    gap = f"gap {mean(ahead) - mean(behind):+.1f}"
    interval = confidence_intervals.compute_difference_interval(behind, ahead, paired)
    if not interval:
        return "too few seeds", gap
    low, high = interval
    figures = f"{gap}, interval {low:+.2f} to {high:+.2f}"
    if low > 0:
        return "holds", figures
    if high < 0:
        return "does not hold", figures
    return "within the noise", figures


def format_experiment(names: str, groups: dict[str, list[Record]]) -> str:
    """The rows of one or more experiments beside the paper's. A row that they share stands once."""
    rows: dict[str, Row] = {}
    for name in names.split():
        for row in ROWS[name]:
            if row.name in groups:
                rows.setdefault(row.name, row)
    table = [[*COLUMNS, PAPER]]
    for row in rows.values():
        runs = groups[row.name]
        cells = [row.label, format_recipe(runs[0]), row.data, str(len(runs)), *format_scores(runs)]
        table.append([*cells, row.paper])
    if len({row.data for row in rows.values()}) == 1:  # the page names it
        for cells in table:
            del cells[COLUMNS.index("Data")]
    return format_markdown(table)


def format_verdicts(name: str, groups: dict[str, list[Record]]) -> str:
    """A line for each of the paper's claims that the records can test."""
    ran = {(row.label, row.data): groups[row.name] for row in ROWS[name] if row.name in groups}
    lines = []
    for (better, worse, *named), data in product(EXPERIMENTS[name].get("claims", []), SEEDS):
        [score] = named or ["overall_acc"]
        if (better, data) in ran and (worse, data) in ran:
            word, figures = compute_verdict(ran[better, data], ran[worse, data], score)
            claim = f"{better} > {worse}, in {METRIC_NAMES[score]} on {data}"
            lines.append(f"- {claim}: **{word}** ({figures}).\n")
    return "".join(lines)


def list_missing_seeds(row: Row) -> list[int]:
    """The seeds that have no record."""
    return [
        seed
        for seed in range(1, row.seeds + 1)
        if not (RECORDS / f"{row.name}-{seed}.json").exists()
    ]


def list_uninspected() -> list[str]:
    return [data for data in INSPECTED if not (RECORDS / f"inside_{data}.json").exists()]


def format_inspection(groups: dict[str, list[Record]]) -> str:
    table = [["Data", "Model", "Intent, top-k", "Intent, best threshold", "Mean cosine"]]
    parts = []
    for data in INSPECTED:
        for record in groups.get(f"inside_{data}", []):
            parts.append(f"![{data}: accuracy by threshold, and slot states](inside_{data}.png)\n")
            for name, m in record["models"].items():
                top_k = f"{m['top_k']:.1f}" if "top_k" in m else ""
                best, cosine = max(m["by_threshold"].values()), m["mean_cosine"]
                table.append([data, f"`{name}`", top_k, f"{best:.1f}", f"{cosine:.2f}"])
    return "\n".join([*parts, format_markdown(table)])


def fill_tables(page: str) -> str:
    groups = load_records()

    def render_table(match: re.Match[str]) -> str:
        opening, table_type, names, closing = match.groups()
        if table_type == "experiment":
            text = (
                format_inspection(groups) if names == INSIDE else format_experiment(names, groups)
            )
            return opening + text + closing
        named = [groups[name] for name in names.split() if name in groups]
        if table_type == "spotter":  # its comment also names the columns
            rows = iter_spotter(named, [name for name in names.split() if name in SPOTTER])
            return opening + format_markdown(rows) + closing
        return opening + format_markdown(TABLE_BUILDERS[table_type](named)) + closing

    return TABLE.sub(render_table, page)


def write_tables() -> None:
    for path in PAGES:
        path.write_text(fill_tables(path.read_text("utf-8")), "utf-8")
    for name, [record, *_] in load_records().items():
        if name.startswith("inside_"):
            from experiments.inside import draw_figure  # only now: it imports torch

            draw_figure(record["models"], ROOT / "docs" / f"{name}.png")
