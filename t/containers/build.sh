#!/usr/bin/env bash
# Usage: build.sh OUT
# Builds the Dockerfile with buildah, with no registry, and leaves the image's
# files in OUT/root and its settings in OUT/image.json. It needs root.
set -euo pipefail

cd "$(dirname "$0")/../.."

out=$(realpath -m "$1")
root=$(scripts/debian-root.sh sid curl gettext-base)

export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

run() {
    buildah --root "$out/storage" --runroot "$out/run" --storage-driver vfs "$@"
}

rm -rf --one-file-system "$out"
mkdir -p "$out"

# Without what the module's build needs, so that the Dockerfile has to install it.
container=$(run from scratch)
files=$(run mount "$container")
tar -C "$root" -c --exclude=./usr/src --exclude=./usr/share/{doc,locale,man} --exclude=./var/cache/apt/archives/'*.deb' . |
    tar -C "$files" -x
run run "$container" sh -c 'export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive && cp -a /usr/share/nginx/src /tmp &&
    apt-get -qq -y purge "libcjose*" "libhiredis*" "libjansson*" nginx-dev && rm /tmp/src/conf_flags && mv /tmp/src /usr/share/nginx' > /dev/null
run commit --quiet --rm --disable-compression "$container" debian-root > /dev/null

run build --quiet --pull-never --tag base t/containers/base > /dev/null
run build --pull-never --build-arg BASE=localhost/base --tag edge . > "$out/build.log" 2>&1 ||
    { tail -n 30 "$out/build.log"; exit 1; }

run inspect --type image edge > "$out/image.json"
mv "$(run mount "$(run from edge)")" "$out/root"
rm -rf --one-file-system "$out/storage" "$out/run"
