"""Mutators for fuzz tests. Each takes file bytes, a JSON value or a Protobuf message, and a `random.Random`."""

import copy
import math
import re
import sqlite3
import struct
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

from google.protobuf.message import Message

PACKED_NUMBERS = [
    *(struct.pack(order + "I", value) for order in "<>" for value in (0, 1, 8193, 30_000, 2**31 - 1, 2**32 - 1)),
    *(struct.pack("<" + kind, value) for kind in "fd" for value in (float("nan"), float("inf"), 0, -1, 1e30, 1e-30)),
]
YAML_ALIAS_BOMB = "[&a0 [1, 1, 1], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}, *a{n}]" for n in range(30)) + "]"
YAML_MERGE_BOMB = "[&m0 {k: 1}, " + ", ".join(f"&m{n + 1} {{<<: [*m{n}, *m{n}, *m{n}]}}" for n in range(30)) + "]"
TOKENS = [
    *["0", "-1", "1e-300", "1e300", "1e999", "9" * 30, "9" * 5000, "0.5", "NaN", ".nan", ".inf", "-Infinity", "null"],
    *["true", '"text"', "", "[]", "{}", "[1, [2]]", '{"data": 1}', "2001-13-45", "\0", "!!binary x", "!!set {1}"],
    *[
        "&self [*self]",
        "*unknown",
        YAML_ALIAS_BOMB,
        YAML_MERGE_BOMB,
        "[" * 200_000,
        '{"a":' * 100_000,
        "<a>" * 100_000,
        "- " * 200_000,
    ],
]
INTEGERS = [0, 1, -1, 2, 3, 4, 7, 10, 16, 32, 1024, 2048, 2**31 - 1, -(2**31)]
JSON_VALUES = [
    *INTEGERS,
    *[10**30, 10**400, 0.5, 1e-300, 1e308, math.nan, math.inf, None, True, "", "123", "\0", [], [[]], {}, {"a": 1}],
    *["plain", "vgg11.none", "test_vit", "hct", "tffm", "F32", "I16", "BF16", [1, 2, 3]],
]


def truncate_bytes(data, rng):
    return data[: rng.randrange(len(data))]


def flip_bytes(data, rng):
    mutated = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        mutated[_choose_offset(data, rng)] ^= rng.randrange(1, 256)
    return bytes(mutated)


def overwrite_number(data, rng):
    offset, number = _choose_offset(data, rng), rng.choice(PACKED_NUMBERS)
    return data[:offset] + number + data[offset + len(number) :]


def splice_bytes(data, rng):
    """Zeroes, deletes or duplicates a segment."""
    offset = _choose_offset(data, rng)
    segment = data[offset : offset + rng.choice([1, 4, 30, 500])]
    return data[:offset] + rng.choice([bytes(len(segment)), b"", segment * 2]) + data[offset + len(segment) :]


def replace_token(data, rng):
    """Replaces a number, a name or a list in a text with one of TOKENS."""
    matches = list(re.finditer(rng.choice([rb"-?\d[\d.e+-]*", rb"[\w.]+", rb"\[[^][]*\]|\w+"]), data))
    start, end = rng.choice(matches).span() if matches else (0, 0)
    return data[:start] + rng.choice(TOKENS).encode() + data[end:]


def move_line(data, rng):
    lines = data.splitlines(keepends=True)
    line = lines.pop(rng.randrange(len(lines)))
    lines.insert(rng.randrange(len(lines) + 1), line * rng.randrange(3))
    return b"".join(lines)


def mutate_png_chunk(data, rng):
    """Recomputes the checksums, so that the mutation reaches the decoder."""
    chunks, offset = [], 8
    while offset < len(data):
        length, kind = struct.unpack_from(">I4s", data, offset)
        chunks.append([kind, data[offset + 8 : offset + 8 + length]])
        offset += length + 12
    chunk, mutate = rng.choice(chunks[:-1]), rng.choice(BYTE_MUTATORS)
    chunk[1] = zlib.compress(mutate(zlib.decompress(chunk[1]), rng)) if chunk[0] == b"IDAT" else mutate(chunk[1], rng)
    return data[:8] + b"".join(create_png_chunk(*chunk) for chunk in chunks)


def create_png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def mutate_database_row(data, rng):
    """Changes the data, timestamp or topic of one message in a .db3. The database stays valid."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "mutated.db3")).write_bytes(data)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            row, message = rng.choice(database.execute("SELECT id, data FROM messages").fetchall())
            text = replace_token(message[8:-1], rng) + b"\0"
            statement, value = rng.choice(
                [
                    *[("UPDATE messages SET data = ?", rng.choice(BYTE_MUTATORS)(message, rng))] * 3,
                    *[("UPDATE messages SET data = ?", message[:4] + struct.pack("<I", len(text)) + text)] * 3,
                    ("UPDATE messages SET data = ?", rng.choice([7, "text", b""])),
                    ("UPDATE messages SET timestamp = ?", rng.choice([-1, 0, 2**63 - 1, 0.5, "text"])),
                    ("UPDATE messages SET topic_id = ?", rng.randrange(20)),
                ]
            )
            database.execute(f"{statement} WHERE id = ?", [value, row])
        return path.read_bytes()


def mutate_byte(data, rng, span=None):
    data, index = bytearray(data), rng.randrange(span or len(data))
    match rng.randrange(5):
        case 0:
            del data[index:]
        case 1:
            data[index:index] = rng.choice([b"[" * 5000, rng.randbytes(4)])
        case _:
            data[index] ^= 1 << rng.randrange(8)
    return bytes(data)


def mutate_json(value, rng):
    """Replaces or removes one value, at any depth."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.05:
        return rng.choice(JSON_VALUES)
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = mutate_json(value[key], rng)
    return value


def mutate_message(message, rng):
    field, value = rng.choice(message.ListFields())
    is_list = not isinstance(value, Message | int | float | str | bytes)
    index = rng.randrange(len(value)) if is_list else None
    item = value[index] if is_list else value
    if rng.random() < 0.1 or (isinstance(item, Message) and not item.ListFields()):
        value.pop(index) if is_list else message.ClearField(field.name)
    elif isinstance(item, Message):
        mutate_message(item, rng)
    else:
        names = ["", "rgb", "map", "logits", "saliency", "weight", "Identity", "Constant", "Conv", "If", "Reshape"]
        new = rng.choice({str: names, bytes: [b"", b"\xff" * 8], int: INTEGERS, float: [math.nan]}[type(item)])
        if field.enum_type is not None:
            new = rng.choice(field.enum_type.values).number
        value.__setitem__(index, new) if is_list else setattr(message, field.name, new)


def _choose_offset(data, rng):
    """Often near an end, where headers and indexes are, and seldom in padding."""
    for _ in range(20):
        distance = rng.randrange(min(len(data), rng.choice([40, 200, 2000])))
        offset = rng.choice([distance, len(data) - 1 - distance, rng.randrange(len(data)), rng.randrange(len(data))])
        if data[max(0, offset - 8) : offset + 8].strip(b"\0 "):
            break
    return offset


BYTE_MUTATORS = [truncate_bytes, flip_bytes, overwrite_number, splice_bytes]
TEXT_MUTATORS = [truncate_bytes, flip_bytes, splice_bytes, move_line, *[replace_token] * 4]
