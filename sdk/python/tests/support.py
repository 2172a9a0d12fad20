import json
import secrets
from contextlib import contextmanager
from pathlib import Path

import pytest

from strongroom import Error

MANIFEST = Path(__file__).with_name("project") / "strongroom.toml"
SHOP_TOKEN = secrets.token_hex(16)
ID_TOKEN = "eyJhbGciOiJSUzI1NiJ9.dGhlIGNhbGxlcidzIG93biB0b2tlbg.c2lnbmF0dXJl"


def vectors(name):
    return json.loads((Path(__file__).parents[2] / "vectors" / name).read_text())["cases"]


@contextmanager
def fails(check, kind=Error):
    with pytest.raises(kind) as raised:
        yield raised
    assert raised.value.check == check, raised.value


def mutated(data, random):
    """With one byte changed, taken out or put in, or cut short."""
    at, byte = random.randrange(len(data)), bytes([random.randrange(256)])
    changed = data[:at] + random.choice([byte + data[at + 1 :], data[at + 1 :], byte + data[at:], b""])
    return changed if changed != data else mutated(data, random)
