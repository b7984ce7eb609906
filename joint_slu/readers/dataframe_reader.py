"""Rows in memory: a list of dicts, a pandas DataFrame or a Hugging Face Dataset."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from joint_slu.errors import InputError
from joint_slu.readers import cell_parsing, json_reader
from joint_slu.readers.cell_parsing import LocatedRecords
from joint_slu.readers.schema import Lexicon, Row

MISSING_TYPES = ("NAType", "NaTType")  # of pandas's pd.NA and pd.NaT


def read_table(data: Any, name: str) -> Iterator[Row]:
    """Error messages refer to a row as `name[index]`."""
    is_pandas = hasattr(data, "iloc")
    if is_pandas and hasattr(data, "columns"):
        return json_reader.parse_json_rows(convert_data_frame(data, name), name, Lexicon())
    if is_pandas or isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            f"{name} is a {type(data).__name__}; give a path, a list of dicts or of examples, a"
            " DataFrame, or one split of a Dataset or of what `load` returns"
        )
    features = getattr(data, "features", None)
    rows = convert_rows(data, name, features)
    if all(isinstance(row, dict) for _, row in rows):
        rows = cell_parsing.clean_records(rows)
    return json_reader.parse_json_rows(rows, name, Lexicon())


def convert_data_frame(frame: Any, name: str) -> LocatedRecords:
    """The index becomes a column, as in its CSV file, unless it only numbers the rows."""
    names = [str(column).strip() for column in frame.columns]
    columns = [frame.iloc[:, i].tolist() for i in range(len(names))]
    for level, level_name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_row_number = level_name is None and values.dtype.kind in "iu"
        if not is_row_number and level_name not in names:
            names.append("index" if level_name is None else str(level_name))
            columns.append(values.tolist())
    return cell_parsing.convert_table(names, convert_rows(zip(*columns, strict=True), name))


def convert_rows(rows: Iterable[Any], name: str, features: Any = None) -> list[tuple[str, Any]]:
    """Return each row's location and its JSON value."""
    converted = []
    for index, row in enumerate(rows):
        location = f"{name}[{index}]"
        try:
            converted.append((location, to_json_value(row, features)))
        except RecursionError:
            raise cell_parsing.create_depth_error(location) from None
    return converted


def to_json_value(value: Any, feature: Any = None, depth: int = 0) -> Any:
    """Convert `value` to JSON types. A Dataset's `feature` may map a class index to its name.

    Any other object is returned unchanged, and raises later if its column is read.
    """
    if depth > cell_parsing.MAX_DEPTH:
        raise RecursionError
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        features = feature if isinstance(feature, Mapping) else {}
        return {str(k): to_json_value(v, features.get(k), depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [to_json_value(item, getattr(feature, "feature", None), depth + 1) for item in value]
    if type(value).__name__ in MISSING_TYPES:
        return None
    if isinstance(value, float):
        return json_reader.parse_number(value) if value == value else None  # an empty cell is NaN
    if type(value) is int and hasattr(feature, "names"):
        return feature.names[value] if value >= 0 else None
    return value
