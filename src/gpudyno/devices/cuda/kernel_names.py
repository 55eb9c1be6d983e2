"""From a kernel's symbol to a name that people can read."""

import ctypes
import re
from functools import cache
from typing import Any

_INNERMOST_PARENTHESES = re.compile(r"\([^()]*\)")
_CAST = re.compile(r"\([\w: ]+\)(?=-?\d)")
_LAMBDA = re.compile(r"::\{lambda#\d+\}|::operator( const)?(?=::)")
_LIBRARY = re.compile(r"^(at|c10|cub|thrust|cutlass)::(\w*::)*")
_NAMESPACE = re.compile(r"(?<![\w>])(\w*::)+(?=[\w{])")


def readable_name(symbol: bytes) -> str:
    """The kernel's name, without its return type, its parameters or a library's namespaces."""
    name = _demangled(symbol)
    if name is None:
        return symbol.decode(errors="replace")
    name = _CAST.sub("", name.removeprefix("void "))
    while _INNERMOST_PARENTHESES.search(name):
        name = _INNERMOST_PARENTHESES.sub("", name)
    function, bracket, arguments = _LAMBDA.sub("", name).partition("<")
    arguments = _NAMESPACE.sub("", arguments).replace(" >", ">")
    return _LIBRARY.sub("", function).replace("::::", "::").removeprefix("::") + bracket + arguments


def _demangled(symbol: bytes) -> str | None:
    if not symbol.startswith(b"_Z"):  # a C name such as `f` would read as the type `float`
        return None
    demangle, free = _cxx_runtime()
    if not (address := demangle(symbol, None, None, None)):
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    free(ctypes.c_void_p(address))
    return text


@cache
def _cxx_runtime() -> tuple[Any, Any]:
    runtime = ctypes.CDLL("libstdc++.so.6")  # NumPy needs it too
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    return demangle, ctypes.CDLL(None)["free"]
