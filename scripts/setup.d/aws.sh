# shellcheck shell=bash disable=SC2154
# A real S3 server, and AWS's own client.

conda_environment minio minio-server
expose "$tools/minio/bin/minio"
python_environment boto3 boto3==1.45.8

# AWS's test vectors for its signatures ship in this crate.
if [ ! -d "$tools/sigv4-vectors" ]; then
    (cd "$tools" && cargo info --quiet aws-sigv4@1.7.2 >/dev/null)
    for folder in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/aws-sigv4-1.7.2/aws-signing-test-suite/v4; do
        cp -rT "$folder" "$tools/sigv4-vectors"
    done
fi
