"""Starts gpumem-tui's hook in a traced Python, and then gives way to any other sitecustomize.

Every child of the program runs this, so it keeps to syntax that Python 2 reads too. A coverage tool
may have started before it and will want its source later, so this file outlasts the run, and has no
statement that such a tool counts.
"""

if __name__ == "sitecustomize":  # pragma: no cover
    import os
    import sys

    try:
        if "GPUMEM_TRACE_FOLDER" not in os.environ:
            if "GPUMEM_ALLOW_ATTACH" in os.environ and sys.version_info >= (3, 10):
                with open(os.path.join(os.path.dirname(__file__), "standby.py"), "rb") as _file:
                    exec(compile(_file.read(), "<gpumem_hook/standby.py>", "exec"), {})
        elif sys.version_info >= (3, 8):
            _package = type(sys)("gpumem_hook")
            _package.__path__ = [os.path.join(os.environ["GPUMEM_TRACE_FOLDER"], "gpumem_hook")]
            with open(os.path.join(_package.__path__[0], "__init__.py"), "rb") as _file:
                _code = compile(_file.read(), "<gpumem_hook/__init__.py>", "exec")
            sys.modules["gpumem_hook"] = _package
            exec(_code, vars(_package))
            _package.load("start").install(os.environ["GPUMEM_TRACE_FOLDER"])
    except Exception:  # noqa: BLE001, S110
        # The run may be over. If not, the supervisor reports a hook that is silent.
        pass

    # Python imports only the first sitecustomize on the path, so this one steps out of the way.
    _folder = os.path.dirname(os.path.abspath(__file__))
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
