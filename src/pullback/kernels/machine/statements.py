"""The statements of a kernel, and the memory that it takes from its work array."""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
from collections import Counter
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils

from pullback.kernels.machine.emitting import BYTE, DOUBLE, INT, Buffer, Expressions, Value
from pullback.kernels.machine.products import Product
from pullback.kernels.machine.sharing import MAKERS, are_steps_apart, reductions_of, walk
from pullback.kernels.statements import index_of

_ERRORS = {error.__name__: error for error in (ValueError, BufferError, IndexError)}
# The variable that says where a thread's steps start.
FIRST_STEP = "<start>"
_MOST_ON_STACK = 256
# Arrays start on a cache line.
_ALIGNMENT = 8


def _mentions(statements: list[ast.stmt]) -> Counter[str]:
    return Counter(node.id for each in statements for node in walk(each) if isinstance(node, ast.Name))


def begun(function: Any) -> Any:
    """A builder for a new function, whose first block is left to its variables."""
    builder, body = llvm.IRBuilder(function.append_basic_block("entry")), function.append_basic_block("body")
    builder.branch(body)
    builder.position_at_end(body)
    return builder


def new_function(module: Any, name: str, kind: Any) -> Any:
    """A builder for a function that only this module calls."""
    function = llvm.Function(module, kind, module.get_unique_name(name))
    function.linkage = "internal"
    return begun(function)


class _AccessGroup(llvm.MDValue):  # type: ignore[misc]
    """LLVM wants a distinct empty node, which llvmlite cannot write."""

    def descr(self, buf: list[str]) -> None:
        buf.append("distinct !{}\n")

    __eq__, __hash__ = object.__eq__, object.__hash__


