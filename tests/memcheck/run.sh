#!/bin/sh
# Runs the injected library under valgrind's memcheck, inside programs on the stand-ins.
# Usage: run.sh PYTHON..., each of which must be the interpreter itself, and have a GIL.
set -eu
cd "$(dirname "$0")/../.."
program=${GPUMEM_PROGRAM:-$PWD/target/debug/gpumem-tui}
[ -n "${GPUMEM_PROGRAM:-}" ] || cargo build --locked
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

tests/standins/build.sh "$folder"
mkdir "$folder/accounts"
cc -g -O2 -o "$folder/native" tests/programs/native_case.c "$folder/libcuda.so.1"
cc -shared -fPIC -o "$folder/slow_clock.so" tests/memcheck/slow_clock.c
export LD_LIBRARY_PATH="$folder" GPUMEM_CUPTI="$folder/libcupti.so.13" CUDA_VISIBLE_DEVICES=0
export STANDIN_ACCOUNTS="$folder/accounts" PYTHONPATH="$folder/site-packages" PYTHONMALLOC=malloc

fail() {
    cat "$folder/report" >&2
    echo "memcheck: $1" >&2
    exit 1
}

memcheck() {
    echo "memcheck: $*"
    "$program" run --json -- env LD_PRELOAD="$folder/slow_clock.so" \
        valgrind --quiet --error-exitcode=99 --suppressions=tests/memcheck/python.supp "$@" \
        2>"$folder/report" || fail "the run ended with status $?"
}

# A run without errors proves nothing unless the library did its work in it.
expect() {
    for text; do
        grep -qF "$text" "$folder/report" || fail "the report lacks $text"
    done
}

memcheck "$folder/native"
expect '"cause":"device-full"' 'native_case.c:9 scratch'

for python; do
    # Python 3.11 multiplies an uninitialised digit by zero, which taints the integer 0 everywhere.
    undefined=$("$python" -c 'import sys; print("no" if sys.version_info[:2] == (3, 11) else "yes")')
    memcheck --undef-value-errors="$undefined" "$python" -B tests/memcheck/oom_case.py
    expect step_μ "table['rows'][70]" 'recent[0]' '"captured"' 'an object of class Knot'
done
