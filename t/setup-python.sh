#!/bin/sh
# Creates build/python, which holds the official Python SDK, from t/requirements.txt.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/build/python
stamp=$prefix/requirements.txt

cmp -s t/requirements.txt "$stamp" && exit 0

with_pip() {
    python3 -m venv "$prefix" &&
        "$prefix/bin/pip" install --quiet --retries 1 --disable-pip-version-check -r t/requirements.txt
}

# conda-forge's fastmcp imports lupa without depending on it.
with_micromamba() {
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        --file t/requirements.txt python=3.11 lupa
}

mkdir -p build
rm -rf "$prefix"

if ! with_pip; then
    if ! command -v micromamba >/dev/null; then
        echo "cannot install the Python SDK: pip failed (is python3-venv installed?) and micromamba is missing" >&2
        exit 1
    fi

    echo "pip failed; installing the Python SDK with micromamba" >&2
    rm -rf "$prefix"
    with_micromamba
fi

"$prefix/bin/python" -c 'import fastmcp, mcp, uvicorn'
cp t/requirements.txt "$stamp"
