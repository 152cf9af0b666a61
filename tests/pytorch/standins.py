"""The tests' base classes, which run the PyTorch of the virtual environment in PYTORCH_FOLDER."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAM = os.environ.get("GPUMEM_PROGRAM", HERE.parent.parent / "target/debug/gpumem-tui")
FOLDER = Path(os.environ["PYTORCH_FOLDER"]).absolute()
PYTHON = str(FOLDER / "bin/python")
MIB = 2**20
(INSTALLED,) = FOLDER.glob("lib/python*/site-packages/torch-*.dist-info")
VERSION = tuple(map(int, INSTALLED.name.removeprefix("torch-").split(".")[:2]))
HAS_TRACKER = VERSION >= (2, 2)


class WithPyTorch(unittest.TestCase):
    """Runs commands as in the activated environment, with nothing in the driver's place."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        self.environment = {**os.environ, "PATH": f"{FOLDER / 'bin'}:{os.environ['PATH']}"}

    def run_command(self, *command, code=0):
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=300, check=False
        )
        self.assertEqual(done.returncode, code, done.stderr)
        return done


class OnStandins(WithPyTorch):
    """Puts PyTorch on the stand-in driver, which the tracer takes for a real one."""

    @classmethod
    def setUpClass(cls):
        built = tempfile.TemporaryDirectory()
        cls.addClassCleanup(built.cleanup)
        cls.libraries = Path(built.name)
        subprocess.run([HERE.parent / "standins/build.sh", cls.libraries], check=True)
        # PyTorch needs all of NVIDIA's CUPTI to load, and its functions are then redirected.
        (cls.libraries / "libcupti.so.13").unlink()

    def setUp(self):
        super().setUp()
        (self.scratch / "accounts").mkdir()
        self.saved = self.scratch / "saved"
        self.environment |= {
            "PYTHONPATH": str(HERE / "redirect"),
            "LD_LIBRARY_PATH": str(self.libraries),
            "CUDA_VISIBLE_DEVICES": "0",
            "STANDIN_ACCOUNTS": str(self.scratch / "accounts"),
            "STANDIN_MIB": "8192",
            "SAVED_MODEL": str(self.saved),
        }
