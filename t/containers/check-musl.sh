#!/usr/bin/env bash
# Usage: check-musl.sh NGINX_SRC GENERATED_HEADERS OUT
# Compiles the source against musl's headers. It links and runs nothing.
set -euo pipefail

module=$(cd "$(dirname "$0")/../.." && pwd)
generated=$(realpath "$2")
multiarch=/usr/include/$(gcc -print-multiarch)

rm -rf "$3"
mkdir -p "$3/include/openssl"
cd "$3"
ln -s "$1/auto" "$1/src" .

# The other libraries' headers, and none of glibc's.
ln -s /usr/include/{linux,asm-generic,cjose,hiredis,jansson.h,jansson_config.h,pcre2.h} "$multiarch/asm" \
    "$generated"/ngx_mcp_*.h include
ln -s /usr/include/openssl/* "$multiarch"/openssl/* include/openssl

# nginx includes it, the module does not use it, and Debian's musl lacks it.
touch include/crypt.h

sh "$1/configure" --with-cc=musl-gcc --with-cc-opt=-Iinclude --with-compat \
    --without-http_rewrite_module --without-http_gzip_module > configure.log

musl-gcc -fsyntax-only -Wall -Wextra -Werror -Wno-unused-parameter \
    -DNGX_PCRE -DNGX_PCRE2 -DNGX_SSL -DNGX_OPENSSL -DNGX_HTTP_SSL \
    -I"$module/src" -Iinclude -Iobjs -Isrc/{core,event,event/modules,os/unix,http,http/modules} \
    "$module"/src/*.c "$module"/src/*/*.c

echo "The source compiles against musl's headers."
