"""Programs that need only a model's config, for asking whether it fits before writing any."""

import sys

try:
    import torch  # noqa: F401
    import transformers  # noqa: F401
except ImportError as error:
    sys.exit(f"The examples need PyTorch and Transformers (pip install transformers): {error}")
