"""Asks the assistant as the person who has signed in, and checks and saves the answer's receipt."""

import argparse
import sys
from pathlib import Path

from openai import OpenAI, OpenAIError
from strongroom import Enclave, Error, Transcript

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question")
parser.add_argument("--connect", default=".strongroom/local.connection.json", help="the connection file")
parser.add_argument("--id-token", default="id.jwt", type=Path, help="what `strongroom sign-in` wrote")
parser.add_argument("--receipt", default="receipt.json", help="where to save the receipt")
args = parser.parse_args()

try:
    with Enclave(args.connect, id_token=args.id_token.read_text) as enclave:
        assistant = OpenAI(**enclave.openai_options("assistant"))
        stream = assistant.chat.completions.create(
            model="assistant", messages=[{"role": "user", "content": args.question}], stream=True
        )
        for chunk in stream:
            text = chunk.choices[0].delta.content or ""
            print("".join(c for c in text if c.isprintable() or c == "\n"), end="", flush=True)

        receipt, transcript = enclave.receipt(stream.response), Transcript.of(stream.response)
        verified = receipt.verify(enclave.connection, input=transcript.input, output=transcript.output)
        receipt.save(args.receipt)
        print(f"\n\nThe receipt is in {args.receipt}. Tools: {', '.join(call.tool for call in verified.children)}.")
except (Error, OpenAIError, OSError) as error:
    sys.exit(f"error: {error}")
