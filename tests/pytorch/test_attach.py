"""`attach` on a real PyTorch, whose programs the tests start without the tracer."""

import json
import signal
import subprocess
import time
import unittest

from standins import HAS_TRACKER, HERE, MIB, PROGRAM, PYTHON, OnStandins

CASES = HERE / "attach_cases.py"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
EXPERIMENT = """\
def experiment(width):
    layers = [torch.empty(width, width, device="cuda") for _ in range(4)]
    return layers[9]
"""
TESTS = """\
import torch
kept = []
def test_small():
    kept.append(torch.empty(10 << 20, dtype=torch.uint8, device="cuda"))
def test_large():
    kept.append(torch.empty(90 << 20, dtype=torch.uint8, device="cuda"))
"""


def line_with(text):
    return next(n for n, line in enumerate(CASES.read_text().splitlines(), 1) if text in line)


ALLOCATING_LINE = f"{CASES.name}:{line_with('return torch.empty')}"


@unittest.skipUnless(HAS_TRACKER, "this PyTorch takes no tracker")
class Attaching(OnStandins):
    def start(self, *command, **more):
        process = subprocess.Popen(command, env=self.environment, cwd=self.scratch, **PIPES, **more)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.terminate)
        return process

    def start_case(self, name, *launcher):
        process = self.start(*launcher, PYTHON, CASES, name, stderr=subprocess.DEVNULL)
        self.assertEqual(process.stdout.readline(), "up\n")
        return process

    def ask(self, process, line=""):
        print(line, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    def attach(self, pid, *flags):
        return json.loads(self.run_command(PROGRAM, "attach", str(pid), "--json", *flags).stdout)

    def follow(self, pid):
        """Returns a function that detaches, and gives the recording's report."""
        recording = self.scratch / "attached.rec"
        flags = ("--plain", "--force", "--record", recording, "--record-source")
        attacher = self.start(PROGRAM, "attach", str(pid), *flags, stderr=subprocess.PIPE)
        self.assertIn("attached to", attacher.stderr.readline())

        def detach():
            attacher.send_signal(signal.SIGINT)
            attacher.communicate(timeout=60)
            self.assertEqual(attacher.returncode, 0)
            return json.loads(self.run_command(PROGRAM, "explain", "--json", recording).stdout)

        return detach

    def test_one_scan_names_what_is_alive(self):
        report = self.attach(self.start_case("leak").pid, "--once")
        self.assertEqual(report["keepers"][0]["held_by"], "`replay`")
        weights = 4 * (2 * 512 * 1024 + 1024 + 512)
        self.assertEqual(report["roles"]["parameter"]["bytes"], weights)
        self.assertEqual(report["roles"]["optimizer"]["bytes"], 2 * weights)
        (kept, *_) = (it for it in report["largest"] if (it["name"] or "").startswith("replay["))
        self.assertEqual((kept["shape"], kept["dtype"]), ([4096, 512], "float32"))
        self.assertIn("before attaching", kept["site"])

    def test_a_leak_is_warned_of_with_its_line_its_holder_and_the_time_left(self):
        job = self.start_case("leak")
        attacher = self.start(PROGRAM, "attach", str(job.pid), "--json", stderr=subprocess.PIPE)
        warning = json.loads(attacher.stderr.readline())["warning"]
        self.assertEqual(warning["site"], f"{CASES.name}:{line_with('leak' + chr(39))} leak")
        self.assertEqual((warning["pid"], warning["bytes_per_iteration"]), (job.pid, 8 * MIB))
        self.assertIn("`replay`", warning["summary"])
        self.assertGreater(warning["seconds_left"], 0)
        (reason, *_) = self.attach(job.pid, "--once")["reasons"]
        self.assertEqual((reason["kind"], reason["site"]), ("leak", warning["site"]))
        job.stdin.close()
        self.assertEqual((job.wait(60), attacher.wait(60)), (0, 0))

    def test_counts_equal_pytorchs_own_in_a_busy_server_at_each_attachment(self):
        for settings in ("", "expandable_segments:True"):
            self.environment["PYTORCH_CUDA_ALLOC_CONF"] = settings
            job = self.start_case("server")
            for _ in range(3):
                print("work", file=job.stdin, flush=True)
                time.sleep(0.2)
                detach = self.follow(job.pid)
                counts = json.loads(self.ask(job, "pause"))
                report = detach()
                figures = report["figures"]
                self.assertEqual([figures["final_used"], figures["final_committed"]], counts)
                self.assertFalse([note for note in report["notes"] if "lost" in note])
                time.sleep(0.5)
                self.assertEqual(self.ask(job, "trackers"), "0")

    def test_new_segments_are_pytorchs_and_its_own_history_gives_lines(self):
        job = self.start_case("segments")
        for _ in range(4):
            report = self.attach(job.pid, "--once")
            self.assertEqual({site.split()[0] for site, _ in report["sites"]}, {ALLOCATING_LINE})
            listed = sum(size for _, size in report["sites"])
            self.assertEqual(listed, report["figures"]["final_used"])

    def test_an_oom_is_explained_by_the_limit_that_was_set_before(self):
        job = self.start_case("out_of_memory")
        attacher = self.start(PROGRAM, "attach", str(job.pid), "--json", "--plain")
        while "attach" not in self.run_command("cat", f"/proc/{job.pid}/maps").stdout:
            time.sleep(0.1)
        self.attach(job.pid, "--once")
        self.ask(job)
        report = json.loads(attacher.communicate(timeout=60)[0])
        self.assertEqual(
            (report["cause"], report["requested_bytes"]), ("allocator-limit", 1000 * MIB)
        )
        self.assertEqual(report["largest"][0]["name"], "weights")

    def check_ranges(self, report):
        ranges = dict(report["ranges"])
        self.assertEqual((ranges["load"], ranges["load > decode"]), (100 * MIB, 200 * MIB))
        self.assertEqual(ranges["learn"], 80 * MIB)

    def test_ranges_own_their_blocks_and_their_wrappers_go_with_us(self):
        job = self.start_case("ranges")
        detach = self.follow(job.pid)
        self.assertEqual(self.ask(job), "2.0 4.0")
        self.assertEqual(job.stdout.readline(), "InstanceOnly\n")
        self.check_ranges(detach())
        time.sleep(0.5)
        self.assertEqual(self.ask(job), "function")

    def test_run_has_the_same_ranges(self):
        command = (PROGRAM, "run", "--json", "--", PYTHON, CASES, "ranges")
        output, errors = self.start(*command, stderr=subprocess.PIPE).communicate("\n\n", 300)
        self.assertIn("2.0 4.0", output)
        self.check_ranges(json.loads(errors.splitlines()[-1]))

    def test_a_test_owns_what_it_allocates(self):
        (self.scratch / "test_kept.py").write_text(TESTS)
        pytest = (PYTHON, "-m", "pytest", "-p", "no:cacheprovider", self.scratch / "test_kept.py")
        errors = self.run_command(PROGRAM, "run", "--json", "--", *pytest).stderr
        expected = [["test_kept.py::test_large", 90 * MIB], ["test_kept.py::test_small", 10 * MIB]]
        self.assertEqual(json.loads(errors.splitlines()[-1])["ranges"], expected)

    def test_a_launchers_ranks_are_taken(self):
        torchrun = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
        job = self.start(*torchrun, CASES, "rank", stderr=subprocess.DEVNULL)
        self.assertEqual(job.stdout.read(6).split(), ["up", "up"])
        ranks = self.attach(job.pid, "--once")["ranks"]["rows"]
        self.assertEqual([rank["rank"] for rank in ranks], [0, 1])
        first = ranks[0]["track"].split()[1].rstrip(",")
        detach = self.follow(first)
        report = self.attach(job.pid, "--once")
        self.assertEqual((report["ranks"], report["figures"]["final_used"]), (None, 100 * MIB))
        self.assertIn(f"A rank is missing: cannot attach to {first}: another", str(report["notes"]))
        detach()

    def test_an_idle_kernel_shows_its_traceback_and_then_its_cells(self):
        notebook = self.start(PYTHON, CASES, "kernel", stderr=subprocess.DEVNULL)
        pid = int(notebook.stdout.readline())
        cells = ("import torch", EXPERIMENT, "experiment(4096)")
        statuses = [self.ask(notebook, json.dumps(cell)) for cell in cells]
        self.assertEqual(statuses, ["ok", "ok", "error"])
        report = self.attach(pid, "--once")
        (keeper,) = report["keepers"]
        self.assertEqual(keeper["bytes"], 256 * MIB)
        self.assertIn("`sys.last_traceback` (IndexError at Cell In[2]:3)", keeper["held_by"])
        self.assertIn("sys.last_traceback = ", report["advice"][0])

        detach = self.follow(pid)
        self.assertEqual(self.ask(notebook, json.dumps("experiment(8192)")), "error")
        report = detach()
        self.assertEqual(report["ranges"], [["Cell In[4]", 1024 * MIB]])
        self.assertTrue(report["sites"][0][0].startswith("Cell In[2]:2"), report["sites"])
        self.assertIn(b"return layers[9]", (self.scratch / "attached.rec").read_bytes())
        notebook.stdin.close()
        notebook.wait(60)
