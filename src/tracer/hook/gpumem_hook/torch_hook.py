"""Follows PyTorch: by a tracker in the library if that can be done, or else by its own history."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

from . import collector, debugging, errors, measuring, routine, torch_ranges
from .channel import Channel, Unsupported
from .frames import current_stack
from .scan import ArrayGetters, HeapScanner
from .torch_recorder import HistoryRecorder, StateResender, blocks_snapshot, whole_state
from .torch_tracker import TraceTracker, follow_autograd, name_modules

CONF_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
REJECTING = "throw_on_cudamalloc_oom"
REJECTION = r"preemptively rejected.* Requested size: (\d+(?:\.\d+)?) (bytes|[KMG]iB)"
UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
HALF_LAST_DIGIT = 0.005
OOM_NOT_READ = "A PyTorch OOM was not read"
BY_HISTORY = (
    "Tensors come from PyTorch's own history, read at an OOM and at exit, so they have no times "
    "or modules, and until then its segments show as the driver's blocks"
)


def allocator_settings(torch: Any) -> str:
    if hasattr(torch._C, "_accelerator_getAllocatorSettings"):
        return str(torch._C._accelerator_getAllocatorSettings())
    return next((os.environ[name] for name in CONF_VARIABLES if name in os.environ), "")


def has_cache(torch: Any) -> bool:
    has_started = torch.version.cuda and torch.cuda.is_initialized()
    return bool(has_started and torch.cuda.get_allocator_backend() == "native")


def limit_of(torch: Any, device: int, fraction: float) -> dict[str, Any]:
    # PyTorch may start NVML to give the properties, which is slow.
    allowed = None
    if fraction < 1:
        allowed = int(fraction * torch.cuda.get_device_properties(device).total_memory)
    return {"device": device, "allowed": allowed}


def existing_state(torch: Any) -> dict[str, Any]:
    if not has_cache(torch):
        return {}
    history = whole_state(torch)
    fraction_on = getattr(torch._C, "_cuda_getMemoryFraction", lambda _device: 1)
    devices = [part["device"] for part in history["devices"]]
    limits = [limit_of(torch, device, fraction_on(device)) for device in devices]
    return {"torch": {"conf": allocator_settings(torch), "history": history, "limits": limits}}


def segments_of(torch: Any) -> list[tuple[int, int]]:
    found = blocks_snapshot(torch)["segments"] if has_cache(torch) else ()
    return [(segment["address"], segment["total_size"]) for segment in found]


@lru_cache(maxsize=None)
def scanner_for(torch: Any, channel: Channel) -> HeapScanner:
    """The getters are those of the base class in C, so no subclass's own code runs."""
    base = torch.Tensor.__mro__[-2]

    def getter(name: str) -> object:
        return vars(base)[name].__get__

    def describe(is_routine: bool = False) -> ArrayGetters | None:
        if not torch.cuda.is_initialized() or torch.cuda._is_in_bad_fork():
            return None
        conditions: dict[tuple[object, ...], int] = {
            (getter("is_cuda"),): 1,
            (getter("is_nested"),): 0,
        }
        # Asking for the address of a lazy copy would copy its data.
        if hasattr(torch._C, "_is_cow_tensor"):
            conditions[(torch._C._is_cow_tensor,)] = 0
        return ArrayGetters(
            torch.Tensor,
            address=base.data_ptr,
            item_size=base.element_size,
            shape=getter("shape"),
            dtype=getter("dtype"),
            offset=base.storage_offset,
            unless_overridden=("__torch_dispatch__",),
            conditions=conditions,
        )

    getters = map(getter, ("is_leaf", "grad", "_base", "grad_fn"))
    owners = (torch.nn.Module, torch.optim.Optimizer, *getters)
    return HeapScanner(channel, "PyTorch", describe, owners, torch._C.DisableTorchFunction)


