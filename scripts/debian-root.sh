#!/usr/bin/env bash
# Usage: debian-root.sh SUITE [PACKAGE...]
# Prints the path of a Debian root that has nginx, the module's build
# dependencies and these packages. The root is made on first use, and kept
# under $MATRIX_CACHE.
set -euo pipefail

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

suite=$1
shift

PATH=$PATH:/usr/sbin
cache=${MATRIX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ngx-http-mcp}
root=$cache/$suite

# A root that is already in the cache may lack the first.
packages=(libcjose-dev "$@")

# debootstrap installs these itself, so a root needs no apt unless more is asked
# for. It cannot find the provider of nginx-dev's "debhelper-compat".
base=nginx,nginx-dev,debhelper,gcc,make,libjansson-dev,libhiredis-dev,libcjose-dev,libssl-dev

bootstrap() {
    local mirror

    need_packages debootstrap debian-archive-keyring
    mirror=$(debian_mirror)

    echo "Making a Debian $suite root in $root"
    as_root rm -rf --one-file-system "$root"
    as_root debootstrap --variant=minbase --include="$base" "$suite" "$root" \
        "$mirror" > "$root.log" 2>&1 || die "debootstrap failed; see $root.log"

    # A package that is added later must not start a service.
    printf '#!/bin/sh\nexit 101\n' |
        as_root tee "$root/usr/sbin/policy-rc.d" > /dev/null
    as_root chmod +x "$root/usr/sbin/policy-rc.d"
    as_root touch "$root/.ready"
}

install_packages() {
    # The root uses this host's mirror, and so its rule for a mirror that is a snapshot.
    apt-config dump Acquire::Check-Valid-Until |
        as_root tee "$root/etc/apt/apt.conf.d/mirror" > /dev/null
    as_root chroot "$root" apt-get -qq update
    as_root chroot "$root" env DEBIAN_FRONTEND=noninteractive LC_ALL=C \
        apt-get -qq -y --no-install-recommends install "${packages[@]}" \
        >> "$root.log" 2>&1 || die "apt-get failed; see $root.log"
}

mkdir -p "$cache"
exec 9> "$root.lock"
flock 9

[ -f "$root/.ready" ] || bootstrap >&2
dpkg-query --admindir="$root/var/lib/dpkg" -s nginx "${packages[@]}" \
    > /dev/null 2>&1 || install_packages >&2

echo "$root"
