# shellcheck shell=bash
# MCP's reference servers, for the tests of the bridge.

npm_environment mcp-servers @modelcontextprotocol/server-{everything,filesystem}@2026.8.31
