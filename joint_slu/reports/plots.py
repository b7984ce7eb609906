"""Plots of an explanation and of a run's training, with matplotlib."""

import csv
import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from joint_slu.download import write_file_atomically
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.reports.error_analysis import count_confusions
from joint_slu.reports.explanation import list_top_intents
from joint_slu.reports.result import Result
from joint_slu.reports.terminal_format import truncate_middle
from joint_slu.runs.run_directory import HISTORY, LOSSES, Run

# A $ does not start math. An SVG keeps its text as text, for the viewer's own fonts.
STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}
MAX_WORDS, MAX_PAIRS = 40, 12
DEV_STYLES = {"overall_acc": "o-", "intent_acc": "s--", "slot_f1": "^:"}
ByStep = dict[float, list[float]]  # a step's value in each seed


def parse_plot_path(name: str) -> Path:
    """Validate the value of --plot, before any model is loaded."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".png", ".svg") or not path.parent.is_dir():
        raise InputError(f"--plot {name}: name a .png or .svg file in an existing directory")
    require_matplotlib()
    return path


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise InputError('plots need matplotlib; run: pip install ".[plot]"')


def select_fonts(text: str) -> tuple[list[str], set[str]]:
    """Return installed fonts that cover `text`, and the characters that no font has."""
    from matplotlib import font_manager

    names, missing = [], set(text)
    fonts = [f for f in font_manager.fontManager.ttflist if not f.name.startswith("Last Resort")]
    for font in sorted(fonts, key=lambda f: (f.name != "DejaVu Sans", f.name)):
        if missing and font.style == "normal":
            glyphs = font_manager.get_font(font.fname).get_charmap()
            if covered := {c for c in missing if ord(c) in glyphs}:
                names.append(font.name)
                missing -= covered
    return [*names, "sans-serif"], missing


@contextmanager
def open_figure(path: Path | None, text: str, size: tuple[float, float]) -> Iterator[Any]:
    """Yield a figure, and then save it to `path` or, with no `path`, render it for a notebook."""
    require_matplotlib()
    import matplotlib
    from matplotlib.figure import Figure

    families, missing = select_fonts(f"a{text}")
    file_format = path.suffix.lower()[1:] if path else "png"
    if missing and file_format == "png":
        logger.warning(f"no font has {''.join(sorted(missing))[:20]}; install one, or use .svg")
    with matplotlib.rc_context(STYLE | {"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        figure: Any = Figure(size, layout="constrained")
        yield figure
        figure.savefig(content := io.BytesIO(), format=file_format, dpi=110)
    if path:
        write_file_atomically(path, content.getvalue())
    else:
        figure._repr_png_ = content.getvalue  # Jupyter then shows it, with or without pyplot


def plot_explanation(explanation: dict[str, Any], path: Path | None = None) -> Any:
    """Plot each word's intent votes and, for Graph-to-Seq, the graph and its filters."""
    rows, names = explanation["words"][:MAX_WORDS], list_top_intents(explanation, 6)
    words, graph = [truncate_middle(row["word"], 14) for row in rows], explanation.get("graph")
    if explanation["words"][MAX_WORDS:]:
        logger.info(f"note: the plot shows the first {MAX_WORDS} words")
    width, heights = max(8, 2.5 + 0.45 * len(words)), [1.3 + 0.3 * len(names)]
    if graph:
        width, heights = max(width, 11), [*heights, 2.2, 4.2]
    with open_figure(path, "".join(words + names), (width, sum(heights))) as figure:
        top, *below = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        votes = np.array([[row["votes"].get(name, np.nan) for row in rows] for name in names])
        ax = top.subplots()
        ax.imshow(votes.reshape(-1, len(rows)), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (i, j), vote in np.ndenumerate(votes.reshape(-1, len(rows))):
            if vote >= 0.05:
                color = "white" if vote > 0.6 else "black"
                ax.text(j, i, f"{vote:.2f}", ha="center", va="center", color=color, size=8)
        ax.set_xticks(range(len(words)), words, rotation=40, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(names)), [truncate_middle(name, 28) for name in names])
        ax.set_title("Each word's vote for the leading intents")
        if "count" in explanation["readings"][0] and not explanation["readings"][0]["mix"]:
            ax.set_xlabel("Every word is taught all of its utterance's intents, so rows are solid.")
        if graph:
            draw_arcs(below[0].subplots(), np.array(graph["adjacency"]), rows, words)
            draw_matrices(below[1], graph, words)
    return figure


