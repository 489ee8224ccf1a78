"""Compiles one function of a kernel with Numba's back end, and turns the result into bytes and back.

The front end is left out. It has nothing to infer, and loading its tables takes half a second.
"""

from __future__ import annotations

import ast
import pickle
import sys
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core import callconv, compiler, funcdesc, serialize, sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import cpu_target

from pullback.kernels.machine import team
from pullback.kernels.machine.statements import begun
from pullback.kernels.machine.tiling import Tiling


def target() -> str:
    """All that machine code depends on besides its text."""
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    return f"{sys.version} {versions} {team.THREADS} {cpu_target.target_context.codegen().magic_tuple()}"


def _optimise_once(library: Any) -> None:
    """Numba optimises each function alone and then the module twice, to prune reference counts. A kernel has none."""

    def optimise() -> None:
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        builder = binding.create_pass_builder(library.codegen._tm, options)
        builder.getModulePassManager().run(library._final_module, builder)

    library._optimize_functions, library._optimize_final_module = lambda module: None, optimise


@global_compiler_lock  # type: ignore[untyped-decorator]
def compiled(text: str, name: str, is_careful: bool, unique: str) -> tuple[Any, bytes]:
    """Numba's result, and its bytes. `unique` keeps its symbols apart from those that other processes made."""
    node: Any = next(each for each in ast.parse(text).body if getattr(each, "name", "") == name)
    parameters, result = sigutils.normalize_signature(node.decorator_list[0].args[0].value)
    title, names, signature = f"k{unique}", [each.arg for each in node.args.args], result(*parameters)
    described = funcdesc.FunctionDescriptor(
        True, __name__, title, title, "", None, result, None, names, (), argtypes=tuple(parameters)
    )
    context = cpu_target.target_context
    context = context.subtarget(error_model=callconv.create_error_model("numpy", context))
    # Unpacking an array would load the tables too, in a vain search for `__array__`.
    context.refresh = lambda: None
    library, environment = context.codegen().create_library(title), Environment.from_fndesc(described)
    library.enable_object_caching()
    _optimise_once(library)
    with context.push_code_library(library):
        library.add_ir_module(_module(context, described, node, is_careful))
        context.create_cpython_wrapper(library, described, environment, None, release_gil=True)
    found = compiler.compile_result(
        entry_point=context.get_executable(library, described, environment),
        library=library,
        fndesc=described,
        environment=environment,
        signature=signature,
    )
    return found, serialize.dumps(found._reduce())


def _module(context: Any, described: Any, node: ast.FunctionDef, is_careful: bool) -> Any:
    module, convention, result = context.create_module(described.unique_name), context.call_conv, described.restype
    context.declare_env_global(module, context.get_env_name(described))
    builder = begun(context.declare_function(module, described))
    args = convention.decode_arguments(builder, described.argtypes, builder.function)
    code = Tiling(context, builder, node, is_careful)
    results = code.run(result(*described.argtypes), args)
    returned = context.make_tuple(builder, result, results)
    convention.return_value(builder, context.get_return_value(builder, result, returned))
    code.team.dismiss_on_return()
    return module


def from_bytes(data: bytes) -> Any:
    return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(data))
