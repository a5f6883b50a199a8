"""Starting a Triton kernel on the device that holds its tensors."""

from typing import Any

import torch
import triton

TILE = 2048  # values that a program holds at a time, where rows are short enough


def launch(kernel: Any, programs: int, first: torch.Tensor, /, *others: Any, **constants: Any) -> None:
    with torch.cuda.device_of(first):  # Triton uses the current device, whatever the tensors'
        kernel[(programs,)](first, *others, **constants)


def whole_rows(width: int) -> dict[str, int]:
    """The constants of a kernel whose programs each hold `ROWS` rows, of `width` values in `SPAN` columns."""
    span = triton.next_power_of_2(width)
    return {"WIDTH": width, "SPAN": span, "ROWS": max(TILE // span, 1), "num_warps": min(max(span // 512, 4), 16)}


def launch_on_rows(kernel: Any, count: int, width: int, *arguments: Any, **constants: Any) -> None:
    """For such a kernel, whose last plain argument is the `count` of rows."""
    shape = whole_rows(width)
    launch(kernel, triton.cdiv(count, shape["ROWS"]), *arguments, count, **shape, **constants)
