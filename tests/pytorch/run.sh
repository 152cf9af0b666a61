#!/bin/sh
# Traces a real PyTorch on the stand-in driver. It downloads the wheel once, about 1 GB.
# Usage: run.sh VERSION [PYTHON]
set -eu
cd "$(dirname "$0")/../.."
python=${2:-python3}
folder=${PYTORCH_FOLDER:-$PWD/target/pytorch/$1-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')}

"$python" tests/pytorch/install.py "$1" "$folder"
cargo build --locked
PYTORCH_FOLDER=$folder "$python" -B -m unittest discover -s tests/pytorch
