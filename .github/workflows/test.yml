name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    container:
      # The reviewed firmware is what Debian 12's compiler makes. The sandboxes need namespaces and an unmasked /proc.
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Prepare the machine
        run: |
          echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          apt-get update
      - if: github.event_name == 'push' || github.event_name == 'pull_request'
        run: scripts/test
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: scripts/test --full
      - name: Check the dependencies for advisories
        if: ${{ !cancelled() }}
        shell: bash
        run: |
          scripts/setup deploy
          source scripts/common.sh
          for manifest in Cargo.toml wasm/Cargo.toml; do
            cargo deny --locked --manifest-path "$manifest" check --config deny.toml advisories
          done
