#!/bin/sh
# Builds each release into build/released/COMMIT/, for the tests of upgrades and of old edges.
set -eu
cd "$(dirname "$0")/.."

for commit in 31fd7ee ea0e841; do
    dir=build/released/$commit

    [ ! -f "$dir/build/ngx_http_mcp_module.so" ] || continue

    if ! git cat-file -e "$commit^{commit}" 2> /dev/null; then
        echo "warning: git does not have $commit, so no edge of it is tested" >&2
        continue
    fi

    rm -rf "$dir"
    mkdir -p "$dir"
    git archive "$commit" | tar -x -C "$dir"
    MAKEFLAGS='' make -s -C "$dir" -j "$(nproc)" CFLAGS=-O0 > /dev/null
done
