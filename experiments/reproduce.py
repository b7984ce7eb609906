"""Rerun one of the papers' experiments, or write the results page from the records.

    python experiments/reproduce.py --list
    python experiments/reproduce.py graph-edges
    python experiments/reproduce.py --tables

A run that has a record is skipped, and an interrupted one resumes from its last epoch. To check one
of our figures, delete its record first.
"""

import argparse
import subprocess
import sys
from pathlib import Path

if not __package__:  # run as a file
    sys.path[0] = str(Path(__file__).parent.parent)

from experiments import tables
from experiments.claims import EXPERIMENTS, INSIDE, ROWS
from joint_slu.cli.error_handling import run_command


def run_reproduction() -> int:
    parser = argparse.ArgumentParser(description="Rerun the papers' experiments.")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("name", nargs="?", choices=[*EXPERIMENTS, INSIDE], metavar="NAME")
    job.add_argument("--list", action="store_true", help="each name, and how many runs it lacks")
    job.add_argument("--tables", action="store_true", help="write the records into the docs")
    args = parser.parse_args()
    if args.list:
        for name, experiment in EXPERIMENTS.items():
            missing_count = sum(len(tables.list_missing_seeds(row)) for row in ROWS[name])
            print(f"{name:15} {missing_count:2} to run  {experiment['title']}")
        print(f"{INSIDE:15} {2 * len(tables.list_uninspected()):2} to run  TFMN, Figures 3 and 4")
    elif args.tables:
        tables.write_tables()
    elif args.name == INSIDE:
        from experiments import inside  # only now: it imports torch

        for data in tables.list_uninspected():
            inside.run_inspection(data)
    else:
        for row in ROWS[args.name]:
            for seed in tables.list_missing_seeds(row):
                run_args = [f"{row.name}-{seed}", *row.args, "--seed", str(seed)]
                record = [sys.executable, "-m", "experiments.record", *run_args]
                if status := subprocess.call(record, cwd=tables.ROOT):
                    return status
        groups = tables.load_records()
        print(tables.format_experiment(args.name, groups))
        print(tables.format_verdicts(args.name, groups), end="")
    return 0


if __name__ == "__main__":
    run_command(run_reproduction)
