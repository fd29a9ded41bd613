"""A pytest plugin that lets the kernels' tests draw any size, as well as their chosen ones."""

from hypothesis import strategies as st

from tests import support

support.sizes |= st.integers(1, 300)
support.small_sizes |= st.integers(1, 40)
