"""Turns annotated functions into machine code: once, on first use, and cached on disk."""

import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
import xxhash
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import typeof_impl

from vorodex.simd.memory import StructType, array_dtype, check_array, numba_type

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@cache
def _source_digest() -> str:
    """Numba's cache watches only a kernel's own file; this covers all that kernels are made from."""
    package = Path(__file__).parents[1]
    files = sorted([*package.glob("simd/*.py"), *package.glob("kernels/*.py")])
    return xxhash.xxh32_hexdigest(b"".join(file.read_bytes() for file in files))


class _Notice(event.Listener):
    given = False
    outlook = "later runs reuse them"

    def on_start(self, _: Any) -> None:
        if not _Notice.given and sys.stderr:
            _Notice.given = True
            print(f"vorodex: compiling kernels for this CPU; {_Notice.outlook}.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which takes 0.3 s, and which no kernel calls."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class Kernel:
    """A function whose annotations are its one signature. Other kernels can call it."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        self.function, self.options = function, options
        self._dispatcher: Any = None
        hints = get_type_hints(function, include_extras=True)
        self.signature = numba_type(hints.pop("return"))(*map(numba_type, hints.values()))
        self._arrays = [(i, dtype) for i, kind in enumerate(self.signature.args) if (dtype := array_dtype(kind))]
        self._structs = [(i, kind) for i, kind in enumerate(self.signature.args) if isinstance(kind, StructType)]

    @property
    def dispatcher(self) -> Any:
        with global_compiler_lock:
            if self._dispatcher is None:
                self._dispatcher = self._compile()
            return self._dispatcher

    def _compile(self) -> Any:
        self.function.__qualname__ = f"{self.function.__name__}_{_source_digest()}"
        dispatcher = numba.njit(**_OPTIONS, **self.options)(self.function)
        if not self.options.get("no_cpython_wrapper"):
            try:
                dispatcher._cache = _Cache(self.function)
            except RuntimeError:
                _Notice.outlook = "no folder is writable, so set NUMBA_CACHE_DIR to keep them"
        with event.install_listener("numba:compile", _Notice()):
            dispatcher.compile(self.signature)
        dispatcher.disable_compile()
        return dispatcher

    @cached_property
    def entry(self) -> Callable[..., Any]:
        """The entry point itself, for a caller that has checked the arguments and counts nanoseconds."""
        if self.options.get("no_cpython_wrapper"):
            raise TypeError(f"only kernels can call {self.function.__name__}")
        return cast(Callable[..., Any], self.dispatcher.get_overload(self.signature))

    def __call__(self, *args: Any) -> Any:
        for i, dtype in self._arrays:
            check_array(args[i], dtype)
        for i, kind in self._structs:
            if args[i].kind_in_kernels is not kind:
                raise TypeError(f"{self.function.__name__} needs a {kind}, not {args[i]!r}")
        return self.entry(*args)


@typeof_impl.register(Kernel)
def _typeof_kernel(function: Kernel, _: Any) -> Any:
    return numba.types.Dispatcher(function.dispatcher)


def kernel(function: F) -> F:
    """Compile for calls from Python, which release the GIL."""
    return cast(F, Kernel(function))


def routine(function: F) -> F:
    """Compile for calls from kernels only."""
    return cast(F, Kernel(function, no_cpython_wrapper=True))


def inline(function: F) -> F:
    """A routine that is always merged into its caller."""
    return cast(F, Kernel(function, no_cpython_wrapper=True, forceinline=True))
