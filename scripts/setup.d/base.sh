# shellcheck shell=bash
# What it takes to build the command and run the demo.

command -v cargo >/dev/null || { echo "install Rust 1.95 or later, as rustup.rs describes" >&2 && exit 4; }
if ! command -v cc >/dev/null || ! command -v curl >/dev/null; then
    debian_packages build-essential curl
fi
# The demo's agent.
[ -x /usr/bin/python3 ] || debian_packages python3
