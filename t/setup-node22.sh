#!/bin/sh
# Installs Node 22 from conda-forge into build/node22, for the conformance tool.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/build/node22
stamp=$prefix/installed

[ -f "$stamp" ] && exit 0

if ! command -v micromamba >/dev/null; then
    echo "cannot install Node 22: micromamba is missing" >&2
    exit 1
fi

rm -rf "$prefix"
mkdir -p build
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge nodejs=22
"$prefix/bin/node" --version
touch "$stamp"
