"""From LLVM's assembly language to object code, and from that to a function that Python can call."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import llvmlite
from llvmlite import binding

from pullback.backend.llvm.interface import NAME

_SPEED_LEVEL = 2
_FASTCALL = 0x80
_libraries = itertools.count()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


_new_descriptor = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyDescr_NewMethod", ctypes.pythonapi)
)


def _definition(name: str, address: int) -> int:
    """It is never freed. Python reads it while it frees the function, when a collection may have cleared all else."""
    definition = _MethodDefinition(name.encode(), address, _FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return ctypes.addressof(definition)


def method(cls: type, name: str, address: int) -> Any:
    """A method of `cls` from a function that is linked, and stays so."""
    return _new_descriptor(cls, _definition(name, address))


@functools.cache
def _host() -> tuple[str, str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


@functools.cache
def _machine(level: int = _SPEED_LEVEL) -> Any:
    triple, cpu, features = _host()
    return binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=level, jit=True)


@functools.cache
def _linker() -> Any:
    _host()
    return binding.create_lljit_compiler(suppress_errors=True)


def target() -> str:
    """All that object code depends on besides its text."""
    return f"{sys.version} {llvmlite.__version__} {_host()} {_SPEED_LEVEL}"


def optimised(text: str, level: int = _SPEED_LEVEL) -> Any:
    machine, module = _machine(level), binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization, options.slp_vectorization = level == _SPEED_LEVEL, False
    if level < _SPEED_LEVEL:
        options.loop_unrolling = options.loop_interleaving = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def compiled_in_haste(text: str) -> bytes:
    """No loop is vectorised or unrolled. Level zero is quicker still, but has been seen to miscompile an address."""
    return bytes(_machine(1).emit_object(optimised(text, 1)))


def compiled(text: str) -> bytes:
    return bytes(_machine().emit_object(optimised(text)))


def linked(code: bytes, imports: Mapping[str, int]) -> Callable[..., Any]:
    library = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(NAME)
    for name, address in imports.items():
        library.import_symbol(name, address)
    loaded = library.link(_linker(), f"library{next(_libraries)}")
    # The function keeps its code alive.
    made: Callable[..., Any] = _new_function(_definition(NAME, loaded[NAME]), loaded, None)
    return made
