"""Generates with a causal language model from a random prompt. It downloads no weights."""

import argparse
import sys
from pathlib import Path
from typing import Any

try:
    import torch
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM
except ImportError as error:
    sys.exit(f"This example needs PyTorch and Transformers (pip install transformers): {error}")

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def build(name: str, dtype: torch.dtype) -> Any:
    """The model with random weights, made on the GPU so that it takes no host memory."""
    bundled = Path(__file__).parent / f"{name}.json"
    source = str(bundled) if bundled.is_file() else name
    if source.endswith(".json") and not Path(source).is_file():
        sys.exit(f"There is no file {source}.")
    try:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # noqa: BLE001 - Each field's validator has its own error type.
        sys.exit(f"Cannot read a model config from {name}: {' '.join(str(error).split())[:300]}")
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        sys.exit(f"{name} is a {config.model_type} model, not a causal language model.")
    # Transformers 4.56 renamed torch_dtype to dtype.
    keyword = "dtype" if hasattr(config, "dtype") else "torch_dtype"
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, **{keyword: dtype})


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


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
