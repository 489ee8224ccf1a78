"""Small functions in the IR, for the tests of single passes."""

from pullback import ir
from pullback.backend.python.modules import Module
from pullback.frontend.programs import lower_call
from pullback.ir.printer import format_function
from pullback.passes.dce import dce

LINE = ir.Line("", 0, "")


def lowered(f, *args):
    _, program = lower_call(f.__name__.strip("<>"), f, args, {}, tuple(range(len(args))), 0)
    for function in ir.functions_from(program.function):
        dce(function)
    program.function.params.sort(key=lambda var: f.__code__.co_varnames.index(var.hint))
    return program.function


def function_of(params, code, *results):
    return ir.Function("f", params, code.block, list(results), LINE)


def lines(function):
    return format_function(function).splitlines()


def run(function, *args):
    """Its first result, when it is printed as Python."""
    made = ir.functions_from(function)
    found = Module(made).load()[0](*args)
    return found[0] if isinstance(found, tuple) else found


def named(function, *hints):
    """The variables of a function and its callees that have these names."""
    return {var for op in ir.all_ops(function) for var in op.defined() if var.hint in hints}
