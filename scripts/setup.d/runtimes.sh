# shellcheck shell=bash
# A browser and Java, as a sandbox finds them in this machine's /usr.

debian_packages python3-certifi
[ -x /usr/bin/node ] || debian_packages nodejs npm
[ -x /usr/bin/javac ] || debian_packages default-jdk-headless
# Ubuntu has no such package, only a snap, which a sandbox cannot run.
if grep -q '^ID=debian$' /etc/os-release; then
    debian_packages chromium fonts-liberation
fi
