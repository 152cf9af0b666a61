"""Stops stepped.py on a real PyTorch. See run.sh."""

import json
import os
import pty
import select
import signal
import subprocess
import time
import unittest

from standins import HAS_TRACKER, HERE, MIB, PROGRAM, PYTHON, OnStandins

STEPPED = HERE / "stepped.py"
PATIENCE = 120


def place_of(comment):
    lines = enumerate(STEPPED.read_text().splitlines(), 1)
    (number,) = (n for n, line in lines if line.endswith(f"# {comment}"))
    return f"stepped.py:{number}"


def rows_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def by_name(row):
    return {each["name"]: each for each in reversed(row["variables"])}


@unittest.skipUnless(HAS_TRACKER, "allocations are only read from PyTorch's history")
class Debugging(OnStandins):
    def untraced(self, case):
        return json.loads(self.run_command(PYTHON, STEPPED, case).stdout)

    def debug(self, commands, case):
        """What the commands printed. The program has to print what it does untraced."""
        words = ["--json", "-x", commands, "--force", "--record", self.scratch / "r.rec"]
        done = self.run_command(PROGRAM, "debug", *words, "--", PYTHON, STEPPED, case)
        *rows, printed = rows_of(done)
        self.assertEqual(printed, self.untraced(case))
        return rows

    def test_each_move_and_breakpoint_stops_where_it_does_in_the_recording(self):
        commands = (
            "next phase 3; step 3; next 2; back; next iteration; break module stages.1; c; "
            f"delete; break {place_of('scratch')}; c; free; delete; break used > 460MiB; c"
        )
        live = self.debug(commands, "train")
        again = self.run_command(PROGRAM, "debug", "--json", "-x", commands, self.scratch / "r.rec")
        fields = ("event", "action", "bytes", "used", "line", "phase")
        self.assertEqual(
            *([[row[f] for f in fields] for row in it] for it in (live, rows_of(again)))
        )
        # A parameter's module is learnt only by a later heap scan.
        self.assertEqual(
            *(
                [row["module"] for row in it if row["phase"] != "setup"]
                for it in (live, rows_of(again))
            )
        )
        module, scratch, free, level = live[-4:]
        self.assertEqual(module["module"], "stages.1")
        self.assertEqual((scratch["bytes"], free["bytes"]), (201 * MIB, 201 * MIB))
        self.assertEqual(free["action"], "free")
        self.assertTrue(level["used"] - level["bytes"] <= 460 * MIB < level["used"])

    def test_a_module_is_known_by_its_path_in_the_first_forward_pass(self):
        (row,) = self.debug("break module stages.0; continue", "train")
        self.assertEqual((row["module"], row["bytes"]), ("stages.0", 64 * MIB))
        self.assertEqual(row["used"], (8 + 64 + 64) * MIB)

    def test_the_line_that_calls_backward_stops_in_its_own_pass(self):
        place = place_of("second backward")
        *stops, variables = self.debug(f"break {place}; c; c; c; variables", "train")
        self.assertEqual({(row["line"], row["phase"]) for row in stops}, {(place, "backward")})
        self.assertEqual(stops[1]["node"], "SinBackward0")
        self.assertIn("cases.py:", stops[1]["forward_site"])
        self.assertIn("backward pass", variables["note"])
        self.assertEqual(by_name(variables)["data"]["bytes"], 64 * MIB)

    def test_variables_have_their_shape_type_and_bytes(self):
        _, variables = self.debug(f"break {place_of('scratch')}; continue; variables", "train")
        named = by_name(variables)
        data = named["data"]
        self.assertEqual((data["shape"], data["dtype"]), ([16, 1024, 1024], "float32"))
        self.assertEqual((data["bytes"], data["function"]), (64 * MIB, "train"))
        (model,) = (each for name, each in named.items() if name.startswith("net"))
        self.assertEqual((model["bytes"], model["tensors"]), (8 * MIB, 2))

    def test_an_oom_stops_before_the_exception_unwinds(self):
        failure, variables = self.debug("break oom; continue; variables", "runs_out")
        self.assertEqual((failure["action"], failure["bytes"]), ("oom", 9000 * MIB))
        first = variables["variables"][0]
        self.assertEqual((first["name"], first["bytes"]), ("kept['rows']", 4 * MIB))

    def test_each_thread_stops_at_its_own_allocation_and_no_step_is_skipped(self):
        rows = self.debug("break size >= 200MiB; c; variables; c; c; step 40", "threads")
        sizes = sorted(row["bytes"] // MIB for row in (rows[0], *rows[2:4]))
        self.assertEqual(sizes, [200, 300, 400])
        commands = f"goto {rows[3]['event']}; step 40"
        again = self.run_command(PROGRAM, "debug", "--json", "-x", commands, self.scratch / "r.rec")
        self.assertEqual(*([row["event"] for row in it] for it in (rows[3:], rows_of(again))))

    def test_threads_that_are_stopped_go_on_when_the_screen_is_killed(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        subprocess.run(["stty", "rows", "40", "cols", "120"], stdin=theirs, check=True)
        output = self.scratch / "printed"
        program = ["sh", "-c", f'exec "$0" "$1" threads > {output}', PYTHON, STEPPED]
        screen = subprocess.Popen(
            [PROGRAM, "debug", "--", *program],
            env={**self.environment, "TERM": "xterm-256color"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        self.addCleanup(os.close, theirs)
        deadline = time.monotonic() + PATIENCE

        def wait_for(is_done):
            shown = b""
            while not is_done(shown):
                self.assertLess(time.monotonic(), deadline, shown[-2000:])
                if select.select([ours], [], [], 0.05)[0]:
                    shown += os.read(ours, 1 << 16)

        wait_for(lambda shown: b"Events" in shown)
        os.write(ours, b":break size >= 200MiB; continue\r")
        wait_for(lambda shown: b"00.0 MiB" in shown)
        self.assertEqual(output.read_text(), "")
        screen.send_signal(signal.SIGKILL)
        screen.wait()
        wait_for(lambda _: output.read_text().endswith("\n"))
        self.assertEqual(json.loads(output.read_text()), self.untraced("threads"))
