"""The same work in other libraries, each as fast as we know how to make it.

XLA reads its settings from the environment once, so a run calls one of these functions before
anything imports JAX.
"""

import os

from .. import N_THREADS

# XLA compiles a loop into one function, instead of dispatching each operation in it, when the loop
# touches fewer bytes than this. Such a function has one thread, so the limit admits the tiny
# network and leaves out the 784 x 512 layers.
_SMALL_LOOP_BYTES = 2**20

# On a GPU, XLA runs a loop from the host and replays its body as a CUDA graph, so a body should
# hold several steps. This many divides every epoch in the GPU benchmarks.
UNROLLED_STEPS = 13


def put_jax_on_cpu() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["PJRT_NPROC"] = str(N_THREADS)
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_extra_options="
        f"xla_cpu_small_while_loop_byte_threshold={_SMALL_LOOP_BYTES}"
    ).strip()


def put_jax_on_gpu() -> None:
    os.environ["JAX_PLATFORMS"] = "cuda"  # an error, not a quiet move to the CPU, if it is missing
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # three libraries share the card
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # the default is TF32
