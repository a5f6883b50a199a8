"""Files that carry their own types: Arrow's, and Parquet."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from vorodex.rows.names import HEAD_ROWS
from vorodex.rows.tables.base import Table


class _File(Table):
    format: str

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path.absolute()

    @abstractmethod
    def batches(self, names: Sequence[str] | None, rows: int) -> Iterator[pa.Table]: ...

    def head(self) -> pa.Table:
        return next(self.batches(None, HEAD_ROWS), pa.table({}))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (PermissionError, FileNotFoundError, MemoryError):
            raise
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} is truncated, damaged or not {self.format}: {error}") from None


class Ipc(_File):
    """The file format, also called Feather, or the stream format, in which Hugging Face's datasets are saved."""

    format = "an Arrow file"

    def batches(self, names: Sequence[str] | None, rows: int) -> Iterator[pa.Table]:
        for batch in self._stored(names):
            table = pa.Table.from_batches([batch if names is None else batch.select(names)])
            for start in range(0, len(table), rows):
                piece = table.slice(start, rows)
                with self._reading():
                    piece.validate(full=True)  # nothing else checks the offsets in a mapped file
                yield piece

    def count(self) -> int:
        return sum(map(len, self._stored()))

    def read(self, without: Collection[str] = ()) -> pa.Table:
        head = self.head()
        names = [name for name in head.column_names if name not in without]
        return pa.concat_tables([head.select(names).slice(0, 0), *(self.batches(names, 2**31) if names else ())])

    def _stored(self, names: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        with self._reading(), pa.memory_map(str(self._path)) as file:
            whole = file.read_at(6, 0) == b"ARROW1"
            start = pa.ipc.open_file if whole else pa.ipc.open_stream
            file.seek(0)
            places = None if names is None else list(map(start(file).schema.get_field_index, names))
            file.seek(0)
            reader = start(file, options=pa.ipc.IpcReadOptions(included_fields=places))
            yield from map(reader.get_batch, range(reader.num_record_batches)) if whole else reader


class Parquet(_File):
    format = "a Parquet file"

    def batches(self, names: Sequence[str] | None, rows: int) -> Iterator[pa.Table]:
        with self._opened() as file:
            for batch in file.iter_batches(rows, columns=names):
                yield pa.Table.from_batches([batch])

    def count(self) -> int:
        with self._opened() as file:
            return int(file.metadata.num_rows)

    def read(self, without: Collection[str] = ()) -> pa.Table:
        with self._opened() as file:
            return file.read([name for name in file.schema_arrow.names if name not in without])

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with self._reading(), pa.OSFile(str(self._path)) as file:
            # Buffered, or a whole row group is held at once.
            yield ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