class Function(Expressions):
    """Arrays with different names never overlap, unless neither is written to."""

    def __init__(self, context: Any, builder: Any, node: ast.FunctionDef, is_careful: bool, shared: str = "") -> None:
        """`shared` is the counter of a loop, if this function runs one thread's share of its steps."""
        super().__init__(context, builder, is_careful)
        self.shared = shared
        self.node, self.buffers = node, dict[str, Buffer]()
        self.is_reverse = node.name.endswith("_reverse")
        self.is_serial = any(each.arg == "serial" for call in node.decorator_list for each in call.keywords)  # type: ignore[attr-defined]
        self.loops: list[tuple[set[str], Any]] = []
        self.steady: set[str] = set()
        self.mentions = _mentions(node.body) + Counter(each.arg for each in node.args.args)
        self.failures: dict[str, Any] = {}
        self.used = self.slot(INT(0))
        calls = [each for each in walk(node) if isinstance(each, ast.Call)]
        self.outliving = {ast.unparse(call.args[0]) for call in calls if ast.unparse(call.func) == "address_of"}

    def family(self, name: str) -> Any:
        module = self.builder.module
        root = module.add_metadata(["pullback"])
        kind = module.add_metadata([f"{self.node.name}.{name}", root, INT(0)])
        return module.add_metadata([kind, kind, INT(0)])

    def run(self, signature: Any, args: list[Value]) -> list[Value]:
        builder = self.builder
        for parameter, kind, value in zip(self.node.args.args, signature.args, args, strict=True):
            if not isinstance(kind, types.Array):
                self.set(parameter.arg, value)
                continue
            array = self.context.make_array(kind)(self.context, builder, value)
            shape, strides = (cgutils.unpack_tuple(builder, each, kind.ndim) for each in (array.shape, array.strides))
            element, is_signed = self.context.get_data_type(kind.dtype), getattr(kind.dtype, "signed", False)
            self.buffers[parameter.arg] = Buffer(
                array.data,
                shape,
                None if kind.layout == "C" else strides,
                element,
                is_signed,
                self.family(parameter.arg),
            )
        *body, ending = self.node.body
        self.block(body)
        results = [self.value(each) for each in ending.value.elts]  # type: ignore[attr-defined]
        kinds = zip(results, signature.return_type, strict=True)
        return [self.real(value) if kind == types.float64 else self.whole(value) for value, kind in kinds]

    # Arrays

    def buffer(self, node: Any) -> Buffer:
        found = self.buffers[node.id]
        if node.id not in self.variables:
            return found
        data, *shape = (self.builder.load(slot) for slot in (found.data, *found.shape))
        return Buffer(
            self.builder.inttoptr(data, found.element.as_pointer()), shape, None, found.element, True, found.family
        )

    def matrix(self, node: Any) -> Buffer:
        """An array of two axes, or one matrix of a stack."""
        if isinstance(node, ast.Name):
            return self.buffer(node)
        corner = [*index_of(node), ast.Constant(0), ast.Constant(0)]
        stack, data = self.address(ast.Subscript(node.value, ast.Tuple(corner)))
        return dataclasses.replace(stack, data=data, shape=stack.shape[-2:])

    def special(self, name: str, node: ast.Call) -> Value | None:
        if name == "work_used":
            return self.builder.load(self.used)
        if name == "own":
            return self.value(ast.Name(FIRST_STEP)) if ast.unparse(node.args[0]) == self.shared else INT(0)
        if name == "has_nan":
            return self.has_nan(self.truth(self.value(node.args[0])), list(map(self.buffer, node.args[1:])))
        if name == "float64" and getattr(node.args[0], "id", "") in self.counters:
            # Before AVX-512, no instruction converts a vector of integers. This puts the count in a mantissa.
            biased = self.builder.or_(self.value(node.args[0]), self.builder.bitcast(DOUBLE(2.0**52), INT))
            return self.builder.fsub(self.builder.bitcast(biased, DOUBLE), DOUBLE(2.0**52))
        if name == "address_of":
            return self.builder.ptrtoint(self.buffer(node.args[0]).data, INT)
        return self.buffer(node.args[0]).shape[0] if name == "len" else None

    def has_nan(self, is_asked: Value, buffers: list[Buffer]) -> Value:
        found = self.slot(INT(0))
        with self.builder.if_then(is_asked):
            for buffer in buffers:
                is_nan = self.holds(buffer, lambda value: self.compare("!=", value, value))
                self.builder.store(self.builder.or_(self.builder.load(found), self.number(is_nan)), found)
        return self.builder.load(found)

    def bind(self, name: str, node: Any) -> None:
        """`np.empty(shape, dtype)`, `np.zeros` likewise, or `array_at(address, shape, dtype)`."""
        builder, args, maker = self.builder, list(node.args), ast.unparse(node.func)
        address = self.whole(self.value(args.pop(0))) if maker == "array_at" else None
        shape = [self.whole(self.value(length)) for length in args[0].elts]
        element = INT if args[1:] and ast.unparse(args[1]) == "np.int64" else DOUBLE
        size = functools.reduce(builder.mul, shape, INT(1))
        lengths: list[Any] = [getattr(length, "value", None) for length in args[0].elts]
        is_local = address is None and name not in self.outliving and self._bindings[name] == 1
        if is_local and all(type(each) is int for each in lengths) and math.prod(lengths) <= _MOST_ON_STACK:
            with builder.goto_entry_block():
                data = builder.alloca(element, max(1, math.prod(lengths)))
            self.buffers[name] = Buffer(data, shape, None, element, True, self.family(name))
        else:
            address = self.carve(size, shape, name in self.outliving) if address is None else address
            if name not in self.variables:
                self.variables[name], slots = self.slot(INT(0)), [self.slot(INT(0)) for _ in shape]
                self.buffers[name] = Buffer(self.variables[name], slots, None, element, True, self.family(name))
            for slot, value in zip((self.variables[name], *self.buffers[name].shape), (address, *shape), strict=True):
                builder.store(value, slot)
            data = builder.inttoptr(address, element.as_pointer())
        if maker == "np.zeros":
            self.clear(data, size)

    @functools.cached_property
    def _bindings(self) -> Counter[str]:
        nodes = walk(self.node)
        return Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))

    @functools.cached_property
    def _carried(self) -> set[str]:
        """A variable that one step of a loop leaves to the next has a first value too."""
        bindings = self._bindings + Counter(each.arg for each in self.node.args.args)
        return {name for name, count in bindings.items() if count > 1}

    @functools.cached_property
    def counters(self) -> set[str]:
        """The variables that only ever count up from zero."""
        loops: list[Any] = [each for each in walk(self.node) if isinstance(each, ast.For)]
        return {each.target.id for each in loops if len(each.iter.args) == 1 and self._bindings[each.target.id] == 1}

    def clear(self, data: Value, size: Value) -> None:
        count = self.builder.mul(size, INT(self.context.get_abi_sizeof(data.type.pointee)))
        cgutils.memset(self.builder, self.builder.bitcast(data, BYTE.as_pointer()), count, 0)

    def carve(self, size: Value, shape: list[Value], is_kept: bool) -> Value:
        """Each place in the code has its own memory. Unless that is kept, a loop uses it again, doubled if need be."""
        builder, work = self.builder, self.buffers["work"]
        address, capacity = self.slot(INT(0)), self.slot(INT(0))
        elements = functools.reduce(builder.fmul, map(self.real, shape), DOUBLE(1))
        self.fail_if(self.compare(">", elements, DOUBLE(2**40)), "ValueError")
        with builder.if_then(self.compare(">", size, builder.load(capacity))):
            doubled = builder.mul(builder.load(capacity), INT(2))
            wanted = self.select(self.compare(">", size, doubled), size, doubled)
            wanted = builder.and_(builder.add(wanted, INT(_ALIGNMENT - 1)), INT(-_ALIGNMENT))
            start = builder.load(self.used)
            self.require("work", builder.add(start, wanted))
            builder.store(builder.add(start, wanted), self.used)
            builder.store(INT(0) if is_kept else wanted, capacity)
            builder.store(builder.ptrtoint(builder.gep(work.data, [start]), INT), address)
        return builder.load(address)

    def require(self, name: str, size: Value) -> None:
        """Give up if `tape` or `work` is too short. The first two places of `work` then hold the lengths to ask for."""
        builder, work = self.builder, self.buffers["work"]
        with builder.if_then(self.compare(">", size, self.buffers[name].shape[0]), likely=False):
            for at, each in enumerate(("tape", "work")):
                self.store(work, builder.gep(work.data, [INT(at)]), size if each == name else INT(0))
            self.fail_if(self.truth(INT(1)), "BufferError")

    # Statements

    def set(self, name: str, value: Value) -> None:
        value = self.number(value)
        if name in self.steady:
            self.registers[name] = value
            return
        if name not in self.variables:
            self.variables[name] = self.slot(value.type(0))
        is_real = self.variables[name].allocated_type == DOUBLE
        if value.type == DOUBLE and not is_real:
            raise NotImplementedError(f"{name} holds both integers and floats")
        self.builder.store(self.real(value) if is_real else value, self.variables[name])

    def fail_if(self, test: Value, error: str) -> None:
        builder = self.builder
        if error not in self.failures:
            self.failures[error] = builder.append_basic_block(error)
            with builder.goto_block(self.failures[error]):
                self.context.call_conv.return_user_exc(builder, _ERRORS[error], ())
        onward = builder.append_basic_block()
        builder.cbranch(test, self.failures[error], onward).set_weights([1, 1000])
        builder.position_at_end(onward)

    def block(self, statements: list[ast.stmt]) -> None:
        # A variable that is set once, and read only in the rest of its block, needs no slot.
        mentions = _mentions(statements)
        targets = [each.targets[0] for each in statements if isinstance(each, ast.Assign)]
        names = [each.id for each in targets if isinstance(each, ast.Name) and self._bindings[each.id] == 1]
        self.steady.update(name for name in names if mentions[name] == self.mentions[name])
        for statement in statements:
            self.statement(statement)

    def statement(self, node: Any) -> None:
        builder = self.builder
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=maker)) if ast.unparse(maker) in MAKERS:
                self.bind(name, node.value)
            case ast.Assign(targets=[target]):
                values = [self.value(each) for each in getattr(node.value, "elts", [node.value])]
                for part, value in zip(getattr(target, "elts", [target]), values, strict=True):
                    self.set(part.id, value) if isinstance(part, ast.Name) else self.store(*self.address(part), value)
            case ast.AugAssign():
                self.augment(node)
            case ast.If(test=ast.Compare(left=size), body=[ast.Raise(exc=ast.Name(id="BufferError"))]):
                self.require("tape", self.value(size))
            case ast.If(body=[ast.Raise(exc=ast.Name(id=error))], orelse=[]):
                self.fail_if(self.truth(self.value(node.test)), error)
            case ast.Raise(exc=ast.Name(id=error)):
                self.fail_if(self.truth(INT(1)), error)
            case ast.If():
                with builder.if_else(self.truth(self.value(node.test))) as arms:
                    for arm, body in zip(arms, (node.body, node.orelse), strict=True):
                        with arm:
                            self.block(body)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break():
                builder.branch(self.loops[-1][1])
                builder.position_at_end(builder.append_basic_block())
            case ast.Expr(value=ast.Call(func=ast.Name(id="clear"), args=[array])):
                buffer = self.buffer(array)
                self.clear(buffer.data, functools.reduce(builder.mul, buffer.shape))
            case ast.Expr(value=ast.Call(func=ast.Name(id="gemm"), args=args)):
                operands: list[Any] = [*map(self.matrix, args[:3]), *map(ast.literal_eval, args[3:5])]
                Product(self, *operands).emit(self.truth(self.value(args[5])), bool(self.shared))
            case ast.Pass() | ast.Expr():
                pass
            case _:
                raise NotImplementedError(f"a kernel cannot hold {ast.unparse(node)}")

    def augment(self, node: Any) -> None:
        """Only sums are reordered and fused. All else must round the same way when the reverse pass repeats it."""
        name = getattr(node.target, "id", None)
        is_sum = self.is_reverse or (bool(self.loops) and name in self.loops[-1][0])
        is_product = isinstance(node.value, ast.BinOp) and isinstance(node.value.op, ast.Mult)
        flags = ("reassoc", "contract") if is_sum else ()
        if isinstance(node.op, ast.Pow):
            self.set(node.target.id, self.power(self.value(node.target), node.value))
            return
        value = self.value(node.value, flags[1:] if is_product else ())
        if name:
            self.set(name, self.binary(node.op, self.value(node.target), value, flags))
        else:
            place = self.address(node.target)
            self.store(*place, self.binary(node.op, self.load(*place), value, flags))

    def hints(self, has_sums: bool) -> Any:
        """Copies of a loop's body take long to compile, and pay only where they hide the latency of a sum."""
        module = self.builder.module
        options = [["llvm.loop.unroll.runtime.disable"], ["llvm.loop.interleave.count", llvm.IntType(32)(1 + has_sums)]]
        if self.access_group is not None:
            options.append(["llvm.loop.parallel_accesses", self.access_group])
        made = module.add_metadata([module.get_unique_name("loop"), *map(module.add_metadata, options)])
        # A loop's metadata starts with a reference to itself.
        made.operands = (made, *made.operands[1:])
        return made

    def loop(self, node: Any) -> None:
        builder, is_counted = self.builder, isinstance(node, ast.For)
        head, body, end = (builder.append_basic_block(name) for name in ("head", "body", "end"))
        if is_counted:
            bounds = [self.whole(self.value(bound)) for bound in node.iter.args]
            start, stop, step = (INT(0), *bounds, INT(1)) if len(bounds) == 1 else (*bounds, INT(1))[:3]
            counter = self.slot(INT(0))
            builder.store(start, counter)
        builder.branch(head)
        builder.position_at_end(head)
        if is_counted:
            at = builder.load(counter)
            upward, downward = self.compare("<", at, stop), self.compare(">", at, stop)
            builder.cbranch(builder.select(self.compare(">", step, INT(0)), upward, downward), body, end)
            builder.position_at_end(body)
            builder.store(builder.add(at, step, flags=["nsw"]), counter)
            if node.target.id != "_":
                self.set(node.target.id, at)
        else:
            builder.cbranch(self.truth(self.value(node.test)), body, end)
            builder.position_at_end(body)
        self.loops.append((set(reductions_of(node)), end))
        # LLVM would test for overlap once for a whole nest, find that its rows do overlap, and run scalar code.
        if is_counted and are_steps_apart(node, self._carried):
            self.access_group = _AccessGroup(builder.module, [], str(len(builder.module.metadata)))
        self.block(node.body)
        builder.branch(head).set_metadata("llvm.loop", self.hints(has_sums=bool(self.loops.pop()[0])))
        self.access_group = None
        builder.position_at_end(end)
