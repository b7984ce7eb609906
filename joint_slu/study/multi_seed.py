"""Train runs that differ only in their seed, into the subdirectories seed1, seed2 and so on."""

from dataclasses import replace

from joint_slu.config import Config
from joint_slu.logging_utils import logger
from joint_slu.preprocessing.splits import prepare_splits_quietly
from joint_slu.readers.schema import RowSplits
from joint_slu.reports.evaluator import read_results
from joint_slu.reports.result import Result, merge_seeds
from joint_slu.runs.active_run import load_resumable_model
from joint_slu.runs.locking import lock_directory
from joint_slu.runs.run_directory import SCORES, WEIGHTS, Run
from joint_slu.runs.seed_group import validate_distinct_seeds, validate_same_release
from joint_slu.runs.training import train_run


def train_seeds(
    parent: Run,
    config: Config,
    data: RowSplits,
    seed_count: int,
    resume: bool,
    device: str,
    split_paths: dict[str, str] | None = None,
) -> dict[str, Result]:
    """Train consecutive seeds, starting at `config.seed`, and return their results by split."""
    seeds = range(config.seed, config.seed + seed_count)
    runs = {seed: Run(parent.directory / f"seed{seed}") for seed in seeds}
    configs = [replace(config, seed=seed) for seed in seeds]
    results: list[dict[str, Result]] = []
    with lock_directory(parent.directory):
        started = [run for run in parent.find_seed_runs() if run.has_file(WEIGHTS)]
        validate_distinct_seeds(started)
        runs |= {run.read_header().config.seed: run for run in started}
        validate_same_release(parent, list(runs.values()))
        if not all(run.has_file(SCORES) for run in runs.values()):
            for run in started:  # raise if an existing seed had other settings, data or code
                seed_config = replace(config, seed=run.read_header().config.seed)
                splits = prepare_splits_quietly(data, seed_config)
                load_resumable_model(run, seed_config, splits, resume)

        for seed_config in configs:
            logger.info(f"seed {seed_config.seed}")
            run = runs[seed_config.seed]
            splits = prepare_splits_quietly(data, seed_config)  # --shots samples per seed
            is_first = not results  # only the first seed logs the data's warnings
            model = train_run(run, seed_config, splits, resume, device, is_first, split_paths)
            results.append(read_results(run, splits, model.tokenizer))
            del model  # frees its memory before the next seed
    return {split: merge_seeds([by_split[split] for by_split in results]) for split in results[0]}
