#!/bin/sh
# Usage: modules-dir.sh NGINX
# Prints the directory in which that nginx keeps its dynamic modules.
set -eu

if ! built=$("$1" -V 2>&1); then
    echo "error: cannot run \"$1\"; set NGINX=PROGRAM or MODULES_DIR=DIR." >&2
    exit 1
fi

option() {
    printf '%s\n' "$built" | sed -n "s/.* --$1=\([^ ]*\).*/\1/p"
}

prefix=$(option prefix)
modules=$(option modules-path)

case $modules in
    /*) echo "$modules" ;;
    *) echo "${prefix:-/usr/local/nginx}/${modules:-modules}" ;;
esac
