#!/bin/sh
# Usage: nginx-dir.sh NGINX modules | conf
# Prints the directory in which that nginx keeps its dynamic modules, or nginx.conf.
set -eu

if ! built=$("$1" -V 2>&1); then
    echo "cannot run \"$1\" to find its $2 directory; set NGINX, or MODULES_DIR and CONF_DIR." >&2
    exit 1
fi

option() {
    printf '%s\n' "$built" | sed -n "s/.* --$1=\([^ ]*\).*/\1/p"
}

prefix=$(option prefix)
path=$(option "$2-path")

case $2 in
    conf) dir=$(dirname "${path:-conf/nginx.conf}") ;;
    *) dir=${path:-modules} ;;
esac

case $dir in
    /*) echo "$dir" ;;
    *) echo "${prefix:-/usr/local/nginx}/$dir" ;;
esac
