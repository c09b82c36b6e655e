#!/usr/bin/env bash
# Usage: run-tests.sh FILE...
# Runs test files two at a time. With SECOND_TRY set, a file that fails is run
# once more, alone, and is named at the end. A sanitizer report, an alert or a
# dead worker gets no second try.
set -euo pipefail

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

run_file() {
    local log=$logs/${1##*/}

    rm -f "$log.failed"
    node --test --test-reporter=spec "$1" > "$log.out" 2>&1 || touch "$log.failed"
    flock "$logs" cat <(echo "== $1") "$log.out"
}

total() {
    awk -v word="$1" '$2 == word && NF == 3 { n += $3 } END { print n + 0 }' "$logs"/*.out
}

export logs
export -f run_file

# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\0' "$@" | xargs -0 -n 1 -P 2 bash -c 'run_file "$1"' run-tests

fault='nginx logged a fault|Sanitizer|runtime error:'
failed=()
unsteady=()

for file; do
    log=$logs/${file##*/}
    [ -e "$log.failed" ] || continue

    if [ -n "${SECOND_TRY-}" ] && ! grep -qE "$fault" "$log.out"; then
        run_file "$file"
    fi

    if [ -e "$log.failed" ]; then failed+=("$file"); else unsteady+=("$file"); fi
done

[ ${#unsteady[@]} = 0 ] || echo "warning: passed only at the second try: ${unsteady[*]}"
[ ${#failed[@]} = 0 ] || echo "failing files: ${failed[*]}"
echo "$(total pass) passed, $(total fail) failed, $(total skipped) skipped"

[ ${#failed[@]} = 0 ]
