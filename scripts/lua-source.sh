#!/bin/sh
# Prints a Redis script with the constants of two headers filled in.
set -eu

src=$(dirname "$0")/../src

awk '
    FILENAME ~ /\.h$/ {
        if ($1 == "#define" && $2 ~ /^NGX_MCP_[A-Z_]+$/) {
            value[$2] = match($0, /\(.*\)$/) ? substr($0, RSTART) : $3
        } else if ($1 ~ /^NGX_MCP_/ && $2 == "=") {
            value[$1] = $3
            sub(/,$/, "", value[$1])
        }
        next
    }
    {
        while (match($0, /NGX_MCP_[A-Z_]+/)) {
            name = substr($0, RSTART, RLENGTH)
            if (value[name] !~ /^["(0-9]/) {
                print FILENAME ": no header gives " name " a value" > "/dev/stderr"
                exit 1
            }
            sub(name, value[name])
        }
        print
    }
' "$src/format/record.h" "$src/core/timing.h" "$1"
