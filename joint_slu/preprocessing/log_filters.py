"""Filters for code that repeats earlier work, and so would repeat its log messages."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from logging import LogRecord

from joint_slu.logging_utils import logger


@contextmanager
def filter_logs(should_log: Callable[[LogRecord], bool]) -> Iterator[None]:
    logger.addFilter(should_log)
    try:
        yield
    finally:
        logger.removeFilter(should_log)


def suppress_logs() -> AbstractContextManager[None]:
    return filter_logs(lambda _: False)


def deduplicate_logs() -> AbstractContextManager[None]:
    first_records: dict[str, LogRecord] = {}
    return filter_logs(lambda new: first_records.setdefault(new.getMessage(), new) is new)
