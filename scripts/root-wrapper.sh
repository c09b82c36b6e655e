#!/usr/bin/env bash
# Usage: root-wrapper.sh ROOT PROGRAM > FILE
# Prints a script that runs a program of a Debian root on this host, with the
# root's loader and libraries.
set -euo pipefail

libraries=$1/usr/lib/$(gcc -print-multiarch)
loaders=("$libraries"/ld-linux*.so.*)

echo '#!/usr/bin/env bash'
printf 'export OPENSSL_MODULES=%q\n' "$libraries/ossl-modules"
printf 'exec %q --library-path %q %q "$@"\n' \
    "${loaders[0]}" "$libraries" "$1$2"
