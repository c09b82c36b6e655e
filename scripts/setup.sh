#!/usr/bin/env bash
# Usage: setup.sh build | deb | demo | test | interop | containers | bench | lint
# Installs what that job needs and this Debian machine lacks.
set -euo pipefail

cd "$(dirname "$0")/.."

# shellcheck source=scripts/common.sh
. scripts/common.sh

PATH=$PATH:/usr/sbin:$PWD/build/tools/bin

node_packages() {
    need_program node nodejs
    need_program npm npm
    npm ls > /dev/null 2>&1 || npm ci --no-audit --no-fund --loglevel=error
}

# Unpacked rather than installed, which would start a Prometheus server.
prometheus_programs() {
    local file packages=(prometheus)

    [ ! -x build/tools/bin/prometheus ] || return 0

    as_root apt-get -qq update || echo "warning: apt-get update failed" >&2
    if apt-cache show promtool 2> /dev/null | grep '^Filename:' > /dev/null; then
        packages+=(promtool)
    fi

    mkdir -p build/tools
    (
        cd build/tools
        apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${packages[@]}"
        for file in *.deb; do
            dpkg-deb --fsys-tarfile "$file" |
                tar -x --strip-components=2 --wildcards './usr/bin/prom*'
            rm "$file"
        done
    )
}

setup_build() {
    need_packages gcc libc6-dev make nginx nginx-dev libjansson-dev \
        libhiredis-dev libcjose-dev libssl-dev
}

setup_deb() {
    setup_build
    need_packages build-essential debhelper dpkg-dev fakeroot
}

setup_demo() {
    setup_build
    node_packages
}

setup_test() {
    setup_demo
    need_packages ca-certificates curl jq openssl procps python3-venv php-fpm \
        redis-server uwsgi-core clang libclang-rt-dev \
        libnginx-mod-http-lua libnginx-mod-http-upstream-fair
    need_program chromium chromium
    prometheus_programs
    t/setup-python.sh
    t/setup-released.sh
    t/setup-redis6.sh

    # Debian has no micromamba. Outside CI, the rest of the suite still runs.
    if [ -n "${CI-}" ] || command -v micromamba > /dev/null; then
        t/setup-stores.sh
        t/setup-node22.sh
    else
        echo "warning: without micromamba, Redis 8, Valkey and conformance are not tested" >&2
    fi
}

# Debian 12's Go and Rust are too old for the SDKs, so those come from conda-forge.
setup_interop() {
    local missing=()

    setup_demo
    need_packages ca-certificates curl jq python3-venv redis-server
    need_program javac default-jdk-headless
    need_program mvn maven
    prometheus_programs

    command -v go > /dev/null || missing+=(go)
    command -v cargo > /dev/null || missing+=(rust)
    [ ${#missing[@]} -gt 0 ] && [ ! -d build/toolchains ] || return 0

    command -v micromamba > /dev/null ||
        die "install ${missing[*]}, or micromamba to have that done"
    micromamba create --yes --quiet --prefix "$PWD/build/toolchains" \
        --override-channels --channel conda-forge "${missing[@]}"
}

setup_containers() {
    setup_demo
    need_packages buildah ca-certificates gpg gpg-agent gpgv hostname iproute2 musl-tools openssl \
        python3-venv redis-server
    t/setup-python.sh

    [ ! -x build/kubernetes/bin/kubectl ] || return 0
    command -v micromamba > /dev/null || die "install micromamba, for Kubernetes and Compose"
    micromamba create --yes --quiet --prefix "$PWD/build/kubernetes" \
        --override-channels --channel conda-forge \
        kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4 docker-compose=5
}

setup_bench() {
    setup_demo
    need_packages redis-server util-linux valgrind wrk
}

setup_lint() {
    setup_demo
    need_packages clang clang-format clang-tidy git libclang-rt-dev lua-check \
        python3-venv shellcheck
    t/setup-python.sh
}

if ! command -v apt-get > /dev/null; then
    echo "warning: no apt-get here; docs/install.md lists what to install" >&2
    need_packages() { :; }
fi

case ${1-} in
    build) setup_build ;;
    deb) setup_deb ;;
    demo) setup_demo ;;
    test) setup_test ;;
    interop) setup_interop ;;
    containers) setup_containers ;;
    bench) setup_bench ;;
    lint) setup_lint ;;
    *) die "usage: $0 build | deb | demo | test | interop | containers | bench | lint" ;;
esac
