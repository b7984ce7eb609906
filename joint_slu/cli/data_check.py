"""Data inspection before training: --check, and the selection of an encoder for the language."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace

from joint_slu.augmentation import COMMON_ENGLISH_WORDS
from joint_slu.config import Config
from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.preprocessing import data_validation
from joint_slu.preprocessing import splits as splitting
from joint_slu.preprocessing.data_validation import MULTILINGUAL_ENCODER
from joint_slu.preprocessing.span_alignment import format_markup
from joint_slu.readers.schema import NO_INTENT, Row, RowSplits
from joint_slu.reports.terminal_format import format_intents, format_table
from joint_slu.runs import preparation
from joint_slu.runs.run_directory import CHECKPOINT, SCORES, Run
from joint_slu.slu import spans
from joint_slu.tokenization import SubwordTokenizer

MAX_FRAGMENTED_SHARE = 0.25  # of words with several subwords: English has far fewer, German more
ENGLISH_MARKERS = COMMON_ENGLISH_WORDS - {"is", "of", "my"}  # also Dutch or Afrikaans words


def check_data(args: Namespace, config: Config, data: RowSplits) -> None:
    """Summarize the data before any rows are held out, and validate it as training does."""
    splits = splitting.prepare_splits(data, config)
    config = select_encoder(args, config, splits)
    splitting.validate_intents(splits, config)
    train = splitting.get_full_train(splits)
    if not splitting.has_own_dev(splits):
        splits = {name: rows for name, rows in splits.items() if name != "dev"} | {"train": train}
    print(splitting.describe_splits(splits))
    intents = Counter(name for row in train for name in sorted(row.intents) or [NO_INTENT])
    slot_types = Counter(span.type for row in train for span in spans(row.tags))
    for title, counts in (("intent", intents), ("slot type", slot_types)):
        if table := [[name, f"{count:,}"] for name, count in sorted(counts.items())]:
            print("", *format_table([[title, "count"], *table]), sep="\n")
    sampled_rows = train[:: len(train) // 50 + 1]
    example_by_intent: dict[str, str] = {}  # examples with slots are preferred
    for row in sorted(sampled_rows, key=lambda row: not spans(row.tags)):
        example_by_intent.setdefault(format_intents(row.intents), format_markup(row))
    table = [[intent, text] for intent, text in example_by_intent.items()]
    print("", *format_table([["intent", "for example"], *table[:5]]), sep="\n", flush=True)

    splitter = preparation.build_splitter(config, train)
    pretokenized = preparation.build_training_data(splits, splitter, config)
    labels = preparation.build_labels(pretokenized, config)
    data_validation.log_label_warnings(splits, labels, config.data)
    tokenizer = None
    try:
        tokenizer = preparation.load_tokenizer(config)
    except InputError as error:
        logger.info(f"note: subword counts are not checked: {error}")
    if tokenizer:
        splitting.validate_lengths({split: pretokenized[split] for split in splits}, tokenizer)
    data_validation.log_data_warnings(splits, tokenizer)


def select_encoder(args: Namespace, config: Config, splits: RowSplits) -> Config:
    """Without --encoder, switch to the multilingual one if the recipe's fragments the words."""
    if not args.choose_encoder:
        return config
    for run in [Run(args.out), Run(args.out / "fold1"), *Run(args.out).find_seed_runs()]:
        encoder = run.read_header().config.encoder if run.has_file(CHECKPOINT, SCORES) else None
        if encoder in (config.encoder, MULTILINGUAL_ENCODER):
            return replace(config, encoder=encoder)
    try:
        tokenizer = preparation.load_tokenizer(config)
    except InputError:  # training reports this error
        return config
    train = splits["train"][:: len(splits["train"]) // 2000 + 1]
    is_fragmented = compute_fragmented_share(train, tokenizer) > MAX_FRAGMENTED_SHARE
    if not (is_fragmented or any(data_validation.find_unknown_words(train, tokenizer))):
        return config
    logger.info(
        f"note: {config.encoder} cannot read many of these words as single tokens, so the encoder"
        f" is {MULTILINGUAL_ENCODER}; if the data is English, pass --encoder {config.encoder}"
    )
    return replace(config, encoder=MULTILINGUAL_ENCODER)


def compute_fragmented_share(rows: list[Row], tokenizer: SubwordTokenizer) -> float:
    """Return the share of non-slot words that have several subwords and are in a non-English row.

    A row with one of `ENGLISH_MARKERS` is English, so its rare words are jargon.
    """
    word_count = fragmented_count = 0
    for row in rows:
        tagged_words = zip(row.words, row.tags, strict=True)
        words = [word for word, tag in tagged_words if tag == "O" and word.isalpha()]
        word_count += len(words)
        if ENGLISH_MARKERS.isdisjoint(map(str.lower, words)):
            fragmented_count += sum(len(tokenizer.encode_word(word)) > 1 for word in words)
    return fragmented_count / max(word_count, 1)
