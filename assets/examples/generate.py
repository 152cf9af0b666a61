"""Generates with a causal language model from a random prompt. It downloads no weights."""

import argparse

import torch

from .model import DTYPES, build, positive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("config", help="a config.json, its folder, a Hugging Face model id, or llama-7b")
    add("--dtype", choices=DTYPES, default="bf16", help="of the weights (default: bf16)")
    add("--batch", type=positive, default=1, help="sequences at once (default: 1)")
    add("--length", type=positive, default=512, help="tokens in the prompt (default: 512)")
    add("--new-tokens", type=positive, default=32, help="tokens to generate (default: 32)")
    args = parser.parse_args()

    model = build(args.config, DTYPES[args.dtype]).eval()
    prompt = torch.randint(model.get_input_embeddings().num_embeddings, (args.batch, args.length))
    prompt = prompt.cuda()
    # With no end-of-sequence token, the KV cache always grows to its full length.
    model.generation_config.eos_token_id = None
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=args.new_tokens,
        do_sample=False,
        use_cache=True,
    )
    peak = torch.cuda.max_memory_allocated() / 2**30
    print(f"{output.shape[1] - args.length} new tokens: peak allocated {peak:.2f} GiB")


if __name__ == "__main__":
    main()
