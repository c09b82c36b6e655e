#!/usr/bin/env bash
# Usage: matrix-build.sh SUITE DIR
# Builds the module for a Debian release's nginx, and leaves it in DIR beside
# an "nginx" that runs that release's nginx on this host.
set -euo pipefail

cd "$(dirname "$0")/.."

# shellcheck source=scripts/common.sh
. scripts/common.sh

root=$(scripts/debian-root.sh "$1")
dir=$2
work=/usr/src/mcp-$(realpath -m "$dir" | cksum | cut -d ' ' -f 1)

# cp -a keeps the times, so that the build in the root stays incremental.
as_root mkdir -p "$root$work"
as_root rm -rf "$root$work/src"
as_root cp -a Makefile config config.make scripts src "$root$work"
as_root chroot "$root" env -i PATH=/usr/bin:/usr/sbin \
    make -s -C "$work" -j "$(nproc)" CFLAGS='-O2 -g -Werror' MCP_AUTH=yes

mkdir -p "$dir"
install -m 644 "$root$work"/build/ngx_http_mcp{,_auth}_module.so "$dir"
scripts/root-wrapper.sh "$root" /usr/sbin/nginx > "$dir/nginx"
chmod +x "$dir/nginx"
"$dir/nginx" -v
