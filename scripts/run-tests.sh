#!/usr/bin/env bash
# Usage: run-tests.sh RESULTS TEST...
# Runs each test file once, in the order given and $TEST_JOBS at a time, and
# leaves its TAP report in the directory RESULTS.
# A TEST is a file, a folder of t/, or a file's own name.
# $SKIP has the own names of files to leave out, and $ALONE of those that run
# first, with no other beside them.
set -euo pipefail

# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

results=$1
shift

files=()

for wanted; do
    name=${wanted##*/}
    found=()

    for file in "$wanted" "${wanted%/}"/*.test.js t/"$wanted"/*.test.js \
        t/*/"${name%.test.js}".test.js; do
        [[ ! -f $file || $file != *.js ]] || [[ " ${found[*]} " = *" $file "* ]] || found+=("$file")
    done

    [ ${#found[@]} -gt 0 ] || die "\"$wanted\" names no test file"

    for file in "${found[@]}"; do
        name=${file##*/}
        [[ " ${SKIP-} " != *" ${name%.test.js} "* ]] || continue
        [[ " ${files[*]} " = *" $file "* ]] || files+=("$file")
    done
done

rm -rf "$results"
mkdir -p "$results"

run_file() {
    local log=$results/${1##*/}

    node --test-reporter=spec --test-reporter-destination=stdout \
        --test-reporter=tap --test-reporter-destination="$log.tap" \
        "$1" > "$log.out" 2>&1 || echo "$1" >> "$results/failed"
    flock "$results" cat <(echo "== $1 ($SECONDS s)") "$log.out"
}

total() {
    awk -v word="$1" '$1 == "#" && $2 == word { n += $3 } END { print n + 0 }' "$results"/*.tap
}

# The tests stay on loopback, and node would parse this file at each of its many starts.
unset NODE_EXTRA_CA_CERTS

export results
export -f run_file

together=()

for file in "${files[@]}"; do
    name=${file##*/}

    if [[ " ${ALONE-} " = *" ${name%.test.js} "* ]]; then
        run_file "$file"
    else
        together+=("$file")
    fi
done

# shellcheck disable=SC2016 # the inner shell expands it
[ ${#together[@]} = 0 ] || printf '%s\0' "${together[@]}" |
    xargs -0 -n 1 -P "${TEST_JOBS:-$((2 * $(nproc)))}" bash -c 'run_file "$1"' run-tests

# Again, so that the end of a long log has them.
if [ -e "$results/failed" ]; then
    while read -r file; do
        echo "== failed in $file"
        sed -n '/failing tests:/,$p' "$results/${file##*/}.out" | awk '!/^ +at / && ++n <= 40'
    done < "$results/failed"
fi

echo "$(total pass) passed, $(total fail) failed, $(total skipped) skipped"

[ ! -e "$results/failed" ] || die "failing files: $(xargs < "$results/failed")"
