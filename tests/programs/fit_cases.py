"""Trains a well-known network at some size, or finds by trial the largest size that fits.

Needs a GPU, PyTorch, torchvision and Transformers.

    fit_cases.py NETWORK SIZE STEPS [compile]   one run
    fit_cases.py NETWORK --survey FOLDER        small snapshots, failed ones, and the truth
"""

import gc
import gzip
import json
import pickle
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

LIMIT = 10 * 2**30
STEPS = 3
LONG_RUN = 12
# Fitting is not monotonic, so this many sizes below a boundary are tried too.
LOOK_BELOW = 4
SMALL = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 4}
GROUPED = {**SMALL, "num_attention_heads": 12, "num_key_value_heads": 4, "vocab_size": 32000}


def labels(*shape, below=1000):
    return torch.randint(below, shape, device="cuda")


def mixed(enabled=True):
    return torch.autocast("cuda", torch.bfloat16, enabled=enabled)


def language(kind, family="CausalLM", shape=lambda n: (n, 256), autocast=False, **settings):
    import transformers as hf

    recomputes = settings.pop("recomputes", False)
    config = hf.AutoConfig.for_model(kind, use_cache=False, **settings)
    model = getattr(hf, "AutoModelFor" + family).from_config(config).train()
    if recomputes:
        model.gradient_checkpointing_enable()

    def loss(model, size):
        words = labels(*shape(size))
        with mixed(autocast):
            return model(input_ids=words, labels=words).loss

    return model, loss


def vision(name, shape=lambda n: (n, 3, 224, 224), autocast=True, layout=torch.contiguous_format):
    import torchvision

    def loss(model, size):
        images = torch.randn(shape(size), device="cuda").to(memory_format=layout)
        with mixed(autocast):
            return cross_entropy(model(images), labels(len(images)))

    return torchvision.models.get_model(name).to(memory_format=layout), loss


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(16000, 512)
        self.cells = nn.LSTM(512, 1024, 2, batch_first=True)
        self.head = nn.Linear(1024, 16000)

    def forward(self, words):
        return self.head(self.cells(self.embed(words))[0])


def recurrent():
    def loss(model, size):
        words = labels(size, 128)
        return cross_entropy(model(words).flatten(0, 1), words.flatten())

    return Recurrent(), loss


def encoder():
    def loss(model, size):
        with mixed():
            return model(torch.randn(size, 384, 512, device="cuda")).square().mean()

    return nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 6), loss


NETWORKS = {
    "gpt2": lambda: language("gpt2", n_layer=6),
    "t5": lambda: language("t5", "Seq2SeqLM", num_layers=4, decoder_start_token_id=0),
    "bart": lambda: language(
        "bart", "Seq2SeqLM", autocast=True, encoder_layers=2, decoder_layers=2
    ),
    "roberta": lambda: language("roberta", "MaskedLM", autocast=True, num_hidden_layers=6),
    "qwen2-checkpointed": lambda: language("qwen2", autocast=True, recomputes=True, **GROUPED),
    "opt": lambda: language("opt", shape=lambda n: (n, 512), autocast=True, num_hidden_layers=6),
    "lstm": recurrent,
    "encoder": encoder,
    "convnext": lambda: vision("convnext_tiny"),
    "mobilenet": lambda: vision("mobilenet_v3_large"),
    "efficientnet": lambda: vision("efficientnet_b0"),
    "densenet": lambda: vision("densenet121"),
    "vgg": lambda: vision("vgg16"),
    "swin": lambda: vision("swin_t"),
    "vit-base": lambda: vision("vit_b_16"),
    "resnet18-float32": lambda: vision("resnet18", autocast=False),
    "regnet-channels-last": lambda: vision("regnet_y_3_2gf", layout=torch.channels_last),
    "gpt-neo-by-length": lambda: language(
        "gpt_neo",
        shape=lambda n: (4, n),
        hidden_size=512,
        num_layers=4,
        attention_types=[[["global"], 4]],
        max_position_embeddings=4096,
    ),
    "resnet34-by-resolution": lambda: vision("resnet34", shape=lambda n: (16, 3, n, n)),
}


def small_sizes(network):
    return (64, 128, 192) if "-by-" in network else (4, 8)


def train(network, size, steps, compiles=False):
    with torch.device("cuda"):
        model, loss = NETWORKS[network]()
    optimizer = torch.optim.AdamW(model.parameters())
    model = torch.compile(model) if compiles else model
    for _ in range(steps):
        loss(model, size).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


def attempt(network, size, steps=STEPS, snapshot=None):
    """Leaves the allocator as empty as it found it."""
    if snapshot:
        torch.cuda.memory._record_memory_history(
            stacks="python", context="alloc", clear_history=True
        )
    outcome = {"size": size, "steps": steps, "fits": True}
    try:
        train(network, size, steps)
    except torch.OutOfMemoryError:
        outcome["fits"] = False
    if snapshot:
        snapshot.write_bytes(gzip.compress(pickle.dumps(torch.cuda.memory._snapshot())))
        torch.cuda.memory._record_memory_history(None)
    figures = torch.cuda.memory_stats()
    outcome["peak_requested"] = figures["requested_bytes.all.peak"]
    outcome["peak_committed"] = figures["reserved_bytes.all.peak"]
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return outcome


def survey(network, folder):
    torch.cuda.set_per_process_memory_fraction(LIMIT / torch.cuda.mem_get_info()[1])
    runs = []

    def fits(size, steps=STEPS, keeps=False):
        snapshot = folder / f"{network}-{size}.pickle.gz" if keeps else None
        runs.append(attempt(network, size, steps, snapshot))
        return runs[-1]["fits"]

    for low in small_sizes(network):
        fits(low, keeps=True)
    while fits(2 * low):
        low *= 2
    high = 2 * low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    below = range(low - LOOK_BELOW, low)
    largest = next((size - 1 for size in below if not fits(size)), low)
    for size in (largest, largest + 1, largest * 3 // 2):
        fits(size, keeps=True)
    fits(largest, LONG_RUN)
    truth = {"limit": LIMIT, "small": small_sizes(network), "largest": largest, "runs": runs}
    (folder / f"{network}.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    if sys.argv[2] == "--survey":
        survey(sys.argv[1], Path(sys.argv[3]))
    else:
        train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), "compile" in sys.argv)
