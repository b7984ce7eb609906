"""What a run and its export store for spotter's rules."""

import hashlib
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Rules:
    vocabulary: list[str] = field(default_factory=list)  # the candidates for typo correction
    phrases: dict[str, list[str]] = field(default_factory=dict)  # these replace english.yml's
    disabled: dict[str, list[str]] = field(default_factory=dict)  # rule -> intents that it skips
    # The hash of a clause that looks like a refusal -> the intents that its examples have.
    exemptions: dict[str, list[str]] = field(default_factory=dict)
    lookups: dict[str, list[str]] = field(default_factory=dict)  # value's hash -> slot types
    max_lookup_words: int = 0  # the most words in a listed value
    # Each has a `pattern`, the `types` that it is for, and whether it `adds` slots.
    patterns: list[dict[str, Any]] = field(default_factory=list)
    # Slot type -> the separators at which examples end it inside a number, as in [6](hour):30.
    number_edges: dict[str, str] = field(default_factory=dict)
    # For "excluded" and "corrected", the slot types whose examples label such values.
    labeled_negations: dict[str, list[str]] = field(default_factory=dict)
    single_types: list[str] = field(default_factory=list)  # slot types that no example has two of
    entities: dict[str, str] = field(default_factory=dict)  # slot type -> name without its role


def hash_text(text: str) -> str:
    """Hash a text that may be personal data, ignoring letter case and whitespace."""
    return hashlib.sha256("".join(text.casefold().split()).encode()).hexdigest()[:16]
