# shellcheck shell=bash disable=SC2154
# Real servers and clients for HTTP/2, gRPC and WebSocket. Debian's clients are the ones that a sandbox sees.

debian_packages nghttp2-client python3-grpcio python3-h2 python3-websockets
[ -x /usr/bin/node ] || debian_packages nodejs npm
conda_environment grpcurl grpcurl=1.9
python_environment streams grpcio==1.85.1 grpcio-reflection==1.85.1 websockets==17.4
