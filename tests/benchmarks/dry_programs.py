"""Ordinary PyTorch programs, for holding dry runs against real ones. They download nothing.

Each ends by printing a line of JSON: its peaks, and the memory outside PyTorch's allocator.
The distributed ones also run under torchrun, where each rank prints a line.
Usage: dry_programs.py NAME, or no argument to list the names
"""

import json
import os
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

ASSETS = Path(__file__).resolve().parents[2] / "assets"
PROGRAMS = {}
STEPS = 3
VOCABULARY = 32000


def program(function):
    PROGRAMS[function.__name__.replace("_", "-")] = function
    return function


def language_model(kind, head="CausalLM", dtype=torch.float32, **sizes):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("cuda"):
        return getattr(transformers, f"AutoModelFor{head}").from_config(config, dtype=dtype)


def llama(layers, width=1024, kind="llama", **options):
    return language_model(
        kind,
        vocab_size=VOCABULARY,
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_attention_heads=width // 64,
        num_key_value_heads=4,
        pad_token_id=0,
        **options,
    )


def tokens(*shape):
    return torch.randint(3, 30000, shape)


def padded(batch, length, left=False):
    """Sequences of between half the length and all of it, with their attention mask."""
    mask = (torch.arange(length) < torch.linspace(length, length // 2, batch)[:, None]).long()
    mask = (mask.flip(1) if left else mask).cuda()
    return {"input_ids": tokens(batch, length).cuda() * mask, "attention_mask": mask}


def train(optimizer, loss, autocast=None):
    for _ in range(STEPS):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()


def train_on_text(model, batch, length, autocast=None, **options):
    ids = tokens(batch, length).cuda()
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4, **options)
    train(optimizer, lambda: model(input_ids=ids, labels=ids, use_cache=False).loss, autocast)


def train_on_images(model, batch, autocast=None, layout=torch.contiguous_format):
    model.to("cuda", memory_format=layout)
    images = torch.randn(batch, 3, 224, 224).to("cuda", memory_format=layout)
    labels = torch.randint(1000, (batch,)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    train(optimizer, lambda: F.cross_entropy(model(images), labels), autocast)


def run_trainer(model, lengths, batch, **options):
    from transformers import Trainer, TrainingArguments

    def collate(rows):
        ids = nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
        labels = ids.masked_fill(ids == 0, -100)
        return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}

    rows = [{"input_ids": tokens(length)} for length in lengths]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=batch,
            max_steps=STEPS,
            bf16=True,
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
            **options,
        )
        Trainer(model, arguments, collate, rows).train()


@program
def trainer_lora():
    from peft import LoraConfig, get_peft_model

    adapters = LoraConfig(
        task_type="CAUSAL_LM", r=16, lora_dropout=0.05, target_modules=["q_proj", "v_proj"]
    )
    model = get_peft_model(llama(16, 2048, dtype=torch.bfloat16), adapters)
    run_trainer(model, range(200, 680, 20), 4, gradient_accumulation_steps=2)


@program
def trainer_full():
    run_trainer(llama(12), [512] * 24, 8)


def generate(batch, **options):
    model = llama(16, 2048, dtype=torch.bfloat16).eval()
    model.generate(**padded(batch, 512, left=True), max_new_tokens=24, **options)


@program
def generate_greedy():
    generate(32, do_sample=False)


@program
def generate_sampled():
    generate(32, do_sample=True, temperature=0.8, top_k=50, top_p=0.9)


@program
def generate_beams():
    generate(8, num_beams=4)


@program
def llama_checkpointing():
    model = llama(12, 2048, dtype=torch.bfloat16)
    model.gradient_checkpointing_enable()
    train_on_text(model, 4, 2048, fused=True)


@program
def gpt2_fp16():
    model, ids = language_model("gpt2"), tokens(8, 512).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters(), 1e-4), torch.amp.GradScaler()
    for _ in range(4):
        with torch.autocast("cuda", torch.float16):
            loss = model(input_ids=ids, labels=ids).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@program
def bert():
    model = language_model("bert", "SequenceClassification")
    batch = {**padded(32, 256), "labels": torch.randint(2, (32,)).cuda()}
    train(torch.optim.AdamW(model.parameters(), 1e-4), lambda: model(**batch).loss)


@program
def t5():
    model = language_model("t5", "Seq2SeqLM", decoder_start_token_id=0)
    batch = {**padded(16, 512), "labels": tokens(16, 128).cuda()}
    train(torch.optim.AdamW(model.parameters(), 1e-4), lambda: model(**batch).loss)


@program
def mixtral():
    train_on_text(llama(6, kind="mixtral", dtype=torch.bfloat16, num_local_experts=8), 4, 1024)


@program
def resnet50():
    import torchvision

    train_on_images(torchvision.models.resnet50(), 64)


@program
def resnet50_channels_last():
    import torchvision

    train_on_images(torchvision.models.resnet50(), 128, torch.bfloat16, torch.channels_last)


@program
def resnet50_benchmark():
    import torchvision

    torch.backends.cudnn.benchmark = True
    train_on_images(torchvision.models.resnet50(), 64, torch.float16)


@program
def convnext():
    import timm

    train_on_images(timm.create_model("convnext_tiny"), 64, torch.bfloat16)


