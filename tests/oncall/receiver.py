"""Checks a notice as its receivers would. Arguments: the signing key, the headers as JSON, and the body."""

import json
import sys

from slack_sdk.models.blocks import Block
from standardwebhooks import Webhook

key, headers, body = sys.argv[1:]
message = Webhook(key).verify(body, json.loads(headers))
for block in message["blocks"]:
    parsed = Block.parse(block)
    assert parsed is not None and parsed.to_dict() == block, block
print(message["type"])
