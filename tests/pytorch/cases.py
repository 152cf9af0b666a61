"""Programs to trace. Each prints what it saw, as JSON. Usage: cases.py CASE

Kernels do nothing on the stand-in driver, so no case reads a tensor's values.
"""

import gc
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
from torch import nn

MIB = 2**20


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def say(**facts):
    print(json.dumps(facts), flush=True)


def say_figures():
    figures = torch.cuda.memory_stats()
    say(
        allocations=figures["allocation.all.allocated"],
        peak_requested=figures["requested_bytes.all.peak"],
        peak_committed=figures["reserved_bytes.all.peak"],
        final_committed=figures["reserved_bytes.all.current"],
    )


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1024, 1024, device="cuda"))

    def forward(self, x):
        return (x * self.gain).sin()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.Sequential(Stage(), Stage())

    def forward(self, x):
        return self.stages(x).sum()


def batch(rows=16):
    return torch.ones(rows, 1024, 1024, device="cuda")


def train():
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, foreach=False)
    for _ in range(4):
        net(batch()).backward()
        optimizer.step()
        optimizer.zero_grad()
    say_figures()


def train_for_ever():
    """For `fit`, which gives the batch and has to end it."""
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, foreach=False)
    while True:
        net(batch(int(sys.argv[2]))).backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.05)


def churn():
    def work(seed):
        kept = []
        for step in range(2000):
            kept.append(torch.empty(1 + (step * seed * 7919) % (3 * MIB), device="cuda"))
            del kept[:-5]

    block(1)
    threads = [threading.Thread(target=work, args=(seed,)) for seed in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.empty_cache()
    say_figures()


def two_threads():
    """Each thread numbers its autograd nodes from 0."""
    other = nn.Sequential(Stage(), Stage())
    # Enough to use every number that the other thread will.
    for _ in range(20):
        other(batch(1))
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


class Head(nn.Module):
    def forward(self, mib):
        return block(mib)


class Body(nn.Module):
    def forward(self, mib):
        return next(self.children())(mib)


def swap():
    """The new head takes the old one's address."""
    body = Body()
    body.old_head = Head()
    body(1)
    del body.old_head
    body.new_head = Head()
    return body(200)


class Result:
    def __init__(self, features):
        self.features = features
        self.itself = self


def cycle():
    gc.collect()
    collections = []
    gc.callbacks.append(lambda phase, _: collections.append(phase))
    try:
        while True:
            Result(block(1000))
    except torch.cuda.OutOfMemoryError:
        say(collections=len(collections), allocated=torch.cuda.memory_allocated() // MIB)


def graph():
    net = Net()
    total = 0
    try:
        while True:
            total += net(batch())
    except torch.cuda.OutOfMemoryError:
        say()


def too_much():
    kept = block(100)
    try:
        block(9216)
    except torch.cuda.OutOfMemoryError:
        del kept


def run_out():
    try:
        block(9216)
    except torch.cuda.OutOfMemoryError:
        pass


def threaded():
    """The worker's blocks fit only one at a time, and it is not prepared to run out."""
    done, rounds = [], []

    def work():
        while not done:
            kept = block(4500)
            time.sleep(0.002)
            del kept
            rounds.append(None)

    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive() and len(rounds) < 500:
        run_out()
    say(survived=worker.is_alive())
    done.append(None)


def scans_beside_a_thread():
    global net, optimizer, loss, sparse
    sys.path.append(str(Path(__file__).resolve().parent.parent / "programs"))
    from undisturbed_scan import disturbed_scans

    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, foreach=False)
    net(batch(1)).backward()
    optimizer.step()
    loss = net(batch(1))[None]
    sparse = torch.ones(2).to_sparse()
    Result(net(batch(1)))
    gc.disable()
    kind = sys.modules["gpumem_hook.scan"].HeapScanner
    say(**disturbed_scans(next(each for each in gc.get_objects() if type(each) is kind)))


def request_scan():
    """Asks for a routine scan, as the library does near a peak, and gives it time to run."""
    routine = sys.modules.get("gpumem_hook.routine")
    if routine:
        routine.scans.spent = 0
        routine.scans.scanners[0].channel.library.gpumem_request_scan()
    for _ in range(9):
        time.sleep(0)


def holders():
    def send(kind, body, rows=b""):
        if kind == "arrays" and body["occasion"] == "routine":
            found.extend(json.loads(rows))

    found = []
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, foreach=False)
    net(batch(1)).backward()
    optimizer.step()
    outputs = {"loss": net(batch(2))}
    loss = outputs["loss"] * 2
    head = block(64)[:MIB]
    halves = block(32).chunk(2)
    sys.modules["gpumem_hook.routine"].scans.scanners[0].channel.send = send
    request_scan()
    say(rows=found)
    del loss, head, halves


