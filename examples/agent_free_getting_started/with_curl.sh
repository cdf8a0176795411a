#!/bin/sh
# Use a server with curl alone: with_curl.sh [URL]. MCP 2026-07-28 has no handshake, so each call is one POST.
set -eu
url=${1:-http://127.0.0.1:8000/mcp}
session="curl-$(date +%s)-$$"
meta='"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}'

# request METHOD PARAMS [curl options]. A call that reports progress is answered as a stream of `data:` lines, and
# the last one holds the result.
request() {
    method=$1 params=$2
    shift 2
    reply=$(curl --silent --show-error --fail "$url" "$@" \
        -H 'Content-Type: application/json' \
        -H 'Accept: application/json, text/event-stream' \
        -H 'MCP-Protocol-Version: 2026-07-28' \
        -H "Mcp-Method: $method" \
        -H "Agora-Session: $session" \
        ${AGORA_TOKEN:+-H "Authorization: Bearer $AGORA_TOKEN"} \
        -d "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"$method\", \"params\": {$params}}")
    printf '%s\n' "$reply" | sed 's/^data: //' | grep '^{' | tail -n 1
}

# run CODE, where CODE is a JSON string.
run() {
    request tools/call "\"name\": \"$tool\", \"arguments\": {\"code\": $1}, $meta" -H "Mcp-Name: $tool"
}

tools=$(request tools/list "$meta")
tool=$(printf '%s' "$tools" | grep -o '"name": *"execute_[^"]*"' | head -n 1 | cut -d '"' -f 4)
echo "The tool that runs code: ${tool:?the server lists none}"

echo "Set a variable:"
run '"squares = [n * n for n in range(1, 11)]"'
echo "Use it in a second call:"
run '"print(sum(squares))"'