def draw_arcs(ax: Any, A: np.ndarray, rows: list[dict[str, Any]], words: list[str]) -> None:
    angles = np.linspace(0, np.pi, 40)
    for i, j in zip(*np.triu(A[: len(words), : len(words)]).nonzero(), strict=True):
        in_tree = rows[i].get("head") == j or rows[j].get("head") == i
        height = (0.35 + 0.5 * (j - i) ** 0.7 * np.sin(angles)) * (1 if in_tree else -1)
        ax.plot((i + j + (j - i) * np.cos(angles)) / 2, height, "C0" if in_tree else "C1")
    for i, word in enumerate(words):
        weight = "bold" if rows[i].get("head") == i else "normal"
        ax.text(i, 0, word, ha="center", va="center", weight=weight, size=min(9, 200 / len(words)))
    ax.set(xlim=(-0.5, len(words) - 0.5), title="The graph: the tree above, other edges below")
    ax.axis("off")


def draw_matrices(figure: Any, graph: dict[str, Any], words: list[str]) -> None:
    titles = ["Laplacian", *(f"T{k} reaches {k} away" for k in range(len(graph["chebyshev"])))]
    axes, n = figure.subplots(1, len(titles), sharey=True), len(words)
    for ax, title, M in zip(axes, titles, [graph["laplacian"], *graph["chebyshev"]], strict=True):
        masked = np.ma.masked_equal(np.array(M)[:n, :n], 0)  # white is exactly zero
        image = ax.imshow(masked, cmap="coolwarm", vmin=-1, vmax=1)
        ax.set_xticks(range(n), words, rotation=90, size=min(8, 160 / n))
        ax.set_yticks(range(n), words, size=min(8, 160 / n))
        ax.set_title(title)
    figure.colorbar(image, ax=axes, shrink=0.8)


def read_losses(run: Run) -> dict[str, list[float]]:
    """Return the columns of losses.csv, or {} if the run has no such file."""
    if run.has_file(LOSSES):
        with run.open_file(LOSSES) as path:
            rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
            return {name: [float(row[name]) for row in rows] for name in rows[0]}
    return {}


def plot_training(results: Sequence[Result], path: Path | None = None) -> Any:
    """Plot the loss terms and dev scores by step, and the confusions, in one color per result."""
    tables = [read_losses(run) for result in results for run in result.runs]
    if not all(tables):
        logger.info(f"note: an export or an older run has no {LOSSES}; only confusions are drawn")
    columns = dict.fromkeys(name for table in tables for name in table)
    terms = [name for name in columns if name not in ("step", "epoch", "loss")]
    names = [truncate_middle("/".join(Path(result.name).parts[-2:]), 40) for result in results]
    confusions = [[count_confusions(*pair) for pair in result.aligned_rows] for result in results]
    text = str(confusions) + "".join(names)

    with open_figure(path, text, (12, 7 if columns else 4.5)) as figure:
        bottom = figure
        if columns:
            top, bottom = figure.subfigures(2, height_ratios=[2, 3])
            axes = top.subplots(1, len(terms) + 1, sharex=True, squeeze=False)[0]
            for i, result in enumerate(results):
                draw_curves(axes, terms, result.runs, f"C{i}")
            for ax, term in zip(axes, terms, strict=False):
                ax.set(title=f"{term} loss", xlabel="step", ylim=(0, None))
            axes[-1].set(title="dev: ● overall  ■ intent  ▲ slot F1", xlabel="step")
        intent_ax, slot_ax = bottom.subplots(1, 2)
        draw_confusions(intent_ax, confusions, "intent")
        draw_confusions(slot_ax, confusions, "slot")
        draw_legend(figure, results, names)
    return figure


