# shellcheck shell=bash
# Real clients that keep pools of connections, for servers that outlast a call.

debian_packages python3-httpx python3-h2
[ -x /usr/bin/node ] || debian_packages nodejs npm
npm_environment pools @modelcontextprotocol/server-postgres@0.6.2 pg@8.16.3 mysql2@3.14.3 redis@4.7.1 undici@6.21.3
