"""Trains a causal language model for three steps on random tokens. It downloads no weights."""

import argparse
import sys

import torch

from .model import DTYPES, build, positive

OPTIMIZERS = {
    "adamw": lambda weights: torch.optim.AdamW(weights),
    "adamw-fused": lambda weights: torch.optim.AdamW(weights, fused=True),
    "adafactor": lambda weights: torch.optim.Adafactor(weights),
    "sgd": lambda weights: torch.optim.SGD(weights),
    "sgd-momentum": lambda weights: torch.optim.SGD(weights, momentum=0.9),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("config", help="a config.json, its folder, a Hugging Face model id, or llama-7b")
    add("--dtype", choices=DTYPES, default="bf16", help="of the weights (default: bf16)")
    add("--batch", type=positive, default=1, help="sequences at once (default: 1)")
    add("--length", type=positive, default=1024, help="tokens in a sequence (default: 1024)")
    add("--optimizer", choices=OPTIMIZERS, default="adamw", help="(default: adamw)")
    add("--autocast", choices=["bf16", "fp16"], help="mixed precision, usually with --dtype fp32")
    add("--checkpointing", action="store_true", help="recompute activations in the backward pass")
    add("--lora", type=positive, metavar="RANK", help="train only adapters on the linear layers")
    args = parser.parse_args()

    model = build(args.config, DTYPES[args.dtype]).train()
    tokens = torch.randint(model.get_input_embeddings().num_embeddings, (args.batch, args.length))
    tokens = tokens.cuda()
    if args.checkpointing:
        # The reentrant kind gives no gradients when the embeddings are frozen, as with LoRA.
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if args.lora:
        try:
            from peft import LoraConfig, get_peft_model
        except ImportError as error:
            sys.exit(f"--lora needs PEFT (pip install peft): {error}")
        model = get_peft_model(model, LoraConfig(r=args.lora, target_modules="all-linear"))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = OPTIMIZERS[args.optimizer](trained)
    # GradScaler accepts only fp32 gradients. A low scale keeps it from skipping these steps.
    is_scaled = args.autocast == "fp16" and trained[0].dtype == torch.float32
    scaler = torch.amp.GradScaler(enabled=is_scaled, init_scale=1.0)

    # The optimizer makes its state in the first step, so the peak comes in a later one.
    for step in (1, 2, 3):
        with torch.autocast("cuda", DTYPES.get(args.autocast), enabled=bool(args.autocast)):
            loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        print(f"step {step}: peak allocated {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
