#!/bin/sh
# Usage: install-params.sh DESTDIR CONF_DIR
# Puts mcp_params there, but never over a copy that is there: it may be edited.
set -eu

source=$(dirname "$0")/../conf/mcp_params
target=$1$2/mcp_params

if cmp -s "$source" "$target"; then
    exit 0
fi

if [ -e "$target" ] || [ -L "$target" ]; then
    echo "Kept your $target; this version's is mcp_params.default."
    target=$target.default
fi

# The module is in place by now, and works without this file.
if [ -z "$2" ] || ! mkdir -p "$1$2" || ! install -m 644 "$source" "$target"; then
    echo "warning: copy conf/mcp_params to the directory of nginx.conf, or set CONF_DIR" >&2
fi
