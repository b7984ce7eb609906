"""Tests for a Damerau-Levenshtein distance of 1."""


def generate_deletions(word: str) -> set[str]:
    """The word, and the word without each letter. Words one edit apart share one of these."""
    return {word, *(word[:i] + word[i + 1 :] for i in range(len(word)))}


def is_one_edit_apart(a: str, b: str) -> bool:
    """Whether one letter was inserted, deleted, substituted, or transposed with the next."""
    if len(a) != len(b):
        return a in generate_deletions(b) or b in generate_deletions(a)
    mismatches = [i for i in range(len(a)) if a[i] != b[i]]
    if len(mismatches) == 2:
        i, j = mismatches
        return j == i + 1 and a[i] == b[j] and a[j] == b[i]
    return len(mismatches) == 1
