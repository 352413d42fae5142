"""Native code as a built-in function of Python, which is several times faster than ctypes."""

import ctypes
from collections.abc import Callable
from functools import cache

from fastad.kernels.cpu.emitter import ENTRY
from fastad.kernels.cpu.loading import load_source
from fastad.kernels.runtime.jitted import load_jitted

_METH_FASTCALL = 0x80

# Calls the address that it has as `self` on three integers, without the GIL. A loop that has
# failed may have left the exception of a signal's handler.
_SOURCE = f"""
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyErr_Occurred()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define internal i64 @argument(ptr %arguments, i64 %position) nounwind {{
  %slot = getelementptr ptr, ptr %arguments, i64 %position
  %object = load ptr, ptr %slot
  %value = call i64 @PyLong_AsLongLong(ptr %object)
  ret i64 %value
}}

define ptr @{ENTRY}(ptr %self, ptr %arguments, i64 %count) nounwind {{
  %address = call i64 @PyLong_AsLongLong(ptr %self)
  %function = inttoptr i64 %address to ptr
  %a = call i64 @argument(ptr %arguments, i64 0)
  %b = call i64 @argument(ptr %arguments, i64 1)
  %c = call i64 @argument(ptr %arguments, i64 2)
  %thread = call ptr @PyEval_SaveThread()
  %status = call i64 %function(i64 %a, i64 %b, i64 %c)
  call void @PyEval_RestoreThread(ptr %thread)
  %failed = icmp sgt i64 %status, 0
  br i1 %failed, label %ask, label %answer
ask:
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  br i1 %raised, label %raise, label %answer
raise:
  ret ptr null
answer:
  %result = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %result
}}
"""


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def load_builtin(module: str) -> Callable[[int, int, int], int]:
    """A built-in that calls the `entry` of a jitted module, with no check of its arguments."""
    entry, wrapper = load_jitted(module), load_source(_SOURCE)
    definition = _MethodDef(b"entry", wrapper.address, _METH_FASTCALL, None)
    # Python reads the definition until the function is freed, which may be very late in its exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((entry, wrapper, definition)))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = make(("PyCFunction_NewEx", ctypes.pythonapi))
    return new_function(ctypes.addressof(definition), entry.address, None)
