"""Native code that lets Python handle its signals, so that Ctrl-C stops an endless loop."""

import threading

import numpy as np

from fastad.common.forks import in_child
from fastad.kernels.cpu.emitter import ENTRY

SYMBOL, MAIN_THREAD = "fastad_check_signals", "fastad_main_thread"

# Only the main thread has signals. Another, as in `prange`, might wait for the GIL for ever.
main_thread = np.array([threading.main_thread().ident], np.uint64)
in_child(lambda: main_thread.fill(threading.get_ident()))

# Is not zero if a handler has raised. A thread's number has only 32 bits on Windows.
SOURCE = f"""
@{MAIN_THREAD} = external global i64
declare i32 @PyThread_get_thread_ident()
declare i32 @PyGILState_Ensure()
declare i32 @PyErr_CheckSignals()
declare void @PyGILState_Release(i32)

define i32 @{ENTRY}() nounwind {{
  %thread = call i32 @PyThread_get_thread_ident()
  %main = load i32, ptr @{MAIN_THREAD}
  %is_main = icmp eq i32 %thread, %main
  br i1 %is_main, label %check, label %skip
check:
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  ret i32 %status
skip:
  ret i32 0
}}
"""
