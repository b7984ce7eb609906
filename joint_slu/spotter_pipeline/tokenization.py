"""Spotter's tokenizer. It encodes the text as it was typed, so "5kg" is not read as "5 kg"."""

import unicodedata
from bisect import bisect

from joint_slu.readers.pretokenizer import ATTACHED, strip_attached
from joint_slu.slu import Words
from joint_slu.tokenization import SubwordTokenizer, TokenizedUtterance


class TypedTextTokenizer(SubwordTokenizer):
    @classmethod
    def from_tokenizer(cls, tokenizer: SubwordTokenizer) -> "TypedTextTokenizer":
        return cls(tokenizer.backend, tokenizer.max_tokens, tokenizer.pad_id)

    def encode_utterance(self, words: Words) -> TokenizedUtterance:
        """A word starts at the subword with its first character, so two words may share one."""
        groups: list[list[str]] = []  # of words with no space between them
        for word in words:
            if not groups or not word.startswith(ATTACHED):
                groups.append([])
            groups[-1].append(self.expand_emoji(strip_attached(word)))

        input_ids = [self.cls_id]
        word_starts = []
        for group in groups:
            if encoded := self.encode_group(group):
                word_starts += [len(input_ids) + start for start in encoded.word_starts]
                input_ids += encoded.input_ids
                continue
            for word in group:  # separately, so that an unknown character affects no other word
                word_starts.append(len(input_ids))
                input_ids += self.encode_word(word.strip())
        return TokenizedUtterance([*input_ids, self.sep_id], word_starts)

    def count_tokens(self, words: Words) -> int:
        return len(self.encode_utterance(words).input_ids)

    def encode_group(self, group: list[str]) -> TokenizedUtterance | None:
        """Encode several words as one text. Return None if any part of it is unknown."""
        if len(group) == 1:
            return None
        text = "".join(group)
        encoding = self.encode_text(text.strip())
        if not encoding.ids or any(i in self.special_tokens for i in encoding.ids):
            return None
        subword_offsets = [start for start, _ in encoding.offsets]
        word_starts = []
        offset = len(text.lstrip()) - len(text)  # the space before an emoji's name was stripped
        for word in group:
            first_character = offset + len(word) - len(word.lstrip())
            word_starts.append(max(bisect(subword_offsets, first_character) - 1, 0))
            offset += len(word)
        return TokenizedUtterance(encoding.ids, word_starts)

    def expand_emoji(self, word: str) -> str:
        """Replace an emoji that the vocabulary lacks by its name: 👍 is "thumbs up sign"."""
        if word and unicodedata.category(word[0]) == "So" and self.unk_id in self.encode_word(word):
            return f" {unicodedata.name(word[0], '').lower()} "
        return word
