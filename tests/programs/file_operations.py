"""Does seeded random file operations, and prints what each one observes.

`make` builds a tree for each seed in the working folder, `change` works in those trees, and `show`
prints them. The output names no absolute path, so two copies can be compared.
"""

import errno
import os
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile

SEEDS = range(int(os.environ.get("SEEDS", "40")))
STEPS = 120
NAMES = "abc"


def tree(path, with_times=False):
    status = os.lstat(path)
    own = (oct(status.st_mode), with_times and status.st_ctime_ns)
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if stat.S_ISDIR(status.st_mode):
        names = sorted(os.listdir(path))
        return own, {name: tree(f"{path}/{name}", with_times) for name in names}
    return own, read(path)


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, mode, text):
    with open(path, mode) as file:
        file.write(text)


def through_descriptor(path, use):
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)


def inside(path, work):
    start = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), start), work()
    finally:
        os.chdir(start)


def save_by_rename(path, text):
    write(f"{path}.part", "w", text)
    os.replace(f"{path}.part", path)


def move_from_temporary(path, text):
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/new")
        write(f"{folder}/new/a", "w", text)
        os.rename(f"{folder}/new", path)


def add_row(path):
    with sqlite3.connect(f"{path}.db") as database:
        database.execute("create table if not exists steps (loss)")
        database.execute("insert into steps values (1)")
        rows = database.execute("select count(*) from steps").fetchall()
    database.close()
    os.remove(f"{path}.db")
    return rows


def kinds_in(path):
    return sorted((it.name, it.is_symlink(), it.is_dir()) for it in os.scandir(path))


def shell(script, *paths):
    return subprocess.run(["sh", "-c", script, "sh", *paths], capture_output=True).returncode


# Each takes two paths and a text. No link leads upwards, so none can leave its tree.
OPERATIONS = {
    "write": lambda path, _, text: write(path, "w", text),
    "append": lambda path, _, text: write(path, "a", text),
    "update": lambda path, _, text: write(path, "r+", text),
    "create": lambda path, _, text: write(path, "x", text),
    "save": lambda path, _, text: save_by_rename(path, text),
    "read": lambda path, *_: read(path),
    "truncate": lambda path, *_: os.truncate(path, 2),
    "mkdir": lambda path, *_: os.mkdir(path),
    "makedirs": lambda path, *_: os.makedirs(path, exist_ok=True),
    "rmdir": lambda path, *_: os.rmdir(path),
    "unlink": lambda path, *_: os.unlink(path),
    "rmtree": lambda path, *_: shutil.rmtree(path),
    "rename": lambda path, other, _: os.rename(path, other),
    "symlink": lambda path, other, _: os.symlink(other, path),
    "link": lambda path, other, _: os.link(path, other),
    "copy": lambda path, other, _: shutil.copy2(path, other),
    "chmod": lambda path, *_: os.chmod(path, 0o750),
    "fchmod": lambda path, *_: through_descriptor(path, lambda it: os.fchmod(it, 0o705)),
    "utime": lambda path, *_: (os.utime(path, (5, 5)), os.stat(path).st_mtime),
    "mkdirat": lambda path, *_: through_descriptor(path, lambda it: os.mkdir("a", dir_fd=it)),
    "chdir": lambda path, _, text: inside(path, lambda: write("b", "a", text)),
    "parent": lambda path, *_: sorted(os.listdir(f"{path}/..")),
    "scandir": lambda path, *_: kinds_in(path),
    "access": lambda path, *_: os.access(path, os.W_OK),
    "realpath": lambda path, *_: os.path.relpath(os.path.realpath(path)),
    "temporary": lambda path, _, text: move_from_temporary(path, text),
    "sqlite": lambda path, *_: add_row(path),
    "remake": lambda path, *_: shell('rm -rf "$1" && mkdir "$1"', path),
    "mv": lambda path, other, _: shell('mv "$1" "$2"', path, other),
}


def make(folder, chance, depth=0):
    os.mkdir(folder)
    for name in NAMES:
        path, kind = f"{folder}/{name}", chance.random()
        if kind < 0.75 - 0.25 * depth:
            make(path, chance, depth + 1)
        elif kind < 0.8:
            write(path, "w", f"real {path}")
        elif kind < 0.9:
            os.symlink(chance.choice(NAMES), path)


def change(chance):
    for step in range(STEPS):
        paths = ["/".join(chance.choices(NAMES, k=chance.choice([1, 2, 2, 3]))) for _ in range(2)]
        name = chance.choice(list(OPERATIONS))
        try:
            seen = OPERATIONS[name](*paths, f"step {step}")
        except (OSError, sqlite3.Error) as error:
            seen = errno.errorcode.get(getattr(error, "errno", None), "failed")
        print(name, *paths, seen)
    print(tree("."))


for seed in SEEDS:
    if sys.argv[1] == "make":
        make(f"tree{seed}", random.Random(seed))
    elif sys.argv[1] == "change":
        inside(f"tree{seed}", lambda seed=seed: change(random.Random(-seed)))
    else:
        print(tree(f"tree{seed}", with_times=True))
