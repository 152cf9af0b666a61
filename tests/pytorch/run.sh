#!/bin/sh
# Tests a real PyTorch with no GPU. It installs it once, with NVIDIA's libraries, which takes about
# 5 GB. PYTORCH_FOLDER can name a virtual environment to use instead, which is left as it is.
# Usage: run.sh VERSION [PYTHON]
set -eu
cd "$(dirname "$0")/../.."
python=${2:-python3}
folder=${PYTORCH_FOLDER:-$PWD/target/pytorch/$1-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')}
packages="torch==$1 numpy torchvision transformers==5.17.0 peft accelerate ipykernel pytest"

if [ -z "${PYTORCH_FOLDER:-}" ] && ! grep -qsxF "$packages" "$folder/installed"; then
    "$python" -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check $packages
    echo "$packages" >"$folder/installed"
fi
cargo build --locked
PYTORCH_FOLDER=$folder "$folder/bin/python" -B -m unittest discover -s tests/pytorch
