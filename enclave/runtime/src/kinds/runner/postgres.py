"""Sends one statement to the gateway, which logs in, and prints its result as JSON.

It goes by the extended query protocol: the server itself refuses a second statement, and values never become SQL.
"""

from __future__ import annotations

import json
import os
import re
import socket
import struct
import sys
from collections.abc import Iterator

PROTOCOL_3_0 = 3 << 16
BOOLEAN = 16
NUMBERS = {20, 21, 23, 26, 700, 701}  # int8, int2, int4, oid, float4, float8
DOCUMENTS = {114, 3802}  # json, jsonb
JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?")
ERROR_PARTS = {"D": "DETAIL", "H": "HINT", "P": "POSITION"}


class Refused(Exception):
    pass


class Number(str):
    """A JSON number as it was written, so that no digit is lost."""


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_document(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{quoted(key)}:{as_document(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_document, value)) + "]"
    return value if isinstance(value, Number) else quoted(value)


def as_text(value: object) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(as_array_element, value)) + "}"
    return value if isinstance(value, str) else as_document(value)


def as_array_element(value: object) -> str:
    if value is None or isinstance(value, list):
        return as_text(value)
    return '"' + as_text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def parameter(value: object, type_id: int) -> bytes:
    if value is None:
        return struct.pack("!i", -1)
    text = (as_document(value) if isinstance(value, list) and type_id in DOCUMENTS else as_text(value)).encode()
    return struct.pack("!i", len(text)) + text


def cell(text: str, type_id: int) -> str:
    """A value as JSON. One that the gateway has masked may no longer be a number or a document."""
    if type_id == BOOLEAN:
        return quoted(text == "t")
    if type_id in NUMBERS and JSON_NUMBER.fullmatch(text):
        return text
    if type_id in DOCUMENTS:
        try:
            json.loads(text, parse_int=Number)
            return text
        except (ValueError, RecursionError):
            pass
    return quoted(text)


def row(body: bytes, types: list[int]) -> str:
    cells, at = [], 2
    for type_id in types:
        (length,) = struct.unpack_from("!i", body, at)
        start, at = at + 4, at + 4 + max(length, 0)
        cells.append("null" if length < 0 else cell(body[start:at].decode(errors="replace"), type_id))
    return "[" + ", ".join(cells) + "]"


def columns(body: bytes) -> Iterator[tuple[str, int]]:
    at = 2
    while at < len(body):
        end = body.index(0, at)
        yield body[at:end].decode(errors="replace"), struct.unpack_from("!I", body, end + 7)[0]
        at = end + 19


def report(body: bytes) -> str:
    fields = {field[0]: field[1:] for field in body.decode(errors="replace").split("\0") if field}
    parts = [f"\n{heading}: {fields[key]}" for key, heading in ERROR_PARTS.items() if key in fields]
    return f"{fields.get('S')} {fields.get('C')}: {fields.get('M')}" + "".join(parts)


class Connection:
    def __init__(self, address: tuple[str, int], user: str, database: str) -> None:
        self.socket = socket.create_connection(address)
        self.incoming = self.socket.makefile("rb")
        settings = ["user", user, "database", database, "client_encoding", "UTF8", "application_name", "strongroom"]
        self.send((b"", struct.pack("!i", PROTOCOL_3_0) + "\0".join([*settings, "", ""]).encode()))
        self.receive(b"Z")

    def send(self, *messages: tuple[bytes, bytes]) -> None:
        self.socket.sendall(b"".join(tag + struct.pack("!i", len(body) + 4) + body for tag, body in messages))

    def read(self, count: int) -> bytes:
        data = self.incoming.read(count)
        if len(data) < count:
            raise Refused("the connection to the database was lost")
        return data

    def receive(self, wanted: bytes) -> tuple[bytes, bytes]:
        """The next message that has one of these tags."""
        while True:
            tag, length = struct.unpack("!ci", self.read(5))
            body = self.read(length - 4)
            if tag == b"E":
                raise Refused(report(body))
            if tag in b"GHW":
                raise Refused("this tool does not run COPY; use SELECT or INSERT")
            if tag == b"N":
                print(report(body), file=sys.stderr)
            if tag in wanted:
                return tag, body


def run(connection: Connection, sql: str, values: list[object], max_rows: int) -> str:
    flush = (b"H", b"")
    connection.send((b"P", b"\0" + sql.encode() + b"\0\0\0"), (b"D", b"S\0"), flush)
    wanted = [type_id for (type_id,) in struct.iter_unpack("!I", connection.receive(b"t")[1][2:])]
    if len(wanted) != len(values):
        raise Refused(f"the statement takes {len(wanted)} values, and `params` has {len(values)}")
    described = list(columns(connection.receive(b"Tn")[1]))
    types = [type_id for _, type_id in described]

    bound = struct.pack("!H", len(values)) + b"".join(map(parameter, values, wanted))
    # One row more than is shown tells whether there are more.
    connection.send((b"B", b"\0\0\0\0" + bound + b"\0\0"), (b"E", b"\0" + struct.pack("!i", max_rows + 1)), flush)
    rows = []
    while (message := connection.receive(b"DCsI"))[0] == b"D":
        rows.append(row(message[1], types))
    # Only this commits, so a failure above changes nothing.
    connection.send((b"S", b""))
    connection.receive(b"Z")
    connection.send((b"X", b""))

    result = {
        "columns": quoted([name for name, _ in described]),
        "rows": "[" + ", ".join(rows[:max_rows]) + "]",
        "truncated": quoted(len(rows) > max_rows),
        "status": quoted(message[1].rstrip(b"\0").decode() or None),
    }
    return "{" + ", ".join(f'"{key}": {value}' for key, value in result.items()) + "}"


def main(host: str, port: str, user: str, database: str, max_rows: str) -> int:
    address = socket.gethostbyname(host), int(port)
    os.write(1, b"\0")
    request = json.loads(sys.stdin.buffer.read(), parse_int=Number, parse_float=Number)
    try:
        if "\0" in request["sql"]:
            raise Refused("SQL cannot hold a NUL character")
        connection = Connection(address, user, database)
        print(run(connection, request["sql"], request.get("params", []), int(max_rows)), flush=True)
    except (Refused, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        return 1
    return 0


os._exit(main(*sys.argv[1:]))
