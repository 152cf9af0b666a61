#!/usr/bin/env python3
"""Installs a CUDA build of PyTorch that runs without a GPU, on the stand-in driver.

Its allocator, autograd and Python are real. Each of NVIDIA's libraries is replaced by one with the
same symbols, in which whatever tests/standins/ does not define does nothing.

Usage: install.py VERSION FOLDER
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

STANDINS = Path(__file__).resolve().parent.parent / "standins"
PURE_DEPENDENCIES = "filelock fsspec jinja2 networkx setuptools sympy typing_extensions".split()
# By CUDA's major version. The layout of a device's properties differs between them.
HEADERS = {
    "12": ["nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12"],
    "13": ["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-crt==13.0.*"],
}
DRIVER = "libcuda.so.1"
SOURCES = {
    "libcuda": ["cuda.c", "callbacks.c", "objects.c"],
    "libcudart": ["runtime.c"],
    "libcupti": ["cupti.c"],
    "libnvidia-ml": ["nvml.c"],
}
NVIDIAS_LIBRARY = re.compile(r"lib(cu|nv|nccl)")
NVIDIAS_SYMBOL = re.compile(r"_*(cu[A-Z]|cu(da|dnn|blas|fft|pti|rand|sparse|solver)|nv|p?nccl)")
# PyTorch looks these up by name, and insists on finding them.
LOOKED_UP = {
    DRIVER: """cuDeviceGetAttribute cuGetErrorString cuMemExportToShareableHandle
        cuMemGetAllocationGranularity cuMemImportFromShareableHandle cuMemsetD32Async
        cuMulticastAddDevice cuMulticastBindMem cuMulticastCreate cuStreamWriteValue32""",
    "libnvidia-ml.so.1": """nvmlDeviceGetComputeRunningProcesses nvmlDeviceGetHandleByPciBusId_v2
        nvmlDeviceGetNvLinkRemoteDeviceType nvmlDeviceGetNvLinkRemotePciInfo_v2
        nvmlSystemGetCudaDriverVersion_v2""",
}


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def pip_install(folder, *packages):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    output_of(*pip, "--target", folder, *packages)


def imports_of(binaries):
    """For each of NVIDIA's libraries that they need, the symbols by their version or ""."""
    libraries = {
        name: defaultdict(set, {"": set(them.split())}) for name, them in LOOKED_UP.items()
    }
    for binary in binaries:
        headers = output_of("objdump", "--private-headers", binary)
        for name in filter(NVIDIAS_LIBRARY.match, re.findall(r"NEEDED +(\S+)", headers)):
            libraries.setdefault(name, defaultdict(set))
        providers = {
            version: name
            for name, lines in re.findall(r"required from (\S+):\n((?:    .*\n)+)", headers)
            for version in re.findall(r"(\S+)$", lines, re.MULTILINE)
        }
        for line in output_of("nm", "--dynamic", "--undefined-only", binary).splitlines():
            symbol, _, version = line.split()[-1].partition("@")
            if providers.get(version) in libraries:
                libraries[providers[version]][version].add(symbol)
            elif not version and NVIDIAS_SYMBOL.match(symbol):
                # Any library may give it, and every one loads the driver.
                libraries[DRIVER][""].add(symbol)
    return libraries


def build(library, symbols, includes):
    every = sorted(set().union(*symbols.values()))
    nodes = [
        f"{version} {{ {'; '.join(names)}; }};" for version, names in symbols.items() if version
    ]
    sources = [STANDINS / name for name in SOURCES.get(library.name.partition(".")[0], [])]
    driver = [] if library.name == DRIVER else ["-Wl,--no-as-needed", library.with_name(DRIVER)]
    with tempfile.TemporaryDirectory() as scratch:
        stubs, versions = Path(scratch, "stubs.c"), Path(scratch, "versions")
        stubs.write_text(
            "".join(f"__attribute__((weak)) long {it}() {{ return 0; }}\n" for it in every)
        )
        versions.write_text("\n".join(nodes) or "{ *; };")
        linking = [f"-Wl,-soname,{library.name}", f"-Wl,--version-script={versions}", *driver]
        output_of("cc", "-shared", "-fPIC", "-o", library, stubs, *sources, *includes, *linking)


def main(version, folder):
    site, headers, out = (Path(folder, name) for name in ("site-packages", "headers", "lib"))
    if not (site / "torch").exists():
        pip_install(site, *PURE_DEPENDENCIES)
        pip_install(site, "--no-deps", f"torch=={version}")
    libraries = imports_of(sorted(site.glob("torch/lib/*.so*")))
    runtime = next(name for name in libraries if name.startswith("libcudart"))
    if not headers.exists():
        pip_install(headers, "--no-deps", *HEADERS[runtime.rpartition(".")[2]])
    includes = [f"-I{path}" for path in headers.glob("nvidia/*/include")]
    out.mkdir(exist_ok=True)
    # The driver comes first.
    for name, symbols in libraries.items():
        build(out / name, symbols, includes)


if __name__ == "__main__":
    main(*sys.argv[1:])
