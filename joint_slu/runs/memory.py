"""Translate out-of-memory exceptions into a one-line error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from joint_slu.errors import EnvironmentSetupError

# The error messages of torch, CUDA, cuBLAS, cuDNN and the CPU allocator.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED|allocate")


@contextmanager
def translate_oom_errors(advice: str = "free some, or try --device cpu") -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise EnvironmentSetupError(f"out of memory; {advice}") from None
        raise
