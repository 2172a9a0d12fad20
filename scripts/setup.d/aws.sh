# shellcheck shell=bash disable=SC2154
# A real S3 server, and AWS's own client.

conda_environment minio minio-server
expose "$tools/minio/bin/minio"
python_environment boto3 boto3==1.45.8
