#!/usr/bin/env bash
# Usage: check-all-ran.sh RESULTS
# Fails unless every test has passed in at least one of the runs under RESULTS.
set -euo pipefail
shopt -s nullglob

status=0

for file in t/*/*.test.js; do
    reports=("$1"/*/"${file##*/}".tap)

    awk -v file="$file" '
        /^(not )?ok [0-9]+ - / {
            # no stage can run these: the checkout has no history, or Debian has no such nginx
            absent = / # SKIP (.* git does not have|needs nginx 1\.31\.0$)/
            if (absent) print file ": " $0
            passed = /^ok/ && (absent || !/ # (SKIP|TODO)/)
            sub(/^(not )?ok [0-9]+ - /, "")
            sub(/ # (SKIP|TODO).*/, "")
            tests[$0] += passed
            seen = 1
        }
        END {
            if (!seen) tests["any test"] = 0
            for (name in tests) if (!tests[name]) { print file ": no run passed " name; unrun = 1 }
            exit unrun
        }' "${reports[@]}" < /dev/null >&2 || status=1
done

[ "$status" != 0 ] || echo "Each test has passed in at least one run."
exit "$status"
