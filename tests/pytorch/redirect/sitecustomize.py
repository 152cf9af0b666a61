"""Points NVIDIA's libraries at the stand-in driver as PyTorch loads them, traced or not."""

import ctypes
import sys


class Redirector:
    """Finds no module, and only watches the order in which they are looked for."""

    previous = None

    def find_spec(self, name, path=None, target=None):
        # The libraries of `torch._C` call the runtime as they load, and bring in further ones.
        if "torch._C" in (name, self.previous):
            assert ctypes.PyDLL("libcuda.so.1").gpumem_redirect_libraries() & 1
        self.previous = name


sys.meta_path.insert(0, Redirector())
