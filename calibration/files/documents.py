"""JSON, YAML and XML files as plain values, in OpenCV's dialects too.

OpenCV's own parser is not used, because some damaged files make it loop forever.
"""

import json
import re
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

Fields = dict[str, Any]
MAX_BRACKET_DEPTH = 32
COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)(?:#|//|```).*""")  # unless it is in quotes
DOCUMENT_START = re.compile(r"^(?:[{<]|%YAML)", re.MULTILINE)
FIRST_FIELD = re.compile(r"^(?:[ \t]*[{<]|.*:\s|\w+:)", re.MULTILINE)
OPENCV_YAML_EXTRAS = re.compile(r"^%YAML.*|!!opencv-[\w-]+", re.MULTILINE)
UNSPACED_KEY = re.compile(r"((?:^|[{,]) *[A-Za-z_][\w.]*:)(?=\S)", re.MULTILINE)  # OpenCV writes { x:1, y:2 }
KEY_VALUE = re.compile(r"([A-Za-z_][A-Za-z_ ().]{0,60}?\d?)(?: ?[=:,;\t]| +(?=[-\d]))[\s=]*(.*)")
NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
ENCODING_ERROR_MESSAGE = "it is not UTF-8 text, which is the only encoding that is read. Save it as UTF-8"


def read_text(path: Path, max_bytes: int) -> str:
    """Returns the text with its comments, and any title above the content, blanked."""
    return strip_title(read_uncommented_text(path, max_bytes))


def read_uncommented_text(path: Path, max_bytes: int) -> str:
    return remove_comments(read_plain_text(path, max_bytes))


def read_plain_text(path: Path, max_bytes: int) -> str:
    if path.stat().st_size > max_bytes:
        raise ValueError(f"it is over {max_bytes / 1e6:g} MB")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes)  # a pipe has no size
    except UnicodeDecodeError as error:
        raise ValueError(ENCODING_ERROR_MESSAGE) from error
    if "\0" in text:  # UTF-16 without a byte-order mark is valid UTF-8
        raise ValueError(ENCODING_ERROR_MESSAGE)
    return text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{MINUS SIGN}", "-")


def remove_comments(text: str) -> str:
    return COMMENT.sub(r"\1", text)


def strip_title(text: str) -> str:
    """Keeps the line numbers."""
    start = DOCUMENT_START.search(text) or FIRST_FIELD.search(text)
    return "\n" * text.count("\n", 0, start.start()) + text[start.start() :] if start else ""


def normalise_key(key: object) -> str:
    """Letters and digits only, in lower case, so that depth_scale, depthScale and `Depth Scale` are the same key."""
    return re.sub(r"[\W_]", "", str(key).lower())


def parse_numbers(text: str) -> list[float]:
    return [float(token) for token in text.split()]


def parse_key_values(text: str) -> Fields:
    """Lines such as `key = value`, `key: value` or `key,value`. A value is a number, a list of numbers or text."""
    fields: Fields = {}
    for line in text.replace('"', "").splitlines():
        if (match := KEY_VALUE.match(line.strip(" \t,;"))) and (value := _parse_value(match[2].strip())) != []:
            key = match[1].strip()
            if fields.setdefault(key, value) != value and not isinstance(value, str):
                raise ValueError(f"it states {key} twice, as {fields[key]} and as {value}")
    return fields


def parse_fields(text: str) -> Fields:
    """Raises ValueError, whichever parser fails."""
    try:
        if text.lstrip().startswith("<"):
            fields = _parse_xml(ElementTree.fromstring(text.lstrip()))
        else:
            fields = json.loads(text) if text.lstrip().startswith("{") else _parse_yaml(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    except Exception as error:  # the YAML parser raises many exception types
        raise ValueError(f"it does not parse: {error}") from error
    if not isinstance(fields, dict):
        raise ValueError("it has no fields")
    return fields


def _parse_yaml(text: str) -> Any:
    """Only the first document counts: `topic echo` prints one for each message."""
    from ruamel.yaml import YAML

    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if max(accumulate(steps), default=0) > MAX_BRACKET_DEPTH:  # the parser's time grows with the square of this
        raise ValueError("it is nested too deeply")
    yaml = YAML(typ="safe", pure=True)  # deep nesting would overflow the stack of the compiled parser
    standard_yaml = UNSPACED_KEY.sub(r"\1 ", OPENCV_YAML_EXTRAS.sub("", text.expandtabs()))
    root = next(yaml.compose_all(standard_yaml), None)
    _check_alias_expansion(root, max_values=len(text))
    return root and yaml.constructor.construct_document(root)


def _check_alias_expansion(root: Any, max_values: int) -> None:
    """A few lines of aliases can expand to billions of values."""
    nodes = [root] if root else []
    for node in nodes:
        if isinstance(node.value, list):
            nodes += [child for pair in node.value for child in pair] if node.id == "mapping" else node.value
        if len(nodes) > max_values:
            raise ValueError("its aliases repeat too much")


def _parse_xml(element: ElementTree.Element) -> Any:
    """OpenCV names the entries of a list _, and separates numbers with spaces."""
    if len(element):
        values = [_parse_xml(child) for child in element]
        return values if element[0].tag == "_" else dict(zip((child.tag for child in element), values, strict=True))
    return _parse_value(" ".join(element.itertext()).strip())


def _parse_value(text: str) -> Any:
    with suppress(ValueError):
        numbers = parse_numbers(text)
        return numbers[0] if len(numbers) == 1 else numbers
    return text.strip('"')
