"""Makes Python methods the entry points of a shared library that is loaded in this process."""

import ctypes
import gc
import inspect
import threading
import traceback

from . import build
from .card import Fault, Refusal

_LOCK = threading.RLock()
# Looking up an indirect function gives whatever its resolver returns, here a ctypes callback.
_EXPORT = """
void *{0}_target;
static void *{0}_resolve(void) {{ return {0}_target; }}
void {0}(void) __attribute__((ifunc("{0}_resolve")));
"""


def entry_point(card, method, check, unknown_error):
    """The address of a C function. Parameters without a ctypes annotation are 64-bit words."""

    def call(*arguments):
        with _LOCK:
            # A finalizer that freed memory in the middle of a call would reorder queued work.
            collecting = gc.isenabled()
            gc.disable()
            try:
                card.calls[method.__name__] += 1
                check(method.__name__)
                return method(*arguments) or 0
            except Refusal as refusal:
                if isinstance(refusal, Fault):
                    card.report(f"{method.__name__}: {refusal.message}")
                return refusal.code
            except BaseException:
                card.report(traceback.format_exc())
                return unknown_error
            finally:
                if collecting:
                    gc.enable()

    parameters = inspect.signature(method).parameters.values()
    types = [ctypes.c_uint64 if p.annotation is p.empty else p.annotation for p in parameters]
    callback = ctypes.CFUNCTYPE(ctypes.c_uint64, *types)(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # The bindings keep it for ever.
    return ctypes.cast(callback, ctypes.c_void_p).value


def preload(soname, addresses):
    """Once this is loaded, `dlopen(soname)` finds it without looking at the disk."""
    source = f"// {soname}\n" + "".join(map(_EXPORT.format, addresses))
    library = build.library(source, f"-Wl,-soname,{soname}")
    for name, address in addresses.items():
        ctypes.c_void_p.in_dll(library, f"{name}_target").value = address
