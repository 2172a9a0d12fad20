# shellcheck shell=bash disable=SC2154
# The linters, and the independent programs that the tests hold our work to.

debian_packages shellcheck openssl swtpm swtpm-tools tpm2-tools acpica-tools git util-linux postgresql \
    python3 python3-requests python3-jwt python3-cryptography
[ -x /usr/bin/node ] || debian_packages nodejs npm

python_environment python ruff mypy sev-snp-measure==0.0.13 mcp==2.4.1
npm_environment mcp @modelcontextprotocol/{sdk@1.32.3,client@2.6.0,conformance@0.1.16}
npm_environment javascript eslint@9 @eslint/js@9 globals@16 typescript@5 @types/node@20
# The conformance suite asks for this Node.
conda_environment node nodejs=24
conda_environment vault vault
expose "$tools"/python/bin/{ruff,mypy,sev-snp-measure} "$tools/vault/bin/vault" \
    "$tools"/javascript/node_modules/.bin/{eslint,tsc}

if command -v cargo-nextest >/dev/null; then
    :
elif command -v micromamba >/dev/null; then
    conda_environment nextest cargo-nextest
    expose "$tools/nextest/bin/cargo-nextest"
else
    cargo install --quiet --locked --debug --root "$tools" --no-default-features --features default-no-update cargo-nextest@0.9.143
fi
