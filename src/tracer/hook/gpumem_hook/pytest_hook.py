"""Names the test that pytest is running, as the outermost range."""

from __future__ import annotations

import os
from functools import wraps
from typing import Any

from .channel import Channel, as_c_text


def install(runner: Any, channel: Channel) -> None:
    """pytest calls this function as each stage of a test begins, and after the last."""
    update = runner._update_current_test_var

    def name_test() -> None:
        # The variable is `tests/test_x.py::test_y[case] (call)`.
        path, separator, rest = os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")
        name = os.path.basename(path) + separator + rest.rpartition(" (")[0]
        channel.call("set_outermost_range", as_c_text(name))

    @wraps(update)
    def update_and_name(*arguments: Any, **named: Any) -> None:
        update(*arguments, **named)
        name_test()

    channel.patch(runner, "_update_current_test_var", update_and_name)
    channel.on_attach.append(name_test)
    name_test()
