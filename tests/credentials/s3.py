"""What a tool does with boto3. The argument names a function."""

import base64
import hashlib
import io
import os
import re
import sys
import urllib.error
import urllib.request
import zlib

import boto3
import botocore.session
from botocore.config import Config

ODD_KEY = "a b/ü+&=*~$@:?#%.txt"


def client(service="s3", **options):
    return boto3.client(service, endpoint_url="https://s3.test", config=Config(read_timeout=600, **options))


def round_trip():
    client().create_bucket(Bucket="files")
    s3 = client(s3={"addressing_style": "virtual"})
    data = os.urandom(100_000_000)
    s3.upload_fileobj(io.BytesIO(data), "files", "large")
    s3.put_object(Bucket="files", Key=ODD_KEY, Body=b"odd", Metadata={"note": "two  spaces"})
    listed = s3.list_objects_v2(Bucket="files", StartAfter="a +")["Contents"]
    assert [(item["Key"], item["Size"]) for item in listed] == [(ODD_KEY, 3), ("large", len(data))], listed
    copy = io.BytesIO()
    s3.download_fileobj("files", "large", copy)
    assert copy.getvalue() == data


def put(key, body, payload, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    headers["Authorization"] = "AWS4-HMAC-SHA256 Credential=any/20200101/us-east-1/s3/aws4_request, Signature=0"
    headers["x-amz-content-sha256"] = payload
    try:
        return urllib.request.urlopen(urllib.request.Request(f"https://s3.test/files/{key}", body, headers, method="PUT")).status
    except urllib.error.HTTPError as error:
        return error.code


def other_forms():
    s3 = client(signature_version="s3v4", request_checksum_calculation="when_required")
    data = os.urandom(300_000)
    pieces = [data[start : start + 65536] for start in range(0, len(data), 65536)]
    stand_in = b"0" * 64
    chunks = b"".join(b"%x;chunk-signature=%s\r\n%s\r\n" % (len(piece), stand_in, piece) for piece in pieces)
    chunks += b"0;chunk-signature=%s\r\n" % stand_in
    checksum = base64.b64encode(zlib.crc32(data).to_bytes(4, "big"))
    trailer = b"x-amz-checksum-crc32:%s\n\r\nx-amz-trailer-signature:%s\r\n\r\n" % (checksum, stand_in)
    streaming, length = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", {"x_amz_decoded_content_length": len(data)}

    assert put("hashed", data, hashlib.sha256(data).hexdigest()) == 200
    assert put("unsigned", data, "UNSIGNED-PAYLOAD") == 200
    assert put("chunks", chunks + b"\r\n", streaming, **length) == 200
    assert put("trailer", chunks + trailer, streaming + "-TRAILER", x_amz_trailer="x-amz-checksum-crc32", **length) == 200
    for key in ("hashed", "unsigned", "chunks", "trailer"):
        assert s3.get_object(Bucket="files", Key=key)["Body"].read() == data, key
    assert put("changed", b"other", hashlib.sha256(data).hexdigest()) == 400
    assert put("events", b"other", "STREAMING-AWS4-HMAC-SHA256-EVENTS") == 403

    presigned = s3.generate_presigned_url("get_object", {"Bucket": "files", "Key": ODD_KEY})
    assert urllib.request.urlopen(presigned).read() == b"odd"
    s3.delete_objects(Bucket="files", Delete={"Objects": [{"Key": "hashed"}]}, ChecksumAlgorithm="CRC32")


def assume_role():
    print(client("sts").assume_role(RoleArn="arn:aws:iam::123456789012:role/any", RoleSessionName="tool"))


def actions_that_return_keys():
    """Prints the service, a method and a target for each."""

    def has_key(shape, depth):
        if depth == 0:
            return False
        inner = {"": shape.member} if shape.type_name == "list" else getattr(shape, "members", {})
        return any(name.lower() == "secretaccesskey" or has_key(member, depth - 1) for name, member in inner.items())

    for service in botocore.session.get_session().get_available_services():
        # A session keeps every model that it has read.
        model = botocore.session.get_session().get_service_model(service)
        for operation in map(model.operation_model, model.operation_names):
            if operation.output_shape and has_key(operation.output_shape, 4):
                route = f"{operation.http['method']} {re.sub('{[^}]*}', 'a', operation.http['requestUri'])}"
                print(model.signing_name, route if "rest" in model.protocol else f"GET /?Action={operation.name}")


globals()[sys.argv[1]]()
