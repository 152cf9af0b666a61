#!/bin/sh
# Builds the stand-ins into a folder. Usage: build.sh FOLDER
set -eu
mkdir -p "$1/stub"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"
here=$PWD tracer=$PWD/../../src/tracer rustc=${RUSTC:-rustc}
library() { cc -shared -fPIC "$@" -ldl; }

# Compiles the simulated library with driver/ as one more module, and exchanges the symbols that
# this replaces. For a crate on standard input, rustc finds modules in the current folder.
build_driver() (
    work=$(mktemp -d "$1.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    compile() { $rustc --edition=2024 -Copt-level=1 -Ccodegen-units=1 --out-dir "$work" "$@"; }
    compile --crate-name=gpumem_protocol --crate-type=rlib "$tracer/protocol/lib.rs"
    cd "$tracer/simulated"
    { cat lib.rs; echo "#[path = \"$here/driver/mod.rs\"] mod standin;"; } |
        compile --crate-name=driver --crate-type=staticlib -Clto -Cpanic=abort \
            --extern=gpumem_protocol -L "$work" -
    cd "$work"
    echo getenv standin_getenv >renamed
    sed -n 's/.*fn instead_of_\(\w*\).*/\1 simulated_\1\ninstead_of_\1 \1/p' \
        "$here"/driver/*.rs >>renamed
    objcopy --redefine-syms=renamed libdriver.a
    library -o driver -s -Wl,-u,cuInit,-Bsymbolic,-z,nodelete,-soname,libcuda.so.1 \
        libdriver.a -lpthread -lm
    mv driver "$1"
)

# That takes seconds, so the result is kept under the checksum of what it is made from.
sources() { find build.sh driver "$tracer/protocol" "$tracer/simulated" -type f -exec cat {} +; }
sum=$({ echo "$rustc"; $rustc -V; sources; } | cksum)
cache=$here/../../target/standins
mkdir -p "$cache"
[ -f "$cache/${sum% *}" ] || build_driver "$cache/${sum% *}"
cp "$cache/${sum% *}" "$out/libcuda.so.1"
ln -sf libcuda.so.1 "$out/libcupti.so.13"
library -o "$out/libnvidia-ml.so.1" -Wl,-Bsymbolic nvml.c "$out/libcuda.so.1"
# A toolkit's stub answers with CUDA_ERROR_STUB_LIBRARY, under both of the driver's names.
echo 'int cuDriverGetVersion(int *version) { return 34; }' | library -o "$out/stub/libcuda.so" -xc -
cp "$out/stub/libcuda.so" "$out/stub/libcuda.so.1"
# JAX's plugin lies beside its Python module. The one for CUDA 12 has no symbols, and the one
# for 14 has the strings of libc++.
cp -R site-packages "$out"
plugins=$out/site-packages/jax_plugins
cp -R "$plugins/xla_cuda13/." "$plugins/xla_cuda12"
cp -R "$plugins/xla_cuda13/." "$plugins/xla_cuda14"
library -o "$plugins/xla_cuda13/xla_cuda_plugin.so" xla.c "$out/libcuda.so.1"
library -o "$plugins/xla_cuda12/xla_cuda_plugin.so" -s xla.c "$out/libcuda.so.1"
library -o "$plugins/xla_cuda14/xla_cuda_plugin.so" -DWITH_LIBCXX xla.c "$out/libcuda.so.1"
