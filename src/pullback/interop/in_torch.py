"""A `Call` as an operation of PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pullback.errors import ArgumentTypeError
from pullback.interop.calls import Call, Linearised, Positions
from pullback.interop.templates import Template, leaves_in


def _array(tensor: torch.Tensor) -> Any:
    if tensor.device.type != "cpu":
        raise ArgumentTypeError(f"a tensor is on {tensor.device}, where NumPy cannot read it", "pass tensor.cpu()")
    return tensor.detach().resolve_conj().resolve_neg().numpy()


def _tensors(arrays: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(np.array(array, order="C")) for array in arrays)


class _Run:
    """One run of a call. If a reverse pass is expected for the inputs `wanted`, it keeps what that needs."""

    back: Callable[[Sequence[Any]], list[Any]] | None = None

    def __init__(self, call: Call, wanted: Positions) -> None:
        self.call, self.wanted = call, wanted


def _applied(call: Call, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    wanted = tuple(at for at, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled())
    return tuple(_Operation.apply(_Run(call, wanted), *tensors))


def _derivative(
    ctx: Any, wanted: Positions, transposed: bool, vectors: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, ...]:
    return _applied(Linearised(ctx.run.call, wanted, transposed), [*ctx.saved_tensors, *vectors])


class _Operation(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(run: _Run, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arrays = list(map(_array, tensors))
        if not run.wanted:
            return _tensors(run.call.run(arrays))
        results, run.back = run.call.pull(arrays, run.wanted)
        return _tensors(results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        ctx.run, *tensors = inputs
        ctx.mark_non_differentiable(*(each for at, each in enumerate(output) if at not in ctx.run.call.moving))
        ctx.set_materialize_grads(False)
        # The caller may change a result in place.
        results = [each.detach().clone() for each in output]
        ctx.save_for_forward(*tensors, *results)
        ctx.save_for_backward(*tensors, *results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        run: _Run = ctx.run
        wanted = tuple(at for at, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
        results = ctx.saved_tensors[len(run.call.inputs.paths) :]
        seeds = [torch.zeros_like(results[at]) if cotangents[at] is None else cotangents[at] for at in run.call.moving]
        # With gradients enabled, this pass is itself being recorded.
        if run.back and wanted == run.wanted and not torch.is_grad_enabled():
            found = _tensors(run.back(list(map(_array, seeds))))
        else:
            found = _derivative(ctx, wanted, True, seeds)
        by_position = dict(zip(wanted, found, strict=True))
        return None, *map(by_position.get, range(len(run.call.inputs.paths)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        given = {at: tangent for at, tangent in enumerate(tangents) if tangent is not None}
        call = ctx.run.call
        found = dict(zip(call.moving, _derivative(ctx, tuple(given), False, list(given.values())), strict=True))
        return tuple(map(found.get, range(len(call.outputs.paths))))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], run: _Run, *tensors: torch.Tensor) -> tuple[Any, int]:
        pairs = list(zip(tensors, axes[1:], strict=True))
        items = ([x if axis is None else x.select(axis, at) for x, axis in pairs] for at in range(info.batch_size))
        return tuple(map(torch.stack, zip(*(_applied(run.call, item) for item in items), strict=True))), 0


def wrapped(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def in_torch(*args: Any, **kwargs: Any) -> Any:
        tensors = leaves_in((args, kwargs), torch.is_tensor)
        call = Call(f, Template((args, kwargs), tensors))
        results = _applied(call, list(tensors.values()))
        return call.outputs.filled(results)

    return in_torch
