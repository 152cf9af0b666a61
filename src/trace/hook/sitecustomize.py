"""Starts gpumem-tui's hook in a traced Python, and then gives way to any other sitecustomize.

Every child of the program runs this, so it keeps to syntax that Python 2 reads too.
"""

import os
import sys

_OLDEST_PYTHON = (3, 8)
_folder = os.path.dirname(os.path.abspath(__file__))
if sys.version_info >= _OLDEST_PYTHON:
    try:
        __import__("gpumem_hook.start").start.install(os.path.dirname(_folder))
    except Exception:  # noqa: BLE001, S110
        # The program comes first, and the supervisor reports a hook that is silent.
        pass

# Python imports only the first sitecustomize on the path, so this one steps out of the way.
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    # The import of this module fails unless it finds one under the name when it ends.
    sys.modules.setdefault("sitecustomize", _this)
