#!/usr/bin/env bash
# Usage: build-deb.sh DIR
# Builds the Debian package from a copy of the sources, and leaves it in DIR.
set -euo pipefail

cd "$(dirname "$0")/.."
unset MAKEFLAGS MAKELEVEL

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/source" "$1"
cp -a conf config config.make debian docs examples scripts src CHANGELOG.md README.md "$work/source"
(cd "$work/source" && dpkg-buildpackage --build=binary --no-sign)

cp "$work"/*.deb "$1"
ls "$1"/*.deb
