#!/bin/sh
# Usage: fetch-nginx.sh SITE VERSION OUT NAME:FINGERPRINT...
# Unpacks nginx's source in OUT, if one of these keys has signed it.
set -eu

site=$1
source=$site/download/nginx-$2.tar.gz
out=$3
shift 3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

curl -fsSL -o "$work/source" "$source"
curl -fsSL -o "$work/signature" "$source.asc"

for signer; do
    curl -fsSL "$site/keys/${signer%:*}.key" | gpg --homedir "$work" --dearmor > "$work/key.gpg"

    # The key comes from the same site, so only its fingerprint is trusted.
    if gpgv --homedir "$work" --keyring "$work/key.gpg" --status-fd 1 "$work/signature" "$work/source" |
        grep -q "^\[GNUPG:\] VALIDSIG .* ${signer#*:}\$"; then
        mkdir "$out"
        tar -xzf "$work/source" -C "$out" --strip-components 1
        exit
    fi
done

echo "error: no known key has signed $source" >&2
exit 1
