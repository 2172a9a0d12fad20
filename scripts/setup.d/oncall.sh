# shellcheck shell=bash disable=SC2154
# What checks the alert rules, and the libraries that a webhook's receiver would use.

python_environment webhooks standardwebhooks==1.1.0 slack-sdk==3.47.0

# Before Debian 13, promtool is in the server's package, which would start a service. So it is unpacked and not installed.
if ! command -v promtool >/dev/null; then
    rm -rf "$tools/promtool" && mkdir -p "$tools/promtool" && cd "$tools/promtool" || exit
    download() { apt-get download -qq -o APT::Sandbox::User=root "$1"; }
    as_root apt-get update -qq >&2 2>/dev/null || true
    download promtool 2>/dev/null || download prometheus
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --transform 's|.*/||' ./usr/bin/promtool
    rm ./*.deb
    expose "$tools/promtool/promtool"
fi
