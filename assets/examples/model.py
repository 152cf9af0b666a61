"""Builds a causal language model from its config, for both examples."""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM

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
