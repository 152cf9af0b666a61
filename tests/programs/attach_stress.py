"""Attaches to busy programs at random moments, kills the attacher at random, and checks that each
program ends as it does when it is left alone. It starts every process that it attaches to.

The stand-ins must be on LD_LIBRARY_PATH and PYTHONPATH, as tests/standins/build.sh lays them out.
Usage: attach_stress.py GPUMEM_TUI PYTHON ATTACHMENTS SEED
"""

import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import busy_cases

PROGRAM = str(Path(busy_cases.__file__))
PATIENCE = 60
MOST_IN_ONE_PROCESS = 4
# These are in seconds. The shortest is for an attacher that is to die before the agent runs.
KILL_WITHIN = (0.03, 0.12, 0.5)
MODES = (["--once"], ["--for", "20ms"], ["--for", "150ms"])
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def ending_of(process):
    """Closes the program's input, which asks it to end."""
    try:
        return *process.communicate(b"", timeout=PATIENCE), process.returncode
    except subprocess.TimeoutExpired:
        sys.exit(f"{process.args} hangs as PID {process.pid}")


def attach(binary, process, chance, is_ending=False):
    """Returns what came of it."""
    command = [binary, "attach", str(process.pid), "--json", *chance.choice(MODES)]
    attacher = subprocess.Popen(command, **PIPES)
    if is_ending or chance.random() < 0.5:
        time.sleep(chance.uniform(0, chance.choice(KILL_WITHIN)))
        if is_ending:
            return attacher
        attacher.kill()
    _, errors = attacher.communicate(timeout=PATIENCE)
    if attacher.returncode > 0:
        sys.exit(f"{command} failed on {process.args}: {errors.decode()}")
    return "killed" if attacher.returncode else "detached"


def main(binary, python, attachments, seed):
    chance, outcomes, expected = random.Random(seed), Counter(), {}
    cases = [case.__name__ for case in busy_cases.CASES]
    for number in range(attachments):
        if outcomes.total() >= attachments:
            break
        case = cases[number % len(cases)]
        command = [python, PROGRAM, case]
        if case not in expected:
            expected[case] = ending_of(subprocess.Popen(command, **PIPES))
            assert expected[case][1:] == (b"", 0), expected[case]
        is_allowed = chance.random() < 0.2
        launcher = [binary, "attach", "--allow", "--"] if is_allowed else []
        process = subprocess.Popen(launcher + command, bufsize=0, **PIPES)
        first_line = process.stdout.readline()
        for _ in range(chance.randint(1, MOST_IN_ONE_PROCESS)):
            time.sleep(chance.uniform(0, 0.03))
            outcomes[attach(binary, process, chance)] += 1
        last = attach(binary, process, chance, is_ending=True) if chance.random() < 0.4 else None
        output, *rest = ending_of(process)
        if last:
            last.communicate(timeout=PATIENCE)
            outcomes["at its exit"] += 1
        if (first_line + output, *rest) != expected[case]:
            sys.exit(f"{process.args} gave {(first_line + output, *rest)}, not {expected[case]}")
    print(f"{outcomes.total()} attachments: {dict(sorted(outcomes.items()))}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
