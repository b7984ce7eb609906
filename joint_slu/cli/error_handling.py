"""What the commands share: the argument parser, line input, and one-line error messages."""

import argparse
import codecs
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from joint_slu import __version__
from joint_slu.config import set_runtime_environment
from joint_slu.errors import InputError
from joint_slu.logging_utils import escape_control_characters, logger


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--version", action="version", version=f"joint-slu {__version__}")
    return parser


def format_json_line(value: Any) -> str:
    return escape_control_characters(json.dumps(value, ensure_ascii=False))


@contextmanager
def exit_on_error() -> Iterator[None]:
    """On an error that the user can fix, log one line and exit, with no traceback."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    set_runtime_environment()
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader closed the pipe, as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, OSError) as error:
        logger.error(error)
        sys.exit(1)
    except KeyboardInterrupt as interrupt:
        logger.info(f"interrupted{': ' if interrupt.args else ''}{interrupt}")
        sys.exit(130)


def run_command(command: Callable[[], int | None]) -> NoReturn:
    """Run a command, and exit with the status that it returns."""
    with exit_on_error():
        status = command()
    sys.exit(status)


def iter_line_batches(stream: io.BufferedIOBase) -> Iterator[list[str]]:
    """Yield the lines that are available, so that a prediction never blocks on more input."""
    utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
    pending: list[str] = []
    while chunk := stream.read1(32768):
        *lines, remainder = decoder.decode(chunk).split("\n")
        if lines:
            yield ["".join([*pending, lines[0]]), *lines[1:]]
            pending = []
        pending.append(remainder)
    if last_line := "".join(pending) + decoder.decode(b"", final=True):
        yield [last_line.removesuffix("\n")]
