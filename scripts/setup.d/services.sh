# shellcheck shell=bash disable=SC2154
# Vendors' own clients that look at a credential's shape before they send it.

[ -x /usr/bin/node ] || debian_packages nodejs npm
python_environment shape-clients deepl==1.32.0 pyTelegramBotAPI==4.37.1
npm_environment shape-clients-npm @mapbox/mapbox-sdk@0.16.2
