"""Measures on a GPU what a dry run has to model: cuDNN's workspaces and the memory outside PyTorch.

Each part writes FOLDER/PART.jsonl, one case a line. An operation is given as the sizes that it
requested from PyTorch's allocator, in order, with a minus sign on those that it freed again.
Usage: workspaces.py FOLDER [PART ...]

With no GPU, `workspaces.py --sample FOLDER` then rewrites tests/fixtures/workspaces from those.
In a dry run, `workspaces.py --compare` repeats that sample, and prints the share that is close.
"""

import csv
import ctypes
import inspect
import itertools
import json
import math
import multiprocessing
import random
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from measuring import ROOT
from torch.nn.attention import SDPBackend, sdpa_kernel

# Plain fp32 is the same dtype as TF32, with cuDNN's tensor cores turned off.
DTYPES = {"tf32": torch.float, "fp32": torch.float, "fp16": torch.half, "bf16": torch.bfloat16}
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
NETWORKS = """resnet50 resnet18 resnext50_32x4d mobilenet_v2 efficientnet_b0 convnext_tiny vgg16
regnet_y_1_6gf inception_v3 alexnet vit_b_16 r3d_18""".split()
WORKERS = 14


def allocations(operation):
    """The operation's result, and the sizes that it requested."""
    torch.cuda.memory._record_memory_history("all", None, "python", clear_history=True)
    result = operation()
    sizes, live = [], {}
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            live[event["addr"]] = len(sizes)
            sizes.append(event["size"])
        elif event["action"] == "free_requested" and event["addr"] in live:
            sizes[live.pop(event["addr"])] *= -1
    return result, sizes


def tensor(shape, dtype, channels_last=False):
    layout = FORMATS[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=DTYPES[dtype], device="cuda", memory_format=layout).zero_()


def layers():
    """Convolutions as (network, channels in, out, input size, kernel, stride, padding, groups)."""
    found = {}

    def add(network, *layer):
        found.setdefault(layer, network)

    for name in NETWORKS:

        def note(conv, inputs, name=name):
            sizes = tuple(inputs[0].shape[2:]), conv.kernel_size, conv.stride, conv.padding
            add(name, conv.in_channels, conv.out_channels, *sizes, conv.groups)

        options = {"init_weights": False} if name == "inception_v3" else {}
        model = torchvision.models.get_model(name, **options).eval().to("meta")
        for module in model.modules():
            if isinstance(module, (torch.nn.Conv2d, torch.nn.Conv3d)):
                module.register_forward_pre_hook(note)
        size = {"r3d_18": (16, 112, 112), "inception_v3": (299, 299)}.get(name, (224, 224))
        model(torch.empty(1, 3, *size, device="meta"))
    for name, rank, width, side in ("unet", 2, 64, 256), ("unet3d", 3, 32, 64), ("sd", 2, 320, 64):
        for level in range(3):
            c, size = width << level, (side >> level,) * rank
            zeros, ones, twos, threes = ((each,) * rank for each in range(4))
            add(name, c, c, size, threes, ones, ones, 1)
            add(name, 2 * c, c, size, threes, ones, ones, 1)
            add(name, c, 2 * c, size, twos, twos, zeros, 1)
    for c, k, length, kernel, stride, padding, groups in [
        (80, 768, 3000, 3, 1, 1, 1),
        (768, 768, 3000, 3, 2, 1, 1),
        (1, 512, 80000, 10, 5, 0, 1),
        (512, 512, 7999, 3, 2, 0, 1),
        (512, 512, 999, 2, 2, 0, 1),
        (768, 768, 249, 128, 1, 64, 16),
        (512, 1024, 500, 1, 1, 0, 1),
        (512, 512, 500, 31, 1, 15, 512),
        (128, 128, 4096, 7, 1, 3, 1),
    ]:
        add("audio", c, k, (length,), (kernel,), (stride,), (padding,), groups)
    return [(network, *layer) for layer, network in found.items()]


def conv_cases():
    fields = "network c k size kernel stride padding groups".split()
    for layer in layers():
        case = dict(zip(fields, layer))
        for n, dtype, last in itertools.product((1, 8, 32, 128), DTYPES, (0, 1)):
            is_small = n * max(case["c"], case["k"]) * math.prod(case["size"]) < 3e8
            if is_small and not (last and len(case["size"]) == 1):
                yield {**case, "n": n, "dtype": dtype, "channels_last": last}


