"""Programs for a real GPU, on which use tracking and the predictions of fixes are checked.

Usage: use_cases.py CASE [FIX...]
Each prints a checksum, and on another line the most bytes that it had asked for.
"""

import os
import subprocess
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

CASE, FIXES = sys.argv[1], sys.argv[2:]
WIDTH, WORDS = 1024, 8192


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.heads, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        parts = self.heads(self.norm(x)).unflatten(-1, (3, 16, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.second_norm(x))))


class Model(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(Layer() for _ in range(depth))

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if "checkpointing" in FIXES else layer(x)
        return self.head(x)


def loss_of(logits, ids):
    return nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


def batch(size):
    return torch.randint(WORDS, (size, 512), device="cuda")


def train(model, size=8):
    optimizer = torch.optim.AdamW(model.parameters(), fused="fused" in FIXES or None)
    losses = []
    for _ in range(4):
        ids = batch(size)
        logits = model(ids)
        loss = loss_of(logits, ids)
        if "del" in FIXES:
            del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def evaluate(model):
    total = 0.0
    for _ in range(3):
        with torch.set_grad_enabled("no-grad" not in FIXES):
            total += model(batch(16))[0, -1].sum().item()
    return total


def graphed(model):
    """Replays a captured forward pass, whose input and weights no launch names any more."""
    ids, graph, totals = batch(8), torch.cuda.CUDAGraph(), []
    with torch.no_grad():
        totals.append(model(ids).sum().item())
        with torch.cuda.graph(graph):
            logits = model(ids)
        for _ in range(3):
            ids.copy_(batch(8))
            graph.replay()
            totals.append(logits.softmax(-1).square().sum().item())
    return totals


def distributed(model, backend, ranks):
    rank = int(os.environ.get("RANK", "0"))
    others = range(1, ranks) if rank == 0 else ()
    command = [sys.executable, *sys.argv]
    children = [subprocess.Popen(command, env={**os.environ, "RANK": str(n)}) for n in others]
    meeting = f"file:///tmp/use-cases-{os.getppid() if rank else os.getpid()}"
    dist.init_process_group(backend, meeting, rank=rank, world_size=ranks)
    losses = train(nn.parallel.DistributedDataParallel(model))
    dist.destroy_process_group()
    for child in children:
        child.wait()
    return losses if rank == 0 else sys.exit()


def libraries():
    """Runs convolutions, and batched solvers that pass their matrices through pointer tables."""
    net = nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 32, 3))
    totals = []
    for _ in range(3):
        y = net.cuda()(torch.randn(8, 32, 128, 128, device="cuda"))
        y.square().mean().backward()
        a = torch.randn(512, 64, 64, device="cuda") + 16 * torch.eye(64, device="cuda")
        solved = torch.linalg.solve(a, torch.linalg.inv(a))
        totals += [torch.fft.rfft2(y.detach()).abs().mean().item(), solved.cpu().sum().item()]
    return totals


CASES = {
    "train": lambda: train(Model(8).cuda(), 16),
    "step": lambda: train(Model(12).cuda(), 1),
    "half": lambda: train(Model(4).cuda().bfloat16()),
    "evaluate": lambda: evaluate(Model(8).cuda()),
    "compiled": lambda: train(torch.compile(Model(2).cuda())),
    "compiled-graphs": lambda: train(torch.compile(Model(2).cuda(), mode="reduce-overhead")),
    "graphed": lambda: graphed(Model(2).cuda()),
    "gloo": lambda: distributed(Model(2).cuda(), "gloo", 2),
    "nccl": lambda: distributed(Model(2).cuda(), "nccl", 1),
    "libraries": libraries,
}

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False
print("RESULT", CASES[CASE]())
print("PEAK", torch.cuda.memory_stats()["requested_bytes.all.peak"])
