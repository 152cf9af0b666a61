"""Programs for dry runs. Usage: dry_cases.py NAME

A line that a test looks for ends in a comment with its name.
"""

import json
import os
import sys

import torch
from torch import nn

GIB = 2**30


def show(*values):
    # One write keeps the lines of several ranks apart.
    print(json.dumps(values) + "\n", end="", flush=True)


def steps(count, model=None, device="cuda"):
    model = model or nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 1)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(count):
        loss = model(torch.randn(256, 512, device=device)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield step, loss


def properties():
    it = torch.cuda.get_device_properties(0)
    show(torch.cuda.device_count(), it.name, it.major, it.minor, it.multi_processor_count)


def fills_the_gpu():
    blocks = []
    while True:
        blocks.append(torch.empty(GIB, dtype=torch.uint8, device="cuda"))  # fills
        show(len(blocks))


def values():
    ids = torch.tensor([[5, 6, 7, 0], [8, 9, 0, 0]]).cuda()
    mask = ids != 0
    lengths = mask.sum(1)
    ids[:, 0] += 2 ** lengths[1]
    padded = torch.cat([ids, ids.new_ones(2, 1)], 1)
    hidden = torch.randn(2, 4, 300_000, device="cuda")
    show(lengths.tolist(), padded.tolist(), hidden[mask].shape[0], ids.unique().numel())
    show(hidden[:, : lengths.min()].shape[1], (mask.float().mean() * 8).item())


def cpu_is_unchanged():
    torch.manual_seed(0)
    if torch.cuda.is_available():
        torch.randint(10, (100,), device="cuda").cpu()
    x = torch.rand(5)
    results = (x.bfloat16() * 0.1, x.half() + 1e5, (x * 9).to(torch.uint8) // 2, x[0] * 0.1, 2**x)
    show([(str(it.dtype), it.tolist()) for it in (*results, (x > 0.5) * 3, x.long() / 3)])


def only_logs():
    total = correct = 0
    for step, loss in steps(3):
        total += loss.item()
        correct += (loss > 0).sum().item()
        if not torch.isfinite(loss):
            break
        if loss.item() > 100:
            print("the loss is large")
        print(f"{step}: {loss:.3f} {total} {correct} {loss}", "good" if total < 1 else "bad")
    print(torch.randn(8, device="cuda"))
    if loss > 100:
        print("the last loss is large")
    if sys.argv[1] == "only_logs":
        torch.empty(8, device="cuda")


def doubtful():
    def evaluate(loss):
        return loss.item() / 2

    scores = torch.randn(1000, 1000, device="cuda")
    chosen = scores[scores > 0]  # shape
    count = int(scores.argmax().item())
    torch.empty(count, device="cuda")  # size
    for _, loss in steps(2):
        error = evaluate(loss)
        if error < 0.001:  # branch
            break
    show(chosen.numel())


def chooses_a_size():
    accuracy = torch.randn(300_000, device="cuda").mean().item()
    torch.empty(GIB if accuracy > 2 else 1, device="cuda")  # chosen


def grows_under_its_peak():
    """A prompt's activations make the peak, and the KV cache takes long to pass it."""
    torch.empty(6 * GIB, dtype=torch.uint8, device="cuda")
    x, cache = torch.zeros(300_000, device="cuda"), []
    for _ in range(800):
        cache.append(torch.empty(10 << 20, dtype=torch.uint8, device="cuda"))
        for _ in range(1000):
            x.neg_()


def cudnn():
    images = torch.randn(8, 16, 64, 64, device="cuda")
    layers = nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ConvTranspose2d(32, 8, 3), nn.Flatten(2)
    sequences = nn.Sequential(*layers).cuda()(images)
    output, _ = nn.LSTM(4096, 128).cuda()(sequences)
    output.sum().backward()
    show(output.shape, output.grad_fn.name())


def skips_a_batch():
    try:
        torch.empty(100 * GIB, device="cuda")
    except torch.OutOfMemoryError:
        list(steps(2))


def fails_on_a_value():
    classes = torch.randn(64, 300_000, device="cuda").argmax(1).sum().item()  # read
    assert classes > 0


def endless():
    loader = torch.utils.data.DataLoader(range(10**6), num_workers=2, pin_memory=True)
    for (step, _), _ in zip(steps(10**6), loader):
        show(step)


def endless_inference():
    x = torch.zeros(300_000, device="cuda")
    while True:
        x = x + 1


def saves():
    os.makedirs("out", exist_ok=True)
    model = nn.Linear(512, 256).cuda()
    list(steps(2, model))
    for path in ("model.pt", "out/last.pt"):
        torch.save(model.state_dict(), path)
    show(list(torch.load("out/last.pt")))


def other_libraries():
    spectrum = torch.fft.rfft(torch.randn(8, 1 << 16, device="cuda"))
    q, _ = torch.linalg.qr(torch.randn(600, 300, device="cuda"))
    inverse = torch.linalg.inv(2 * torch.eye(2, device="cuda"))
    show(spectrum.shape, q.shape, inverse.tolist())


def unsupported_call():
    torch.ones(4, device="cuda").untyped_storage()._share_cuda_()


def compiles():
    function = torch.compile(lambda x: x * 2)
    show("decorated")
    function(torch.ones(4, device="cuda"))


def attention():
    query = torch.randn(4, 8, 1024, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    show(nn.functional.scaled_dot_product_attention(query, query, query).grad_fn.name())


def keeps_a_tensor():
    table = torch.ones(GIB, device="cuda")  # unused
    table.sum()
    model = nn.Sequential(nn.Linear(512, 1 << 16), nn.Linear(1 << 16, 1)).cuda()
    list(steps(4, model))


def ranks():
    import torch.distributed as dist

    rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    names, total = [f"from {rank}"], torch.tensor(rank + 1, device="cuda")
    dist.broadcast_object_list(names)
    dist.all_reduce(total)
    model = nn.parallel.DistributedDataParallel(nn.Linear(512, 4096).cuda())
    extra = torch.empty(rank * GIB, dtype=torch.uint8, device="cuda")
    show(rank, names, total.item(), extra.numel())
    list(steps(100, model))


def batch():
    model = nn.Sequential(nn.Linear(512, 8192), nn.GELU(), nn.Linear(8192, 1)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    while True:
        model(torch.randn(int(sys.argv[2]), 1024, 512, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


globals()[sys.argv[1]]()