class TorchHook:
    """Connects PyTorch's allocator to the library, and reports its OOMs with a heap scan."""

    def __init__(self, torch: Any, channel: Channel) -> None:
        self.torch = torch
        self.channel = channel
        self.scanner = scanner_for(torch, channel)
        debugging.list_variables_of(self.scanner, channel)
        routine.scans.add(self.scanner, channel)
        self.tracker: TraceTracker | None = None
        self.recorder: HistoryRecorder | None = None
        # These notes are sent only if the program goes on to use CUDA.
        self.notes: list[str] = []
        self.is_connected = False
        try:
            self.tracker = TraceTracker(torch, channel)
        except (Unsupported, OSError) as reason:
            self.notes.append(f"{BY_HISTORY} ({reason}).")
            self.recorder = HistoryRecorder(torch, channel)
            return
        # The tests run now, before the program can have set a mode or a hook that would see them.
        for loss, check in (("module", name_modules), ("autograd node", follow_autograd)):
            try:
                check(torch, channel)
            except Exception as reason:  # noqa: BLE001 - A new version may fail in any way.
                self.notes.append(f"Tensors do not have their {loss} ({reason}).")

    def start(self) -> None:
        """Runs once the program has started CUDA, and again at each later attachment."""
        # With another allocator there is no cache, and the driver's calls show each tensor.
        if self.torch.cuda.get_allocator_backend() != "native":
            return
        for note in self.notes:
            self.channel.send("note", note)
        conf = allocator_settings(self.torch)
        resender = StateResender(self.torch, self.channel)
        resend = self.observer("PyTorch's blocks were not read", resender.after_loss)
        if self.tracker and not self.channel.attempt(
            BY_HISTORY, partial(self.tracker.attach, resend)
        ):
            self.tracker, self.recorder = None, HistoryRecorder(self.torch, self.channel)
        if not self.is_connected:
            self.is_connected = True
            self.connect(conf)
        self.channel.send("torch_starts", {"conf": conf, "is_tracked": self.recorder is None})
        if self.recorder:
            self.recorder.start()

    def connect(self, conf: str) -> None:
        """PyTorch has no way to undo any of this."""
        torch = self.torch
        if self.tracker:
            devices = torch._C._cuda_getDeviceCount()
            self.channel.on_detach.append(partial(self.tracker.let_go, devices))
        if self.recorder:
            atexit.register(self.read_history)
            self.channel.on_report.append(self.read_history)
            self.channel.on_detach.append(self.recorder.stop)
        torch._C._cuda_attach_out_of_memory_observer(self.observer(OOM_NOT_READ, self.report_oom))
        self.channel.call("hook_pauses_at_oom")
        if REJECTING in conf:
            observe = self.observer(OOM_NOT_READ, self.report_rejection)
            errors.watch_constructor(
                torch.cuda.OutOfMemoryError, partial(notice_rejection, observe)
            )

    def read_history(self) -> None:
        if self.recorder and not self.torch.cuda._is_in_bad_fork():
            self.recorder.read()

    def observer(self, loss: str, report: Any) -> Any:
        """Under torch.compile, Dynamo would try to compile the hook's own functions. It passes over
        this one, which has only numbers in it."""
        channel = self.channel
        set_compiler = self.torch._C._dynamo.eval_frame.set_eval_frame

        def observe(*figures: int) -> None:
            compiler = set_compiler(None)
            try:
                with collector.PausedCollector():
                    channel.attempt(loss, lambda: report(*figures))
            finally:
                set_compiler(compiler)

        return observe

    def send_oom(self, device: int, needed: int, allowed: int, **more: int) -> None:
        if self.recorder:
            self.recorder.read()
        total = self.torch.cuda.get_device_properties(device).total_memory
        oom = {"device": device, "needed": needed, "allowed": allowed, "total": total}
        self.channel.send("torch_failure", {**oom, **more, "stack": current_stack()})
        self.scanner.scan()
        debugging.pause_at_oom(self.channel)

    def report_oom(self, device: int, needed: int, allowed: int, free: int) -> None:
        self.send_oom(device, needed, allowed, free=free)

    def report_rejection(self, needed: int, rounding: int) -> None:
        cuda = self.torch.cuda
        device = cuda.current_device()
        total = cuda.get_device_properties(device).total_memory
        allowed = int(cuda.get_per_process_memory_fraction(device) * total)
        self.send_oom(device, needed, allowed, rounding=rounding)


def notice_rejection(observe: Callable[[int, int], None], error: BaseException) -> None:
    """A rejected request leaves no trace entry, and observers hear of it late, with no stack."""
    found = re.search(REJECTION, str(error))
    if found and errors.mark_seen(error):
        unit = UNITS[found[2]]
        observe(round(float(found[1]) * unit), round(HALF_LAST_DIGIT * unit))


def watch_limit(torch: Any, channel: Channel) -> None:
    """`set_per_process_memory_fraction` calls this function, and leaves no entry in a history."""
    set_fraction = torch._C._cuda_setMemoryFraction

    @wraps(set_fraction)
    def set_and_report(fraction: float, device: int) -> None:
        set_fraction(fraction, device)
        loss = "PyTorch's memory fraction is not known"
        channel.attempt(
            loss, lambda: channel.send("torch_limit", limit_of(torch, device, fraction))
        )

    channel.patch(torch._C, "_cuda_setMemoryFraction", set_and_report)


def install(torch: Any, channel: Channel) -> None:
    if not torch.version.cuda:
        return
    hook = TorchHook(torch, channel)
    torch.cuda._lazy_call(lambda: channel.attempt("Tensors were not traced", hook.start))
    channel.on_attach.append(lambda: hook.start() if torch.cuda.is_initialized() else None)
    watch_limit(torch, channel)
    channel.attempt(
        "`record_function` gives no ranges", lambda: torch_ranges.install(torch, channel)
    )
    if measuring.is_measuring(channel):
        measuring.support_fraction_setting(torch)
        measuring.StepCounter(torch, partial(measuring.mark_awaited, channel))
        errors.watch_constructor(
            torch.cuda.OutOfMemoryError, partial(measuring.hold_if_fatal, channel=channel)
        )
