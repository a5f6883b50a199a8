"""Running the kernels on the CPU, in Triton's interpreter. It is far too slow for anything but tests."""

from typing import Any

import triton.language as tl
from triton.runtime import interpreter


def prepare() -> None:
    if not isinstance(tl.sum, interpreter.InterpretedFunction):
        raise RuntimeError("device='interpreter' needs TRITON_INTERPRET=1 to be set before Triton is imported")
    usual = interpreter._patch_lang_tensor

    def with_loop_bounds(tensor: Any, scope: Any) -> None:
        # Triton 3.6 reads a loop's bound as int(array of one value), which NumPy 2.4 refuses.
        usual(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = with_loop_bounds
