import base64
from random import Random

import pytest
from support import fails, mutated, vectors

from strongroom import Connection, Receipt, Refused, UsageError

CASES = vectors("receipts.json")
GOOD = CASES[0]["receipt"]


def verify(case):
    given = {name: case[name] and base64.b64decode(case[name]) for name in ("input", "output")}
    return Receipt(case["receipt"]).verify(Connection.from_json(case["connection"]), **given)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_vector(case):
    if case["check"] is None:
        assert [receipt.tool for receipt in verify(case).walk()] == ["outer", "order", "inner", "echo"]
    else:
        with fails(case["check"], Refused):
            verify(case)


def test_any_change_to_what_is_signed_is_refused():
    random, signed = Random(5), base64.b64decode(GOOD["signed"])
    for _ in range(150):
        changed = GOOD | {"signed": base64.b64encode(mutated(signed, random)).decode()}
        with pytest.raises(Refused) as raised:
            verify(CASES[0] | {"receipt": changed})
        assert raised.value.check in ("receipt_format", "receipt_signature")


@pytest.mark.parametrize("name", ["version", "signed", "salt", "token", "proof", "children"])
def test_a_member_of_the_wrong_form_is_refused(name):
    with fails("receipt_format", Refused):
        Receipt(GOOD | {name: 2})


def test_an_endless_tree_is_refused():
    endless = dict(GOOD)
    endless["children"] = [endless]
    with fails("receipt_format", Refused):
        Receipt(endless)


def test_a_file_that_is_not_json_is_explained(tmp_path):
    (tmp_path / "receipt.json").write_bytes(b"\xff")
    with fails("input", UsageError):
        Receipt.load(tmp_path / "receipt.json")
