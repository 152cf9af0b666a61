"""Holds one array in each way, and prints what a heap scan says about it. Runs on the stand-in JAX.

Each statement that a scan gives for the array is then run, and must free it.
"""

import gc
import json
import sys
import sysconfig
import types
import weakref

import jax
from gpumem_hook import roots, routine

PRELUDE = "import collections, functools, sys, threading, types\nBox = types.SimpleNamespace\n"
FAILS = "def fail():\n    net = [new()]\n    raise KeyError\n"
FIXTURE = """
def cache(name, value):
    fixture = type('FixtureDef', (), {'__module__': '_pytest.fixtures', 'finish': cache})()
    fixture.argname, fixture.cached_result = name, (value, 0, None)
    stack = {'session': ([functools.partial(fixture.finish)], None)}
    hook = type('Hook', (), {'__module__': '_pytest.assertion.rewrite'})()
    hook.session = Box(_setupstate=Box(stack=stack))
    sys.meta_path.append(hook)
"""
CASES = {
    "variable": "x = new()",
    "two variables": "outputs = Box(loss=new()); loss = outputs.loss",
    "shared container": "first = [new()]; second = Box(rows=first)",
    "key": "checkpoint = {'model.layers.10.self_attn.q_proj.weight': new()}",
    "dictionary with attributes": """
class Output(collections.OrderedDict): pass
outputs = Output(); outputs.logits = outputs['logits'] = new()""",
    "container": "engine = Box(active={'a': Box(keys=[new()])}); same = engine",
    "tuple": "outputs = Box(hidden=(0, new()))",
    "slot": "class Pair: __slots__ = ('left',)\npair = Pair(); pair.left = new()",
    "cache key": "@functools.lru_cache(8)\ndef embed(encoder): pass\nembed(frozenset([new()]))",
    "unbounded cache key": "@functools.cache\ndef embed(encoder): pass\nembed(new())",
    "cache value": """
class Model:
    @functools.cache
    def mask(self): return new()
Model().mask()""",
    "variable and cache": "@functools.cache\ndef table(): return new()\nrows = [[table()]]",
    "closure": """
def make():
    seen = [new()]
    def hook(): return seen
    return hook
net = Box(hooks={0: make()})""",
    "method": "class Net:\n    def run(self): pass\nrun = Net().run; run.__self__.weight = new()",
    "partial": "step = functools.partial(print, new())",
    "default": "def log(rows=[]): rows.append(new())\nlog()",
    "class": "class Net: table = new()",
    "module": """
sys.modules['helpers'] = helpers = types.ModuleType('helpers')
helpers.__file__, helpers.cache = '/home/helpers.py', [new()]""",
    "generator": "def rows():\n    x = new()\n    yield\nstream = rows(); next(stream)",
    "stored exception": FAILS + "try: fail()\nexcept KeyError as error: errors = [error]",
    "last traceback": FAILS
    + "try: fail()\nexcept KeyError: _, sys.last_value, sys.last_traceback = sys.exc_info()",
    "handled exception": FAILS + "try: fail()\nexcept KeyError: scan()",
    "local": "def main():\n    batch = new()\n    scan()\nmain()",
    "two scopes": "def step(x): scan()\ndef main():\n    batch = new()\n    step(batch)\nmain()",
    "self": """
class Loop:
    def run(self):
        self.state = new()
        scan()
Loop().run()""",
    "other thread": """
made, done = threading.Event(), threading.Event()
def work():
    batch = new()
    made.set(); done.wait()
worker = threading.Thread(target=work); worker.start()
made.wait(); scan(); done.set(); worker.join()""",
    "library's call": """
exec(compile('def loop():\\n    kept = [new()]\\n    scan()', '/site-packages/x.py', 'exec'))
loop()""",
    "library's global": "threading.kept = [new()]",
    "library's object": "class Pool: pass\nthreading.kept = Pool(); threading.kept.rows = [new()]",
    "IPython's history": """
shell = Box(user_ns_hidden={'Out': {4: new()}})
shell.user_ns_hidden |= {'_': shell.user_ns_hidden['Out'][4], '_4': shell.user_ns_hidden['Out'][4]}
globals().update(shell.user_ns_hidden)
sys.modules['IPython.core.interactiveshell'] = Box(InteractiveShell=Box(_instance=shell))
scan(); del sys.modules['IPython.core.interactiveshell']""",
    "fixture": FIXTURE + "cache('model', [new()]); scan(); sys.meta_path.pop()",
    "argument and fixture": FIXTURE
    + "def test(data): cache('data', data); scan()\ntest(new()); sys.meta_path.pop()",
}


def run(source):
    references, rows = [], []

    def new():
        array = jax.Array(1024)
        references.append(weakref.ref(array))
        return array

    def scan():
        (scanner,) = routine.scans.scanners
        results = []
        scanner.request("scan", scanner.describe(), roots.find_roots(scanner.channel), results)
        rows.extend(it for it in json.loads(results[0]) if it["address"] == references[0]().address)

    sys.modules["__main__"] = module = types.ModuleType("__main__")
    vars(module).update(new=new, scan=scan)
    exec(PRELUDE + source, vars(module))  # noqa: S102
    if not rows:
        scan()
        if not rows:
            return "not found"
        if "release" in rows[0]:
            exec(rows[0]["release"], vars(module))  # noqa: S102
            # Without the GIL, only the collector frees a module's functions and classes.
            if sysconfig.get_config_var("Py_GIL_DISABLED"):
                gc.collect()
            assert references[0]() is None, (source, rows)
    fields = ("holder", "held", "name", "release", "function")
    return " | ".join(rows[0].get(field, "") for field in fields).rstrip(" |")


def main():
    gc.disable()
    for case, source in CASES.items():
        print(f"{case}: {run(source)}")


main()
