"""Connects gpumem-tui's library to the Python, PyTorch and JAX that a traced program runs.

The library sees the allocations. This checks the private interfaces that it needs for them, and
adds what only Python can tell, at an OOM and at exit. It imports no framework, starts no backend,
and raises nothing into the program. Only `attach` gives it a thread.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from types import CodeType, ModuleType

# The file name of all the hook's code starts with this.
OWN_CODE = "<gpumem_hook/"


def renamed(code: CodeType, name: str) -> CodeType:
    constants = (renamed(it, name) if isinstance(it, CodeType) else it for it in code.co_consts)
    return code.replace(co_filename=name, co_consts=tuple(constants))


class HiddenSourceLoader(SourceFileLoader):
    """Loads the hook under file names in angle brackets, which coverage and debuggers skip."""

    def get_code(self, fullname: str) -> CodeType | None:
        code = super().get_code(fullname)
        return code and renamed(code, f"{OWN_CODE}{os.path.basename(self.path)}>")


def load(name: str) -> ModuleType:
    """Imports one of the hook's modules, from the folder that `__path__` names now."""
    (folder,) = sys.modules[__name__].__path__
    sys.path_importer_cache[folder] = FileFinder(folder, (HiddenSourceLoader, [".py"]))
    __import__(f"{__name__}.{name}")
    return sys.modules[f"{__name__}.{name}"]
