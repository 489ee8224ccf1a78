"""A `Call` as a primitive of JAX. Its derivative is the same primitive, of a `Linearised` call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pullback import tree
from pullback.errors import ArgumentValueError
from pullback.interop.calls import Call, Linearised
from pullback.interop.templates import Template, is_numeric, leaves_in, spelt

# The shape and dtype of each result.
Specs = tuple[jax.ShapeDtypeStruct, ...]

_primitive = Primitive("pullback_call")
_primitive.multiple_results = True


def _specs(arrays: Sequence[Any]) -> Specs:
    return tuple(jax.ShapeDtypeStruct(np.shape(each), jnp.result_type(each)) for each in arrays)


def _on_host(call: Call, specs: Specs, *arrays: Any) -> list[Any]:
    # A copy, since a run notes the form of its result, and JAX's rules rely on that of the examples.
    results = copy.copy(call).run(list(map(np.asarray, arrays)))
    shapes, expected = list(map(np.shape, results)), [spec.shape for spec in specs]
    if shapes != expected:
        raise ArgumentValueError(
            f"the result has arrays of shapes {shapes}, but for the examples it had {expected}",
            "JAX needs fixed shapes: pad the result to one size",
        )
    return [
        np.asarray(result).astype(spec.dtype, casting="same_kind") for result, spec in zip(results, specs, strict=True)
    ]


def _eager(*arrays: Any, call: Call, specs: Specs) -> list[jax.Array]:
    return list(map(jnp.asarray, _on_host(call, specs, *arrays)))


def _staged(*arrays: Any, call: Call, specs: Specs) -> Any:
    return jax.pure_callback(functools.partial(_on_host, call, specs), list(specs), *arrays)


def _abstract(*_: Any, call: Call, specs: Specs) -> list[Any]:
    return [jax.core.ShapedArray(spec.shape, spec.dtype) for spec in specs]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call, specs: Specs) -> tuple[Any, list[Any]]:
    results = _primitive.bind(*primals, call=call, specs=specs)
    given = {at: x for at, x in enumerate(tangents) if type(x) is not ad.Zero and x.dtype != jax.dtypes.float0}
    moving = call.moving if given else ()
    found = moving and _primitive.bind(
        *primals,
        *map(jax.lax.stop_gradient, results),
        *given.values(),
        call=Linearised(call, tuple(given), False),
        specs=tuple(specs[at] for at in moving),
    )
    by_position = dict(zip(moving, found, strict=True))
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [by_position.get(at, zero) for at, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: Linearised, specs: Specs) -> list[Any]:
    """JAX's cotangents are the conjugates of ours."""
    vectors = [each.aval if ad.is_undefined_primal(each) else each for each in arrays[call.fixed :]]
    found = _primitive.bind(
        *arrays[: call.fixed],
        *(jnp.conj(ad.instantiate_zeros(each)) for each in cotangents),
        call=Linearised(call.base, call.wanted, not call.transposed),
        specs=tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in vectors),
    )
    pairs = zip(arrays, [*[None] * call.fixed, *map(jnp.conj, found)], strict=True)
    return [cotangent if ad.is_undefined_primal(array) else None for array, cotangent in pairs]


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, call: Call, specs: Specs) -> tuple[Any, list[int]]:
    def item(mapped: dict[int, Any]) -> Any:
        return _primitive.bind(*(mapped.get(at, array) for at, array in enumerate(arrays)), call=call, specs=specs)

    stacks = {at: jnp.moveaxis(arrays[at], axis, 0) for at, axis in enumerate(axes) if axis is not None}
    return jax.lax.map(item, stacks), [0] * len(specs)


_primitive.def_impl(_eager)
_primitive.def_abstract_eval(_abstract)
mlir.register_lowering(_primitive, mlir.lower_fun(_staged, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch


def _is_array(value: object) -> bool:
    return is_numeric(value) or isinstance(value, jax.Array)


def _is_leaf(value: object) -> bool:
    return _is_array(value) or tree.children(value) is None


def wrapped(f: Callable[..., Any], examples: tuple[Any, ...]) -> Callable[..., Any]:
    """Numbers are inputs like arrays, since `jax.jit` makes them so."""
    originals = {path: np.array(leaf) for path, leaf in leaves_in((examples, {}), _is_array).items()}
    shapes = {path: leaf.shape for path, leaf in originals.items()}
    # For each pattern of dtypes and of other leaves, which are held so that their ids stay theirs.
    known: dict[object, tuple[Template, tuple[int, ...], Specs, object]] = {}

    @functools.wraps(f, updated=())
    def in_jax(*args: Any) -> Any:
        arrays = {path: jnp.asarray(leaf) for path, leaf in leaves_in((args, {}), _is_array).items()}
        for path in (*shapes, *arrays):
            now, before = arrays[path].shape if path in arrays else None, shapes.get(path)
            if now != before:
                have, had = (f"has shape {each}" if each is not None else "is no array" for each in (now, before))
                raise ArgumentValueError(
                    f"args{spelt(path[1:])} {have}, but in the examples it {had}",
                    "call `to_jax` again with examples like these, or use `jax.vmap` for a batch",
                )
        call = Call(f, Template((args, {}), arrays))
        others = {path: leaf for path, leaf in leaves_in(args, _is_leaf).items() if not _is_array(leaf)}
        dtypes = tuple((path, array.dtype) for path, array in arrays.items())
        key = (dtypes, jnp.result_type(float), *((at, x if type(x) is str else id(x)) for at, x in others.items()))
        if key not in known:
            specs = _specs(call.run([originals[path].astype(dtype) for path, dtype in dtypes]))
            known[key] = call.outputs, call.moving, specs, others
        outputs, call.moving, specs, _ = known[key]
        call.outputs = outputs
        return outputs.filled(_primitive.bind(*arrays.values(), call=call, specs=specs))

    return in_jax
