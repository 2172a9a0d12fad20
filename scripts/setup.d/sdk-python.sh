# shellcheck shell=bash disable=SC2154
# What the Python SDK is built, checked and tested with, and the issuer that the hosted agent's test signs in at.

debian_packages openssl curl
python_environment sdk-python ruff mypy flit_core==3.12.0 pytest tomlkit trustme cbor2==5.9.0 ecdsa==0.19.2 \
    mcp==2.4.1 openai==3.77.0 openai-agents==0.30.0 websockets uvicorn

[ -x /usr/bin/node ] || debian_packages nodejs npm
npm_environment agent-mocks oidc-provider@9.13.3

# The SDK's dependencies as a system gets them for which nothing is compiled.
sdk_wheels=$tools/sdk-python-wheels
if ! cmp --silent sdk/python/pyproject.toml "$sdk_wheels/pyproject.toml"; then
    rm -rf "$sdk_wheels"
    "$tools/sdk-python/bin/python" -c 'import sys, tomlkit; print(*tomlkit.load(sys.stdin)["project"]["dependencies"], sep="\n")' \
        <sdk/python/pyproject.toml | "$tools/sdk-python/bin/pip" download --quiet --disable-pip-version-check \
        --platform any --only-binary :all: --dest "$sdk_wheels" --requirement /dev/stdin
    cp sdk/python/pyproject.toml "$sdk_wheels"
fi
