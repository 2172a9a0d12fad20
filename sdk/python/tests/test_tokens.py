from random import Random

import pytest
from support import fails, mutated, vectors

from strongroom import Connection, Refused, TrustedEnclave

CASES = vectors("tokens.json")


def check(case):
    return TrustedEnclave.check(case["token"], Connection.from_json(case["connection"]), case["peer"], case["now"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_vector(case):
    if case["check"] is None:
        assert check(case).key == case["peer"]
    else:
        with fails(case["check"], Refused):
            check(case)


def test_any_change_to_a_token_is_refused():
    random = Random(1)
    for _ in range(300):
        with pytest.raises(Refused) as raised:
            check(CASES[0] | {"token": mutated(CASES[0]["token"].encode(), random).decode("latin-1")})
        assert raised.value.check in ("token_format", "token_signature")


def test_only_the_check_makes_a_trusted_enclave():
    with pytest.raises(TypeError, match="only TrustedEnclave.check"):
        TrustedEnclave(object(), CASES[0]["peer"], "assistant", "", "hardware", (), 0, 2**40)