def routine_scans():
    """Scans come inside a compiled function, during a capture, and between collections."""
    graphs, collections = [], []

    def keep(module, _inputs):
        graphs.append(module.code)
        return lambda *inputs: (request_scan(), module(*inputs))[1]

    net = torch.compile(Net(), backend=keep)
    for _ in range(3):
        net(batch(1)).backward()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        kept = block(1)
        request_scan()
    gc.collect()
    gc.callbacks.append(lambda phase, _: collections.append(phase))
    loss = net(batch(1))
    for _ in range(20):
        request_scan()
    frames = torch._dynamo.utils.counters["frames"]
    say(graphs=graphs, frames=frames, collections=len(collections))
    del kept, loss


def large_heap():
    """The data set comes after the model, so a walk from the newest object meets it first."""
    net = Net()
    data = [{"ids": [number], "label": number} for number in range(2_000_000)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run_out()
    say(growth=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
    del net, data


def frees_unseen():
    """The supervisor is held up until the ring is full, and a block is freed then."""
    kept = block(300)
    time.sleep(0.3)
    os.kill(os.getppid(), signal.SIGSTOP)
    try:
        for _ in range(200_000):
            torch.empty(512, device="cuda")
        del kept
    finally:
        os.kill(os.getppid(), signal.SIGCONT)
    began = time.monotonic()
    while time.monotonic() < began + 5:
        block(1)
        time.sleep(0.01)
    return block(200)


def two_optimizers():
    """A GAN's loop. Its save allocates, and it ends by saving its final model."""
    critic, generator = Stage(), Net()
    often, seldom = (torch.optim.SGD(it.parameters(), foreach=False) for it in (critic, generator))
    rows, saved = int(sys.argv[2]), Path(os.environ["SAVED_MODEL"])
    for step in range(1, 25):
        critic(batch(rows)).sum().backward()
        often.step()
        often.zero_grad()
        if step % 8 == 0:
            generator(critic(batch(rows))).backward()
            seldom.step()
            seldom.zero_grad()
        for shard in range(3):
            critic.gain.half()
            saved.write_text("whole" if shard == 2 else "partial")
    saved.write_text("final")


def capped():
    torch.cuda.set_per_process_memory_fraction(0.25)
    try:
        train_for_ever()
    finally:
        Path(os.environ["SAVED_MODEL"]).touch()


class Collector(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return gc.isenabled() and gc.get_threshold()[0] > 0


def loader():
    answers = []
    for _ in range(10):
        for _ in range(2000):
            block(1)
        workers = torch.utils.data.DataLoader(
            Collector(), num_workers=2, multiprocessing_context="fork"
        )
        answers += map(bool, workers)
    say(collecting=answers.count(True), workers=len(answers))


def watchdog():
    """cudaFree does not return, so only the watchdog can end this."""

    def bark():
        time.sleep(1)
        say(barked=True)
        os._exit(0)

    block(100)
    threading.Thread(target=bark, daemon=True).start()
    torch.cuda.empty_cache()
    os._exit(1)


def graph_pool():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        block(5000)
    block(4000)


def cycles():
    gc.disable()
    while True:
        cycle = [block(512)]
        cycle.append(cycle)


def own_history():
    torch.cuda.memory._record_memory_history(stacks="python")
    for _ in range(3):
        block(1)
        time.sleep(0.2)
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    say(actions=[entry["action"] for entry in trace])


def compiled():
    graphs = []

    def keep(module, _inputs):
        graphs.append(module.code)
        return module

    net = torch.compile(Net(), backend=keep)
    for _ in range(3):
        net(batch()).backward()
    say(graphs=graphs)


def run_helper(source):
    """As torch.compile starts its workers."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", f"import torch; {source}"], env=environment, check=True)


def helper_without_tensors():
    run_helper("torch.cuda.init()")


def helper_with_tensors():
    run_helper("torch.empty(1, device='cuda')")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
