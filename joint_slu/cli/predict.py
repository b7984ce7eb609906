"""`python predict.py`, and `slu-predict`."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from joint_slu.cli import error_handling
from joint_slu.cli.error_handling import create_parser, format_json_line, iter_line_batches
from joint_slu.errors import InputError
from joint_slu.inference.predictor import Predictor
from joint_slu.logging_utils import logger
from joint_slu.reports import annotation_csv, explanation, plots


def parse_predict_args() -> argparse.Namespace:
    parser = create_parser("Print a JSON frame for each utterance.")
    add = parser.add_argument
    add("run", help="a run directory, or an export")
    add("text", nargs="*", help="default: one per line of standard input")
    add("--input", type=Path, metavar="FILE", help="read the texts from a file, one per line")
    add("--explain", action="store_true", help="explain each prediction")
    add("--asked", metavar="TYPE", help="the slot type that the bot has just asked for")
    add("--plot", type=plots.parse_plot_path, metavar="FILE", help="with --explain, draw it too")
    add("--sheet", type=Path, metavar="FILE.csv", help="write the messages, to be corrected")
    add("--average", action="store_true", help="ensemble a directory of seeds")
    add("--device", help="default: cuda if there is one, else cpu")
    add("--bf16", action="store_true", help="faster and less precise, where supported")
    add("--threshold", type=float, metavar="P", help="default: the run's own")
    add("--threads", type=int, metavar="N", help="default: one for each core")
    args = parser.parse_intermixed_args()
    if args.input and args.text:
        raise InputError("give either texts or --input, not both")
    if args.plot and not (args.explain and len(args.text) == 1):
        raise InputError('--plot draws one text; write: --explain "the text" --plot FILE')
    if args.sheet and (args.explain or args.asked):
        raise InputError("--sheet cannot be combined with --explain or --asked")
    if args.sheet:
        annotation_csv.validate_new_path(args.sheet)
    return args


def run_prediction() -> int:
    args = parse_predict_args()
    if args.text:
        return print_frames(args, [args.text])
    if args.input:
        with args.input.open("rb") as file:
            return print_frames(args, iter_line_batches(file))
    return print_frames(args, iter_line_batches(sys.stdin.buffer))  # type: ignore[arg-type]


def print_frames(args: argparse.Namespace, batches: Iterable[list[str]]) -> int:
    predictor = Predictor(
        args.run, args.device, args.bf16, args.threshold, args.threads, args.average
    )
    if args.sheet:
        return annotation_csv.write_annotation_csv(predictor, batches, args.sheet)

    text_number = 0
    status = 0
    for texts in batches:
        for frame in predictor(texts, args.asked):
            text_number += 1
            if not args.explain:
                print(format_json_line(frame))
            elif "error" not in frame and (args.text or any(predictor.splitter(frame["text"]))):
                details = predictor.explain(frame["text"], args.asked)
                print(explanation.text(details), end="\n\n")
                if args.plot:
                    plots.plot_explanation(details, args.plot)
            if "error" in frame:
                logger.error(f"{'text' if args.text else 'line'} {text_number}: {frame['error']}")
                status = 1
        sys.stdout.flush()
    return status


def main() -> None:
    error_handling.run_command(run_prediction)
