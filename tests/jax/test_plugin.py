"""Runs cases.py under `run`, with the real JAX and CUDA plugin that run.sh has installed."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAM = os.environ.get("GPUMEM_PROGRAM", HERE.parent.parent / "target/debug/gpumem-tui")
# The plugin is loaded all the same, and no GPU is looked for.
ENVIRONMENT = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}


class Plugin(unittest.TestCase):
    def traced(self, case):
        """What the program printed, and the report's notes."""
        command = [PROGRAM, "run", "--json", "--", sys.executable, HERE / "cases.py", case]
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout), str(json.loads(done.stderr.splitlines()[-1])["notes"])

    def test_the_allocators_functions_are_found_and_wrapped(self):
        wrapped, notes = self.traced("wrapped")
        self.assertEqual(wrapped, {"AllocateRaw": True, "DeallocateRaw": True}, notes)
        self.assertNotIn("only as totals", notes)

    def test_the_plugin_gives_the_plans_of_its_executables(self):
        self.assertEqual(self.traced("plans")[0], "bytes")

    def test_the_heap_scan_reads_real_arrays(self):
        found, _ = self.traced("arrays")
        whole, shard = ["weights", [3, 5], "bfloat16"], ["spread", [4], "float32"]
        self.assertEqual(found, [shard, shard, whole])

    def test_the_values_of_a_function_include_what_a_scan_stacks(self):
        self.assertEqual(self.traced("scan_values")[0], [400, 2048, 2048])

    def test_no_other_thread_runs_during_a_heap_scan(self):
        self.assertEqual(self.traced("threads")[0], {"scans": 50, "disturbed": 0})


if __name__ == "__main__":
    unittest.main()