def draw_curves(axes: Any, terms: list[str], runs: Sequence[Run], color: str) -> None:
    """Draw the loss terms of one seed group, one per axes, and its dev scores on the last axes."""
    losses: dict[str, ByStep] = defaultdict(lambda: defaultdict(list))
    dev: dict[str, ByStep] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        table = read_losses(run)
        if not table:
            continue
        for term in table.keys() & terms:
            for step, value in zip(table["step"], table[term], strict=True):
                losses[term][step].append(value)
        last_steps = dict(zip(table["epoch"], table["step"], strict=True))
        for entry in run.read_json(HISTORY):
            if entry["dev"] and entry["epoch"] in last_steps:
                for key in DEV_STYLES:
                    dev[key][last_steps[entry["epoch"]]].append(entry["dev"][key])

    for term, by_step in losses.items():
        steps, mean, low, high = aggregate_seeds(by_step)
        ax = axes[terms.index(term)]
        ax.plot(steps, mean, color=color)
        ax.fill_between(steps, low, high, color=color, alpha=0.25, linewidth=0)
    for key, by_step in dev.items():
        steps, mean, low, high = aggregate_seeds(by_step)
        if high.any():  # data with no slots has no slot F1
            axes[-1].plot(steps, mean, DEV_STYLES[key], color=color)
            axes[-1].vlines(steps, low, high, color=color, alpha=0.25, linewidth=5)


def aggregate_seeds(by_step: ByStep) -> np.ndarray:
    """Return a (4, steps) array: the step, and the mean, minimum and maximum over the seeds."""
    rows = [(step, fmean(values), min(values), max(values)) for step, values in by_step.items()]
    return np.array(sorted(rows)).T


def draw_confusions(ax: Any, confusions: list[list[dict[str, Any]]], task: str) -> None:
    """Draw the most frequent confusions of `task`. A whisker is the range over the seeds."""
    counts = []  # for each result, a Counter for each seed
    totals: Counter[tuple[str, str]] = Counter()
    for seed_confusions in confusions:
        seeds = []
        for seed in seed_confusions:
            entries = seed[f"{task}_confusions"]
            seeds.append(Counter({(c["gold"], c["predicted"]): c["count"] for c in entries}))
            totals.update(seeds[-1])
        counts.append(seeds)
    pairs = [pair for pair, _ in reversed(totals.most_common(MAX_PAIRS))]

    thickness = 0.8 / len(confusions)
    for i, seeds in enumerate(counts):
        values = np.array([[seed[pair] for pair in pairs] for seed in seeds])  # (seeds, pairs)
        positions = np.arange(len(pairs)) + 0.4 - (i + 0.5) * thickness
        ax.barh(positions, values.mean(0), thickness, color=f"C{i}")
        ax.hlines(positions, values.min(0), values.max(0), color="black", linewidth=0.8)
    labels = [" → ".join(truncate_middle(label, 24) for label in pair) for pair in pairs]
    ax.set_yticks(range(len(pairs)), labels)
    ax.locator_params(axis="x", integer=True)
    ax.set_title(f"{task}s: gold → predicted")


def draw_legend(figure: Any, results: Sequence[Result], names: list[str]) -> None:
    from matplotlib.patches import Patch

    patches = [Patch(color=f"C{i}") for i in range(len(results))]
    labels = []
    for result, name in zip(results, names, strict=True):
        if len(result.runs) > 1:
            name += f" (mean and range of {len(result.runs)} seeds)"
        labels.append(name)
    figure.legend(patches, labels, loc="outside lower center", ncols=3, frameon=False)
