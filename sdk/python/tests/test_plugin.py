import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from support import fails

from strongroom import Refused, UsageError
from strongroom.testing import Mock, Stack

MANIFEST = """
version = 1
name = "shop"

[upstreams.shop]
url = "https://*.shop.example"
allow = ["POST /orders"]

[tools.order]
command = ["curl", "--silent", "--upload-file", "-", "--request", "POST", "https://eu.shop.example/orders"]
uses = ["shop"]
"""


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "strongroom.toml").write_text(MANIFEST)
    return tmp_path / "strongroom.toml"


def test_a_mock_takes_an_upstreams_place_in_a_copy(strongroom_stack, manifest):
    shop = Mock(lambda request: httpx2.Response(201, content=iter([b"got ", request.content])))
    stack = strongroom_stack(manifest, mocks={"shop": shop})
    assert stack.enclave().call("order", {"id": 7}).text == 'got {"id": 7}'
    assert [str(request.url) for request in shop.requests] == ["https://eu.shop.example/orders"]
    assert (list(manifest.parent.iterdir()), manifest.read_text()) == ([manifest], MANIFEST)


def test_a_mocks_failed_assertion_fails_the_test(manifest):
    shop = Mock(lambda request: pytest.fail("wrong order"))
    with pytest.raises(pytest.fail.Exception, match="wrong order"), Stack(manifest, mocks={"shop": shop}) as stack:
        stack.enclave().call("order", check=False)


def test_a_fault_is_refused_by_its_check(strongroom_stack, manifest):
    faults = strongroom_stack(manifest).faults()
    for fault in ("debug", "other-measurement"):
        with fails(faults[fault], Refused):
            strongroom_stack(manifest, fault=fault)


def test_a_misspelt_mock_is_explained(strongroom_stack, manifest):
    with fails("usage", UsageError) as raised:
        strongroom_stack(manifest, mocks={"shpo": Mock(print)})
    assert "its upstreams are: shop" in raised.value.message


def test_a_bad_manifest_gives_the_commands_error(strongroom_stack, manifest):
    manifest.write_text(MANIFEST.replace("uses", "usse"))
    with fails("manifest", UsageError):
        strongroom_stack(manifest)


def test_the_guides_tests_pass(tmp_path):
    checkout = Path(__file__).parents[3]
    project = shutil.copytree(checkout / "examples/ci", tmp_path / "ci")
    guide = (checkout / "docs/guides/test-in-ci.md").read_text()
    (project / "test_shop.py").write_text(guide.split("```python\n")[1].partition("```")[0])
    ran = subprocess.run([sys.executable, "-m", "pytest"], cwd=project, capture_output=True, text=True, check=False)
    assert "= 2 passed" in ran.stdout, ran.stdout
