"""Programs for test_attach.py, which are started without the tracer. Usage: attach_cases.py CASE

Each prints a line once it can be attached to, and obeys the lines on its standard input.
"""

import ctypes
import gc
import json
import select
import sys
import threading
import time

import torch
from torch import nn
from torch.profiler import record_function

MIB = 2**20
# Under Yama, the attacher would be denied for not being the program's parent. This is
# `prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)`.
ALLOW_PTRACE = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)"


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def say_counts():
    stats = torch.cuda.memory_stats()
    names = ("allocated_bytes.all.current", "reserved_bytes.all.current")
    print(json.dumps([stats[name] for name in names]), flush=True)


def count_trackers():
    """Returns the length of PyTorch's list of trace trackers, at the place that the hook found."""
    (hook,) = (it for it in gc.get_objects() if type(it).__name__ == "TraceTracker")
    (end,) = hook.list_ends
    block(1)
    start, stop = (ctypes.c_size_t * 2).from_address(end - 8)
    return (stop - start) // 32


def is_asked():
    return select.select([sys.stdin], [], [], 0)[0]


def leak():
    net = nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 512)).cuda()
    optimizer, replay = torch.optim.Adam(net.parameters()), []
    while not is_asked():
        outputs = net(torch.randn(4096, 512, device="cuda"))  # The leak's line.
        optimizer.zero_grad()
        outputs.square().mean().backward()
        optimizer.step()
        replay.append(outputs.detach())
        if len(replay) == 10:
            print("up", flush=True)
        time.sleep(0.05)


def server():
    """Its main thread waits, while others allocate as fast as they can until they are paused."""
    may_work, kept = threading.Event(), [[block(3)] * 40 for _ in range(2)]
    locks = [threading.Lock() for _ in kept]

    def work(slots, lock):
        for number in range(10**9):
            may_work.wait()
            with lock:
                slots[number * 7 % len(slots)] = block(1 + number % 13)
            time.sleep(0.0002)

    for pair in zip(kept, locks):
        threading.Thread(target=work, args=pair, daemon=True).start()
    may_work.set()
    print("up", flush=True)
    for line in sys.stdin:
        if line.strip() == "work":
            may_work.set()
            continue
        if line.strip() == "trackers":
            print(count_trackers(), flush=True)
            continue
        may_work.clear()
        time.sleep(0.1)
        say_counts()


def segments():
    """It takes a new segment every few milliseconds, and records a history with native frames."""
    torch.cuda.memory._record_memory_history(max_entries=100)
    kept = [block(300)]
    print("up", flush=True)
    while len(kept) < 1000:
        kept.append(block(12))
        time.sleep(0.003)
    input()


def out_of_memory():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2048 * MIB / total)
    weights = block(1500)
    print("up", flush=True)
    input()
    return weights, block(1000)


def ranges():
    @record_function("decorated")
    def decorated(tensor):
        return tensor + 1

    def scripted(tensor):
        with torch.autograd.profiler.record_function("scripted"):
            return tensor * 2

    kept = [block(1)]
    print("up", flush=True)
    input()
    with record_function("load"):
        kept.append(block(100))
        with torch.cuda.nvtx.range("decode"):
            kept.append(block(200))
    weight = torch.ones(80 * MIB // 4, device="cuda", requires_grad=True)
    loss = weight.mul(2).sum()
    with record_function("learn"):
        loss.backward()
    kept.append(block(300))
    compiled = torch.compile(lambda it: decorated(it) * 2, backend="eager")
    print(torch.jit.script(scripted)(torch.ones(1)).item(), compiled(torch.ones(1)).item())
    print(type(vars(record_function)["__enter__"]).__name__, flush=True)
    input()
    print(type(vars(record_function)["__enter__"]).__name__)


def rank():
    kept = block(100)
    print("up", flush=True)
    time.sleep(60)
    return kept


def kernel():
    """Starts a Jupyter kernel, prints its PID, and has it run each line as a cell."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    client.execute_interactive(ALLOW_PTRACE, silent=True)
    print(manager.provisioner.pid, flush=True)
    for line in sys.stdin:
        reply = client.execute_interactive(json.loads(line), output_hook=lambda _: None)
        print(reply["content"]["status"], flush=True)
    manager.shutdown_kernel(now=True)


exec(ALLOW_PTRACE)  # noqa: S102
globals()[sys.argv[1]]()
