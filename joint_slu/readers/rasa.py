"""Rasa's training data in YAML or Markdown: one file, or a directory with one lexicon.

YAML is read as nodes, which have line numbers, keep `yes` a string, and never expand an alias.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from joint_slu.errors import InputError
from joint_slu.logging_utils import logger
from joint_slu.readers import json_reader, schema
from joint_slu.readers.schema import Lexicon, Row, Source, get_split_name, read_text
from joint_slu.readers.spans import parse_text_row

SUFFIXES = (".yml", ".yaml", ".md")
SECTION_TYPES = ("intent", "synonym", "lookup", "regex")
HEADING = re.compile(r"^[ \t]*##[ \t]*(intent|synonym|lookup|regex)[ \t]*:(.*)", re.MULTILINE)
NLU_KEY = re.compile(r"""^["']?nlu["']?[ \t]*:|"rasa_nlu_data\"""", re.MULTILINE)
COMMENT = re.compile(r"<!--(?:.*?--!*>|.*)", re.DOTALL)
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
MAX_DEPTH = 50


class Section(NamedTuple):
    type: str  # one of SECTION_TYPES, or else the section is unused
    name: str
    examples: list[tuple[str, str]]  # (text, location)


class NoExamplesError(InputError):
    """A file has a lexicon but no examples, so it is usable only with other data."""

    def __init__(self, path: Path, lexicon: Lexicon) -> None:
        super().__init__(f"{path}: no examples, only lists; give it to --data beside your examples")
        self.lexicon = lexicon


def find_nlu_files(directory: Path) -> list[Path]:
    """Return the files that have Rasa's `nlu:` key or a section heading."""
    paths = []
    for path in sorted(directory.rglob("*")):
        is_hidden = any(part[0] == "." for part in path.relative_to(directory).parts)
        is_readable = path.suffix.lower() in (*SUFFIXES, ".json") and path.is_file()
        if is_readable and not is_hidden and is_nlu_file(path):
            paths.append(path)
    return paths


def is_nlu_file(path: Path) -> bool:
    marker = HEADING if path.suffix.lower() == ".md" else NLU_KEY
    return bool(marker.search(path.read_text("utf-8-sig", "replace").replace("\0", "")))


def assign_splits(directory: Path) -> dict[Path, str]:
    """Map each file to its split. In a Rasa project, data/ is train and tests/ is test."""
    project = dict.fromkeys(find_nlu_files(directory / "data"), "train")
    splits = project or dict.fromkeys(find_nlu_files(directory), "train")
    for name in ["dev", "valid", "test", "tests"] if project else ["dev", "valid", "test"]:
        splits |= dict.fromkeys(find_nlu_files(directory / name), get_split_name(name) or "test")
    for path in splits:
        if path.stem.lower() not in schema.VALIDATION_STEMS:
            splits[path] = get_split_name(path.stem) or splits[path]
    return splits


def read_rasa(path: Path) -> Iterator[Row]:
    lexicon = Lexicon()
    unused: list[str] = []
    splits = assign_splits(path) if path.is_dir() else {path: "train"}
    is_empty = True
    for file, split in splits.items():
        if split != "train":
            logger.info(f"note: {file} is in the {split} split, by its name")
        for row in read_rasa_file(file, Source(lexicon=lexicon, split=split), unused):
            is_empty = False
            yield row
    if is_empty and (lexicon.locations or lexicon.synonyms):
        raise NoExamplesError(path, lexicon)
    if is_empty and path.is_file() and not is_nlu_file(path) and (text := read_text(path).strip()):
        first_line = text.splitlines()[0][:60]
        raise schema.create_format_error(path, f"'{first_line}', and no `nlu:` or `## intent:`")
    for file in find_nlu_files(path):
        if file not in splits:
            cause = "holds examples, and is not read"
            logger.warning(f"{file} {cause}; add it to --data to include it")
    schema.log_unused(path, [*unused, *list_unread_files(path, list(splits))])


def list_unread_files(directory: Path, used: list[Path]) -> Iterator[str]:
    """Yield the names of the files not in `used`. A directory with no used file is listed once."""
    for path in sorted(directory.glob("[!.]*")):
        if any(path in file.parents for file in used):
            yield from (f"{path.name}/{name}" for name in list_unread_files(path, used))
        elif path not in used:
            yield path.name


def read_rasa_file(path: Path, source: Source, unused: list[str]) -> Iterator[Row]:
    lexicon = source.lexicon
    assert lexicon
    if path.suffix.lower() == ".json":
        for row in json_reader.read_json(path, lexicon):
            yield replace(row, source=row.source._replace(split=source.split))
        return
    is_markdown = path.suffix.lower() == ".md"
    sections = parse_markdown(path) if is_markdown else YamlReader(path).iter_sections(unused)
    for section_type, name, examples in sections:
        examples = [(text, location) for text, location in examples if text]
        if section_type not in SECTION_TYPES or not examples:
            is_known = section_type in SECTION_TYPES
            unused.append(f"the empty {section_type} '{name}'" if is_known else f"'{section_type}'")
            continue
        for text, location in examples:
            if section_type == "intent":
                yield parse_text_row(text, None, schema.parse_intents(name, "+"), location, source)
                continue
            schema.validate_size(len(name + text), location)
            if section_type == "regex":
                lexicon.add_pattern(name, text, location)
            elif section_type == "lookup":
                lexicon.add_lookup(name, [text], location)
            else:
                if (old := lexicon.synonyms.get(text, name)) != name:
                    both = f"both '{old}' and '{name}'"
                    logger.warning(f"{location}: '{text}' is a synonym of {both}")
                lexicon.synonyms[text] = name


def parse_markdown(path: Path) -> list[Section]:
    """Under `## intent:greet`, each example is an item of a list."""
    text = COMMENT.sub(lambda match: "\n" * match[0].count("\n"), read_text(path))
    sections: list[Section] = []
    for number, line in enumerate(map(str.strip, schema.iter_lines(text)), 1):
        location = f"{path}, line {number}"
        if heading := HEADING.match(line):
            sections.append(Section(heading[1], heading[2].strip(), []))
        elif line.startswith("##") and sections:  # such as a story
            sections.append(Section(line, "", []))
        elif line and line[0] in "-*+" and sections:
            sections[-1].examples.append((line[1:].strip(), location))
        elif line and sections and sections[-1].type == "lookup":  # the name of a file
            sections[-1].examples.append((line, location))
        elif line and line[0] != "#" and sections and sections[-1].type in SECTION_TYPES:
            raise InputError(f"{location}: an example starts with a dash and a space")
    return sections


def load_yaml_documents(path: Path) -> list[Node]:
    text, depth = read_text(path), 0
    try:
        for event in yaml.parse(text, LOADER):  # first, since composing recurses
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                line = getattr(event.start_mark, "line", 0) + 1
                raise InputError(f"{path}, line {line}: nested more than {MAX_DEPTH} deep")
        return list(yaml.compose_all(text, LOADER))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not YAML ({error.problem})") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InputError(f"{path}, line {line}: not YAML ({error.reason})") from None


class YamlReader:
    def __init__(self, path: Path) -> None:
        self.path, self.visited = path, set[int]()

    def get_location(self, node: Node, line_offset: int = 0) -> str:
        return f"{self.path}, line {node.start_mark.line + 1 + line_offset}"

    def create_error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self.get_location(node)}: {message}")

    def validate_node(self, node: Node, node_class: type[Node], expected: str) -> None:
        if not isinstance(node, node_class):
            raise self.create_error(node, f"expected {expected}")
        if id(node) in self.visited:  # aliases can expand a small file exponentially
            raise self.create_error(node, "an alias repeats this; write it out")
        self.visited.add(id(node))

    def parse_mapping(self, node: Node, expected: str) -> dict[str, Node]:
        self.validate_node(node, MappingNode, expected)
        mapping = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode) or key.value in mapping:
                raise self.create_error(key, "a repeated or non-scalar key; is a - missing?")
            mapping[key.value] = value
        return mapping

    def iter_examples(self, node: Node) -> Iterator[tuple[str, str]]:
        """`node` is a string of lines that start with a dash, or a list of items with metadata."""
        if isinstance(node, SequenceNode):
            self.validate_node(node, SequenceNode, "")
            for item in node.value:
                if isinstance(item, MappingNode):
                    item = self.parse_mapping(item, "").get("text", item)
                self.validate_node(item, ScalarNode, "an example's text; write `examples: |`")
                yield item.value.strip(), self.get_location(item, 1 if item.style == "|" else 0)
            return
        self.validate_node(node, ScalarNode, "examples")
        if (style := getattr(node, "style", "")) == ">":
            raise self.create_error(node, "> joins the examples into one line; write `examples: |`")
        for n, line in enumerate(map(str.strip, node.value.split("\n")), 1):
            location = self.get_location(node, n if style == "|" else 0)
            if line.startswith("-"):
                yield line[1:].strip(), location
            elif line and line[0] != "#":
                raise InputError(f"{location}: an example starts with a dash and a space")

    def iter_sections(self, unused: list[str]) -> Iterator[Section]:
        for document in load_yaml_documents(self.path):
            for key, value in document.value if isinstance(document, MappingNode) else []:
                if key.value == "nlu" and value.value:
                    self.validate_node(value, SequenceNode, "a list under nlu")
                    yield from map(self.parse_section, value.value)
                elif isinstance(key, ScalarNode) and key.value != "version":
                    unused.append(f"'{key.value}'")

    def parse_section(self, item: Node) -> Section:
        keys = self.parse_mapping(item, "an intent and its examples")
        section_type = next((key for key in SECTION_TYPES if key in keys), None)
        if section_type is None:
            return Section(next(iter(keys), "empty"), "", [])
        if "examples" not in keys and keys.keys() - {section_type, "metadata"}:  # a misspelled key
            raise self.create_error(item, f"this {section_type} has no `examples:`")
        name = keys[section_type].value
        if section_type == "intent" and name == []:
            name = schema.NO_INTENT
        if not isinstance(name, str):
            raise self.create_error(item, "expected a name; join intents with +")
        examples = self.iter_examples(keys["examples"]) if "examples" in keys else []
        return Section(section_type, name, list(examples))
