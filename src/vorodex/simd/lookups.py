"""Looking bytes up in tables of 256, for 64 rows at once, on the CPUs that can."""

from typing import Any

from numba import types

from vorodex.simd.cpus import CPU
from vorodex.simd.emit import I8, I16, I64, intrinsic, join, lanes_of, vector_of

ROWS, COLUMNS, TABLE = 64, 16, 256
AVAILABLE = CPU.look_up is not None
_INTERLEAVED = [
    [first + half + i + side for first in range(0, ROWS, 16) for i in range(8) for side in (0, ROWS)] for half in (0, 8)
]


@intrinsic
def add_lookups(_: Any, sums: Any, rows: Any, stride: Any, tables: Any) -> Any:
    """To each of 64 int16 `sums`, add tables[j][row[j]] for the first 16 bytes of its row. The tables hold bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if not CPU.look_up:
            return
        sums, rows, stride, tables = args

        def read(base: Any, at: Any, count: int) -> Any:
            return builder.load(builder.gep(base, [at]), typ=vector_of(I8, count), align=1)

        lines = [
            join(builder, [read(rows, builder.mul(stride, I64(row)), COLUMNS) for row in range(first, ROWS, 16)])
            for first in range(16)
        ]
        for _ in range(4):  # four perfect shuffles transpose each square of 16 x 16 bytes
            lines = [lanes_of(builder, lines[i], order, lines[i + 8]) for i in range(8) for order in _INTERLEAVED]
        place = builder.bitcast(sums, vector_of(I16, ROWS).as_pointer())
        total = builder.load(place, align=2)
        for column, line in enumerate(lines):
            quarters = [read(tables, I64(column * TABLE + at), 64) for at in range(0, TABLE, 64)]
            total = builder.add(total, builder.zext(CPU.look_up(builder, quarters, line), total.type))
        builder.store(total, place, align=2)

    return types.void(sums, rows, types.intp, tables), emit