@program
def efficientnet():
    import timm

    train_on_images(timm.create_model("efficientnet_b0"), 64)


class UNet(nn.Module):
    """One level of a U-Net, with the deeper levels inside it."""

    def __init__(self, inputs, width, depth):
        super().__init__()
        self.encode, self.deeper = self.block(inputs, width), None
        if depth:
            self.deeper = nn.Sequential(
                nn.MaxPool2d(2),
                UNet(width, 2 * width, depth - 1),
                nn.ConvTranspose2d(2 * width, width, 2, stride=2),
            )
            self.decode = self.block(2 * width, width)

    @staticmethod
    def block(inputs, width):
        layers = []
        for channels in inputs, width:
            layers += nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True)
        return nn.Sequential(*layers)

    def forward(self, x):
        x = self.encode(x)
        return self.decode(torch.cat([x, self.deeper(x)], 1)) if self.deeper else x


@program
def unet():
    model = nn.Sequential(UNet(3, 64, 4), nn.Conv2d(64, 8, 1)).cuda()
    images, labels = torch.randn(8, 3, 256, 256).cuda(), torch.randint(8, (8, 256, 256)).cuda()
    train(torch.optim.Adam(model.parameters()), lambda: F.cross_entropy(model(images), labels))


@program
def lstm():
    embed, decode = nn.Embedding(VOCABULARY, 1024), nn.Linear(1024, VOCABULARY)
    recur = nn.LSTM(1024, 1024, 3, dropout=0.2)
    model, ids = nn.ModuleList([embed, recur, decode]).cuda(), tokens(129, 64).cuda()

    def loss():
        logits = decode(recur(embed(ids[:-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), ids[1:].flatten())

    train(torch.optim.Adam(model.parameters()), loss)


@program
def lightning():
    import torchvision
    from lightning import LightningModule, Trainer

    class Classifier(LightningModule):
        def __init__(self):
            super().__init__()
            self.network = torchvision.models.resnet34()

        def training_step(self, batch):
            loss = F.cross_entropy(self.network(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    images = torchvision.datasets.FakeData(96 * STEPS, transform=torchvision.transforms.ToTensor())
    loader = torch.utils.data.DataLoader(images, 96, num_workers=2, pin_memory=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="gpu", devices=1, precision="bf16-mixed", max_epochs=1, **quiet)
    trainer.fit(Classifier(), loader)


@program
def expandable_segments():
    # The allocator reads this when CUDA starts, which has not happened yet.
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    model, lengths = llama(12), iter([384, 640, 512])

    def loss():
        ids = tokens(8, next(lengths)).cuda()
        return model(input_ids=ids, labels=ids).loss

    train(torch.optim.AdamW(model.parameters(), 1e-4), loss, torch.bfloat16)


def join_ranks():
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    alone = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl", **({} if "RANK" in os.environ else alone))


@program
def ddp():
    join_ranks()
    train_on_text(nn.parallel.DistributedDataParallel(llama(12)), 4, 1024, torch.bfloat16)


@program
def fsdp():
    from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, wrap

    join_ranks()
    model = llama(12)
    sharded = FullyShardedDataParallel(
        model,
        auto_wrap_policy=wrap.ModuleWrapPolicy({type(model.model.layers[0])}),
        mixed_precision=MixedPrecision(param_dtype=torch.bfloat16),
    )
    train_on_text(sharded, 4, 1024)


@program
def fully_shard():
    from torch.distributed import fsdp

    join_ranks()
    model = llama(12)
    for module in [*model.model.layers, model]:
        fsdp.fully_shard(module, mp_policy=fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    train_on_text(model, 4, 1024)


@program
def cuda_graph():
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device="cuda")
    model, x = nn.TransformerEncoder(layer, 8), torch.randn(16, 256, 1024).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, capturable=True)

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    # A capture must be preceded by a warm-up on a side stream.
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    for _ in range(2):
        graph.replay()


def example(name, options):
    sys.argv[1:] = ["llama-7b", *options.split()]
    sys.path.insert(0, str(ASSETS))
    runpy.run_module(f"examples.{name}", run_name="__main__")


PROGRAMS["example-train-7b"] = partial(example, "train", "--lora 16 --checkpointing")
PROGRAMS["example-generate-7b"] = partial(example, "generate", "--batch 4 --length 1024")


def main(name):
    torch.manual_seed(0)
    PROGRAMS[name]()
    torch.cuda.synchronize()
    stats, (free, total) = torch.cuda.memory_stats(), torch.cuda.mem_get_info()
    figures = {
        "program": name,
        "rank": int(os.environ.get("RANK", 0)),
        "peak_requested": stats["requested_bytes.all.peak"],
        "peak_reserved": stats["reserved_bytes.all.peak"],
        "outside": total - free - stats["reserved_bytes.all.current"],
    }
    # One write keeps the lines of several ranks apart.
    print(json.dumps(figures) + "\n", end="", flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*PROGRAMS, sep="\n")
    elif sys.argv[1] in PROGRAMS:
        main(sys.argv[1])
    else:
        sys.exit(f"No program is called {sys.argv[1]}. There are: {', '.join(PROGRAMS)}")
