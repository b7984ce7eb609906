"""Dependency trees from spaCy, over the data's own words."""

from collections.abc import Sequence
from importlib import import_module

from joint_slu.errors import EnvironmentSetupError, summarize_exception
from joint_slu.slu import Words
from joint_slu.tokenization import validate_pretokenized

PARSER = "en_core_web_sm"


class Parser:
    def __init__(self) -> None:
        try:  # imported only here: spaCy is slow to start, and TFMN has no use for it
            package = import_module(PARSER)
        except ImportError as error:
            message = f"spaCy's parser is not installed; run: python -m spacy download {PARSER}"
            if error.name != PARSER:
                cause = summarize_exception(error)
                message = f"spaCy does not start ({cause}); run: pip install --upgrade spacy"
            raise EnvironmentSetupError(message) from None
        self.nlp = package.load(exclude=["tagger", "attribute_ruler", "lemmatizer", "ner"])
        self.name = f"{PARSER} {self.nlp.meta['version']}"

    def __call__(self, utterances: Sequence[Words]) -> list[list[int]]:
        """For each word, the index of its head. The root is its own head."""
        from spacy.tokens import Doc

        validate_pretokenized(utterances)
        # Marking only the first word as a sentence's start gives one tree per utterance.
        docs = [
            Doc(self.nlp.vocab, list(words), sent_starts=[i == 0 for i in range(len(words))])
            for words in utterances
        ]
        return [[token.head.i for token in doc] for doc in self.nlp.pipe(docs)]
