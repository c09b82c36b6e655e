#!/usr/bin/env bash
# Usage: check-layers.sh SOURCES OBJECTS
# Fails if a folder includes a header of a higher one, or uses one of its symbols; if more than two
# files call each other; or if a file above the store goes round it.
set -euo pipefail

# Lowest first. The files at the top of SOURCES end the router, and the second module follows.
layers="core protocol format redis shm upstream store http session proxy stream admin conf . auth"

sources=$1
objects=$2

# Prints lines of "FILE includes HEADER", "FILE names INTERNAL", "FILE uses SYMBOL" and "FILE defines SYMBOL".
facts() {
    local file

    while read -r file; do
        sed -n "s|^# *include \"\(.*/.*\)\".*|$file includes \1|p" "$sources/$file"

        grep -oE 'conf->redis\b|(->|\.)zone\b|ngx_mcp_zone_(un)?lock' "$sources/$file" |
            sed "s|^|$file names |" || true

        [[ $file = *.c ]] || continue

        nm --extern-only --format=posix "$objects/${file%.c}.o" |
            awk -v file="$file" '{ print file, $2 == "U" ? "uses" : "defines", $1 }'
    done < <(find "$sources" -name '*.[ch]' -printf '%P\n')
}

facts | awk -v layers="$layers" '
    function rank(path) {
        return ranks[sub("/.*", "", path) ? path : "."]
    }

    function check(file, verb, what, owner) {
        if (!rank(file) || !rank(owner)) {
            print file " " verb " " what ", but " (rank(file) ? owner : file) " is in no layer"
            failed = 1
        } else if (rank(owner) > rank(file)) {
            print file " " verb " " what ", which is in a higher layer"
            failed = 1
        }
    }

    BEGIN { for (i = split(layers, names); i; i--) ranks[names[i]] = i }

    $2 == "includes" { check($1, $2, $3, $3) }
    
    # The directive that sets Redis is in conf/.
    $2 == "names" && rank($1) > ranks["store"] && !($1 ~ /^conf\// && $3 ~ /redis/) {
        print $1 " has " $3 ", which only the store and the layers below it may"
        failed = 1
    }

    $2 == "uses" { user[NR] = $1; symbol[NR] = $3 }

    # Every layer finds its settings and its context through the module object.
    $2 == "defines" && $3 !~ /^ngx_http_mcp_(auth_)?module$/ { home[$3] = $1 }

    END {
        for (i in user) {
            if (!(symbol[i] in home)) continue
            check(user[i], "uses", symbol[i] " of " home[symbol[i]], home[symbol[i]])
            reaches[user[i], home[symbol[i]]] = files[user[i]] = 1
        }

        for (via in files) for (from in files) if ((from, via) in reaches) {
            for (to in files) if ((via, to) in reaches) reaches[from, to] = 1
        }

        for (from in files) {
            cycle = ""
            for (to in files) if ((from, to) in reaches && (to, from) in reaches) cycle = cycle " " to
            if (split(cycle, members) > 2 && from == members[1]) {
                print "these files call each other:" cycle
                failed = 1
            }
        }

        exit failed
    }
' >&2
