"""Compiles one function of a kernel with Numba, and turns the result into bytes and back."""

from __future__ import annotations

import ast
import pickle
import sys
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core import compiler, serialize, sigutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from pullback.kernels.machine.threads import THREADS, Threading

# A dispatcher unregisters its code when it is collected.
_dispatchers: list[Any] = []


def target() -> str:
    """All that machine code depends on besides its text."""
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    return f"{sys.version} {versions} {THREADS} {cpu_target.target_context.codegen().magic_tuple()}"


def _optimise_once(library: Any) -> None:
    """Numba optimises each function alone and then the module twice, to prune reference counts. A kernel has none."""

    def optimise() -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = True, False
        builder = binding.create_pass_builder(library.codegen._tm, options)
        builder.getModulePassManager().run(library._final_module, builder)

    library._optimize_functions, library._optimize_final_module = lambda module: None, optimise


def compiled(text: str, name: str, is_careful: bool, unique: str) -> tuple[Any, bytes]:
    """Numba's result, and its bytes. `unique` keeps its symbols apart from those that other processes made."""
    node = next(each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef) and each.name == name)
    parameters, result = sigutils.normalize_signature(node.decorator_list[0].args[0].value)  # type: ignore[attr-defined]
    signature, names = result(*parameters), ", ".join(f"a{at}" for at in range(len(parameters)))

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        _optimise_once(context.active_code_library)
        body = builder.append_basic_block("body")
        builder.branch(body)
        builder.position_at_end(body)
        return context.make_tuple(builder, result, Threading(context, builder, node, is_careful).run(signature, args))

    namespace = {"__name__": __name__, "typed": (signature, generate), "intrinsic": intrinsic}
    lines = ["@intrinsic", f"def body(context, {names}): return typed", f"def k{unique}({names}): return body({names})"]
    exec("\n".join(lines), namespace)
    options = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher = numba.njit(**options)(namespace[f"k{unique}"])
    dispatcher.compile(signature)
    found = dispatcher.overloads[tuple(parameters)]
    _dispatchers.append(dispatcher)
    return found, serialize.dumps(found._reduce())


def from_bytes(data: bytes) -> Any:
    return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(data))