def conv(network, n, c, k, size, kernel, stride, padding, groups, dtype, channels_last):
    torch.backends.cudnn.allow_tf32 = dtype != "fp32"
    x = tensor((n, c, *size), dtype, channels_last)
    w = tensor((k, c // groups, *kernel), dtype, channels_last)
    options = stride, padding, [1] * len(size), False, [0] * len(size), groups
    backend = torch._C._select_conv_backend(x, w, None, *options).name
    if backend != "Cudnn":
        return {"backend": backend}
    y, forward = allocations(lambda: torch.convolution(x, w, None, *options))

    def backward(*mask):
        call = torch.ops.aten.convolution_backward
        return allocations(lambda: call(y, x, w, None, *options, mask))[1]

    data, weight = backward(True, False, False), backward(False, True, False)
    return {"backend": backend, "forward": forward, "data": data, "filter": weight}


def benchmark_cases():
    return (case for case in conv_cases() if case["n"] in (8, 32) and case["dtype"] != "fp32")


def benchmark(**case):
    """The first call tries the algorithms, and the second uses the fastest."""
    torch.backends.cudnn.benchmark = True
    return {"first": conv(**case), "second": conv(**case)}


def norm_cases():
    shapes = [(64, 112, 112), (256, 56, 56), (512, 28, 28), (2048, 7, 7), (24, 56, 56), (30, 9, 9)]
    shapes += [(1024, 14, 14), (64, 8, 28, 28), (512, 500), (1024,)]
    for shape, n, dtype, last in itertools.product(shapes, (2, 32, 128), list(DTYPES)[1:], (0, 1)):
        if len(shape) > 2 or not last:
            yield {"shape": (n, *shape), "dtype": dtype, "channels_last": last}


def norm(shape, dtype, channels_last):
    x = tensor(shape, dtype, channels_last).requires_grad_()
    mean, variance, weight, bias = (tensor(shape[1:2], "fp32") for _ in range(4))
    parameters = weight.requires_grad_(), bias.requires_grad_()
    y, forward = allocations(lambda: F.batch_norm(x, mean, variance, *parameters, training=True))
    backward = allocations(lambda: torch.autograd.grad(y, (x, *parameters), x))[1]
    inference = allocations(lambda: F.batch_norm(x, mean, variance, *parameters))[1]
    sizes = {"forward": forward, "backward": backward, "inference": inference}
    return {"backend": y.grad_fn.name(), **sizes}


def attention_cases():
    pick = random.Random(0).choice
    for _ in range(400):
        heads, kv_heads = pick([(12, 12), (16, 16), (32, 32), (32, 8), (16, 4), (8, 1)])
        length = pick([77, 128, 197, 512, 1000, 1024, 2048, 4096])
        mask = pick(["none", "causal", "causal", "padding", "bias", "learned"])
        yield {
            "batch": pick([1, 2, 4] if length > 1024 else [1, 3, 8, 16]),
            "heads": heads,
            "kv_heads": kv_heads,
            "queries": length if mask == "causal" else pick([length, length, length, 1, 256]),
            "keys": length,
            "dim": pick([32, 64, 64, 80, 128, 128, 256]),
            "mask": mask,
            "dropout": pick([0, 0, 0.1]),
            "dtype": pick(["bf16"] * 6 + ["fp16"] * 3 + ["fp32"]),
        }


def attention(batch, heads, kv_heads, queries, keys, dim, mask, dropout, dtype):
    shapes = (queries, heads), (keys, kv_heads), (keys, kv_heads)
    qkv = [tensor((batch, *each, dim), dtype).requires_grad_().transpose(1, 2) for each in shapes]
    bias = None
    if mask not in ("none", "causal"):
        bias = tensor((batch, 1 if mask == "padding" else heads, queries, keys), dtype)
        bias.requires_grad_(mask == "learned")
    arguments = *qkv, bias, dropout, mask == "causal"
    gqa = {"enable_gqa": heads != kv_heads}
    default = SDPBackend(torch._fused_sdp_choice(*arguments, **gqa)).name
    params = torch.backends.cuda.SDPAParams(*arguments, heads != kv_heads)
    if not torch.backends.cuda.can_use_cudnn_attention(params):
        return {"default": default}
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        y, forward = allocations(lambda: F.scaled_dot_product_attention(*arguments, **gqa))
        gradient = torch.zeros_like(y)
        backward = allocations(lambda: torch.autograd.grad(y, qkv, gradient))[1]
    return {"default": default, "forward": forward, "backward": backward}


def rnn_cases():
    pick = random.Random(0).choice
    for _ in range(700):
        yield {
            "cell": pick(["LSTM", "LSTM", "GRU", "RNN"]),
            "length": pick([1, 35, 128, 300]),
            "batch": pick([1, 20, 64, 128]),
            "inputs": pick([80, 256, 650, 1024]),
            "hidden": pick([128, 256, 650, 1024]),
            "layers": pick([1, 2, 3, 4]),
            "directions": pick([1, 2]),
            "dropout": pick([0, 0, 0.2]),
            "dtype": pick(["tf32", "fp16"]),
        }


def rnn(cell, length, batch, inputs, hidden, layers, directions, dropout, dtype):
    options = {"dropout": dropout * (layers > 1), "bidirectional": directions == 2}
    model = getattr(torch.nn, cell)(
        inputs, hidden, layers, device="cuda", dtype=DTYPES[dtype], **options
    )
    x = tensor((length, batch, inputs), dtype).requires_grad_()
    y, forward = allocations(lambda: model(x))
    gradient = torch.zeros_like(y[0])
    backward = allocations(lambda: torch.autograd.grad(y[0], [x, *model.parameters()], gradient))[1]
    with torch.no_grad():
        inference = allocations(lambda: model.eval()(x))[1]
    return {"forward": forward, "backward": backward, "inference": inference}


def outside():
    """The memory outside the allocator after each first use. It needs the GPU to itself."""
    steps = {}

    def step(name, operation):
        before = torch.cuda.memory_allocated()
        operation()
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        kept = torch.cuda.memory_allocated() - before
        steps[name] = {"outside": total - free - torch.cuda.memory_reserved(), "kept": kept}

    def square(dtype="fp32"):
        return tensor((1024, 1024), dtype).requires_grad_()

    def convolve(dtype):
        x, w = (tensor((64, 64, side, side), dtype).requires_grad_() for side in (56, 3))
        return F.conv2d(x, w).sum()

    def attend():
        x = tensor((4, 8, 512, 64), "bf16").requires_grad_()
        return F.scaled_dot_product_attention(x, x, x).sum()

    def on_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            square() @ square()

    dist = torch.distributed
    step("context", lambda: None)
    step("allocation", lambda: torch.empty(1, device="cuda"))
    step("first kernel", square)
    step("more kernels", lambda: square().exp().softmax(0).sum())
    step("indexing", lambda: square()[torch.arange(9, device="cuda")].sort())
    step("cuBLAS handle", torch.cuda.current_blas_handle)
    step("matmul", lambda: square() @ square())
    step("bf16 matmul", lambda: square("bf16") @ square("bf16"))
    step("cuBLASLt", lambda: F.linear(square("bf16"), square("bf16"), square("bf16")[0]))
    step("backward thread", lambda: square().exp().sum().backward())
    step("second cuBLAS handle", lambda: (square() @ square()).sum().backward())
    step("cuDNN handle and convolution", lambda: convolve("tf32"))
    step("convolution backward", lambda: convolve("tf32").backward())
    step("bf16 convolution", lambda: convolve("bf16").backward())
    step("attention", attend)
    step("attention backward", lambda: attend().backward())
    step("stream pool", torch.cuda.Stream)
    step("matmul on a stream", on_stream)
    step("pinned memory", lambda: torch.empty(1 << 28, pin_memory=True))
    store = dist.HashStore()
    step("group", lambda: dist.init_process_group("nccl", store=store, rank=0, world_size=1))
    step("NCCL communicator", lambda: dist.all_reduce(tensor((1024,), "fp32")))
    step("second communicator", lambda: dist.all_reduce(square().data, group=dist.new_group()))
    step("NCCL destroyed", dist.destroy_process_group)
    return {"steps": steps, **device()}


def device():
    driver, value, attributes = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), {}
    for attribute in range(1, 151):
        failed = driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
        attributes[attribute] = None if failed else value.value
    found = torch.cuda.get_device_properties(0)
    names = (name for name in dir(found) if not name.startswith("_") and name != "uuid")
    return {
        "properties": {name: getattr(found, name) for name in names},
        "attributes": attributes,
        "torch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
    }


# Each part has its cases and the seconds that it may take.
PARTS = {
    outside: (lambda: [{}], 120),
    norm: (norm_cases, 15),
    rnn: (rnn_cases, 20),
    attention: (attention_cases, 30),
    conv: (conv_cases, 60),
    benchmark: (benchmark_cases, 20),
}


def measure(job):
    part, case = job
    try:
        return {**case, **part(**case)}
    except RuntimeError as error:
        return {**case, "error": str(error)[:200]}
    finally:
        if torch.cuda.memory_reserved() > 2 << 30:
            torch.cuda.empty_cache()


def shuffled_jobs(part):
    """The shuffle makes the sample fair when a part runs out of time."""
    jobs = [(part, case) for case in PARTS[part][0]()]
    random.Random(0).shuffle(jobs)
    return jobs


def main(folder, *names):
    torch.set_num_threads(1)
    for part, (_, seconds) in PARTS.items():
        if names and part.__name__ not in names:
            continue
        # This process never starts CUDA, so it can fork workers that have PyTorch imported.
        with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
            jobs = pool.apply(shuffled_jobs, [part])
            end, lines = time.monotonic() + seconds, []
            results = pool.imap_unordered(measure, jobs)
            try:
                while len(lines) < len(jobs) and time.monotonic() < end:
                    lines.append(json.dumps(results.next(end - time.monotonic())) + "\n")
            except multiprocessing.TimeoutError:
                pass
        Path(folder, f"{part.__name__}.jsonl").write_text("".join(lines))
        print(f"{part.__name__}: {len(lines)} of {len(jobs)} cases", flush=True)


def workspace(sizes):
    """PyTorch requests the workspace after an operation's outputs, and only if it is not empty."""
    return max(-sizes[-1], 0)


def row(part, case):
    """A case's shape, and the bytes that cuDNN asked for."""
    cells = {key: value for key, value in case.items() if key not in ("backend", "default")}
    if part is rnn:
        *earlier, reserve = cells.pop("forward")
        del cells["backward"]
        inference = workspace(cells.pop("inference"))
        return {**cells, "training": workspace(earlier), "inference": inference, "reserve": reserve}
    for key in cells.keys() & {"size", "kernel", "stride", "padding"}:
        cells[key] = "x".join(map(str, cells[key]))
    for key in cells.keys() & {"forward", "backward", "data", "filter"}:
        cells[key] = workspace(cells[key])
    return cells


def sample(folder):
    for part in conv, attention, rnn:
        lines = sorted(Path(folder, f"{part.__name__}.jsonl").read_text().splitlines())
        cases = [case for case in map(json.loads, lines) if "forward" in case]
        rows = [row(part, case) for case in random.Random(0).sample(cases, min(len(cases), 500))]
        path = ROOT / f"tests/fixtures/workspaces/{part.__name__}.csv"
        with path.open("w") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(sorted(rows, key=lambda cells: list(cells.values())))


def argument(name, cell):
    if name in ("size", "kernel", "stride", "padding"):
        return tuple(map(int, cell.split("x")))
    return json.loads(cell) if cell[0].isdigit() else cell


def compare():
    """A size is close if it is within 10% or 8 MiB of the measured one."""
    for part in conv, attention, rnn:
        names, close = inspect.signature(part).parameters, []
        with (ROOT / f"tests/fixtures/workspaces/{part.__name__}.csv").open() as file:
            for cells in csv.DictReader(file):
                case = {name: argument(name, cells.pop(name)) for name in names}
                found = row(part, measure((part, case)))
                for name, real in cells.items():
                    close.append(abs(found[name] - int(real)) <= max(int(real) / 10, 8 << 20))
        print(json.dumps([part.__name__, sum(close), len(close)]))


if __name__ == "__main__":
    if sys.argv[1] == "--sample":
        sample(sys.argv[2])
    elif sys.argv[1] == "--compare":
        compare()
    else:
        main(*sys.argv[1:])
