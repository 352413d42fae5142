"""The native side of the thread pool: handing out the parts of a kernel, and waiting for more.

Parts are claimed, not assigned, so a worker that is slow to wake delays nobody.
"""

from enum import IntEnum

from fastad.common.system import YIELD
from fastad.kernels.cpu.emitter import ENTRY

# A worker yields the processor this often after a replay ends, in case another follows at once.
_LINGER = 400


class PoolField(IntEnum):
    """The 64-bit words of a thread pool's state. The two counters have a cache line each."""

    SHARE = 0  # the address of the code below, where the interpreter looks for it
    KERNEL, OPERANDS, PARTS, IS_REPLAYING = range(1, 5)
    SWITCH, FLUSH_BITS = 5, 6  # see `subnormals.py`
    UNCLAIMED, UNFINISHED = 8, 16
    COUNT = 24


_ADDRESSES = "\n".join(
    f"%{field.name.lower()} = getelementptr i64, ptr %pool, i64 {field.value}"
    for field in PoolField
)

# `kernel(pool, kernel, operands)` shares one kernel out. `kernel(pool, 0, 0)` serves as a worker.
SOURCE = f"""
declare i32 @{YIELD}()

define internal void @take_parts(ptr %pool) nounwind {{
  {_ADDRESSES}
  %saved = alloca i64
  br label %look
look:
  %left = load atomic i64, ptr %unclaimed monotonic, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %done
claim:
  %fewer = sub i64 %left, 1
  %outcome = cmpxchg ptr %unclaimed, i64 %left, i64 %fewer acquire monotonic
  %won = extractvalue {{i64, i1}} %outcome, 1
  br i1 %won, label %run, label %look
run:
  %function = load ptr, ptr %kernel
  %pointers = load ptr, ptr %operands
  %total = load i64, ptr %parts
  %part = sub i64 %total, %left
  %change = load ptr, ptr %switch
  %is_exact = icmp eq ptr %change, null
  br i1 %is_exact, label %exactly, label %flushing
exactly:
  call void %function(ptr %pointers, i64 %part, i64 %total)
  br label %ran
flushing:
  %bits = load i64, ptr %flush_bits
  call void %change(ptr %saved, i64 -1, i64 %bits)
  call void %function(ptr %pointers, i64 %part, i64 %total)
  %control = load i64, ptr %saved
  call void %change(ptr %saved, i64 0, i64 %control)
  br label %ran
ran:
  atomicrmw sub ptr %unfinished, i64 1 release
  br label %look
done:
  ret void
}}

define void @{ENTRY}(ptr %pool, ptr %function, ptr %pointers) nounwind {{
start:
  {_ADDRESSES}
  %is_worker = icmp eq ptr %function, null
  br i1 %is_worker, label %serve, label %offer
offer:
  store ptr %function, ptr %kernel
  store ptr %pointers, ptr %operands
  %total = load i64, ptr %parts
  store atomic i64 %total, ptr %unfinished monotonic, align 8
  store atomic i64 %total, ptr %unclaimed release, align 8
  call void @take_parts(ptr %pool)
  br label %wait
wait:
  %running = load atomic i64, ptr %unfinished acquire, align 8
  %finished = icmp eq i64 %running, 0
  br i1 %finished, label %done, label %pause
pause:
  call i32 @{YIELD}()
  br label %wait
serve:
  %patience = phi i64 [{_LINGER}, %start], [%remaining, %serve]
  call void @take_parts(ptr %pool)
  call i32 @{YIELD}()
  %flag = load atomic i64, ptr %is_replaying monotonic, align 8
  %busy = icmp ne i64 %flag, 0
  %less = sub i64 %patience, 1
  %remaining = select i1 %busy, i64 {_LINGER}, i64 %less
  %stays = icmp sgt i64 %remaining, 0
  br i1 %stays, label %serve, label %done
done:
  ret void
}}
"""
