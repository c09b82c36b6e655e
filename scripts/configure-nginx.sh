#!/usr/bin/env bash
# Usage: configure-nginx.sh NGINX_SRC DIR [CONFIGURE_ARGUMENT...]
# Runs nginx's configure in DIR, so that the source tree is left untouched.
set -euo pipefail

module=$(cd "$(dirname "$0")/.." && pwd)
src=$1
dir=$2
shift 2

if [ ! -f "$src/src/core/nginx.h" ]; then
    echo "error: there is no nginx source in \"$src\"." >&2
    echo "On Debian run \"make deps\"; elsewhere, make NGINX_SRC=DIR." >&2
    exit 1
fi

src=$(cd "$src" && pwd)

# Debian's nginx-dev records the arguments that its nginx was built with.
NGX_CONF_FLAGS=(--with-compat --with-http_ssl_module)
if [ -f "$src/conf_flags" ]; then
    # shellcheck source=/dev/null
    . "$src/conf_flags"
fi

# A release has configure at the top; a git checkout has it in auto/.
configure=$src/configure
[ -f "$configure" ] || configure=$src/auto/configure

mkdir -p "$dir"
cd "$dir"
ln -sfn "$src/auto" auto
ln -sfn "$src/src" src

# configure splits paths at spaces, which the checkout's path may have.
ln -sfn "$module" module
trap 'rm -f module' EXIT

if ! sh "$configure" "${NGX_CONF_FLAGS[@]}" "$@" --add-dynamic-module=module \
    > configure.log 2>&1; then
    tail -n 8 configure.log >&2
    exit 1
fi
