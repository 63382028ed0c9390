"""Records what goes into and comes out of each module of a linen or NNX model, in order."""

import contextlib
import dataclasses
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax import nnx

from nptn_jax._src.models.group_pooling import GroupPooled


@dataclasses.dataclass
class Passage:
    """An array that enters or leaves a module. The model itself has the name ""."""

    name: str
    module: Any
    is_input: bool
    value: Any = None


class Tracer:
    """Values leave by a callback, so that it also sees into `remat`, `scan` and `jit`."""

    def __init__(self) -> None:
        self._passages: list[Passage] = []

    def _note(self, name: str, module: Any, is_input: bool, arrays: Any) -> None:
        for array in jax.tree.leaves(arrays):
            if isinstance(array, jax.Array) and array.ndim and array.size:
                self._passages.append(passage := Passage(name, module, is_input))
                jax.debug.callback(lambda value, to=passage: _keep_first(to, value), array)

    def _called(self, name: str, module: Any, call: Any, args: Any, kwargs: Any) -> Any:
        self._note(name, module, True, args[:1])
        output = call(*args, **kwargs)
        self._note(name, module, False, output)
        return output

    def watching_linen(self) -> contextlib.AbstractContextManager[None]:
        inside_layer = False

        def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            nonlocal inside_layer
            module = context.module
            if context.method_name != "__call__" or inside_layer or module.scope is None:
                return method(*args, **kwargs)
            is_a_layer = hasattr(module, "kernel_size") and hasattr(module, "features")
            # Pooling over a group needs no symmetry of what is inside it.
            inside_layer = is_a_layer or isinstance(module, GroupPooled)
            try:
                return self._called("/".join(module.path), module, method, args, kwargs)
            finally:
                inside_layer = False

        return nn.intercept_methods(intercept)

    def watched_nnx(self, model: nnx.Module) -> Any:
        """A copy in evaluation mode, whose modules report their calls."""
        copy = nnx.clone(model)
        copy.eval()
        for path, module in list(nnx.iter_graph(copy)):
            if isinstance(module, nnx.Module) and callable(module):
                object.__setattr__(module, "__class__", self._reporting(path, module))
        return copy

    def _reporting(self, path: Any, module: Any) -> type:
        kind, name = type(module), "/".join(map(str, path))

        def call(bound: Any, *args: Any, **kwargs: Any) -> Any:
            return self._called(name, module, kind.__call__.__get__(bound), args, kwargs)

        return types.new_class(kind.__name__, (kind,), {}, lambda own: own.update(__call__=call))

    def recorder(self, function: Callable[[jax.Array], Any]) -> Callable[[Any], list[Passage]]:
        """From images to the passages of `function`, which calls a watched model."""
        by_shape: dict[tuple[int, ...], list[Passage]] = {}

        @jax.jit
        def run(images: jax.Array) -> None:
            self._passages = by_shape[images.shape] = []
            function(images)

        def record(images: Any) -> list[Passage]:
            with jax.default_matmul_precision("highest"):
                jax.block_until_ready(run(images))
            jax.effects_barrier()
            passages = by_shape[images.shape]
            found = [dataclasses.replace(each) for each in passages if each.value is not None]
            for each in passages:
                each.value = None
            return found

        return record


def _keep_first(passage: Passage, value: Any) -> None:
    if passage.value is None:
        passage.value = np.array(value)
