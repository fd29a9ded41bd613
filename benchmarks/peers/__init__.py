"""The same work in other libraries, each as fast as we know how to make it.

XLA reads its settings from the environment once, so they are made here, before JAX is imported.
"""

import os

from .. import N_THREADS

# XLA compiles a loop into one function, instead of dispatching each operation in it, when the loop
# touches fewer bytes than this. Such a function has one thread, so the limit admits the tiny
# network and leaves out the 784 x 512 layers.
_SMALL_LOOP_BYTES = 2**20

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["PJRT_NPROC"] = str(N_THREADS)
os.environ["XLA_FLAGS"] = (
    f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_extra_options="
    f"xla_cpu_small_while_loop_byte_threshold={_SMALL_LOOP_BYTES}"
).strip()
