# shellcheck shell=bash
# What drives the browser in the console's tests. Chromium itself comes with the part `runtimes`.

[ -x /usr/bin/node ] || debian_packages nodejs npm
npm_environment console playwright-core@1.66.1
