"""Traces a network once, to refuse one that cannot train and to count one that can."""

import collections
import math
from typing import Any

import jax
from jax.extend import core

from nptn_jax._src.errors import InputError
from nptn_jax._src.models.network import Network
from nptn_jax._src.ops import dispatch, responses

MAX_PARAMS = 2 * 10**9
MAX_ACTIVATIONS = 2**32


def _on_images(jaxpr: Any) -> list[Any]:
    """The equations that depend on the last argument. Making filters is no cost of an image."""
    reached, equations = {jaxpr.invars[-1]}, []
    for equation in jaxpr.eqns:
        if any(isinstance(given, core.Var) and given in reached for given in equation.invars):
            reached.update(equation.outvars)
            equations.append(equation)
    return equations


def _work(equations: Any) -> collections.Counter[str]:
    """A program's 2-D filters, and its multiply-adds in convolutions, products and FFTs."""
    total: collections.Counter[str] = collections.Counter()
    for equation in equations:
        kind, params = equation.primitive.name, equation.params
        shapes: list[Any] = [getattr(variable.aval, "shape", ()) for variable in equation.invars]
        outputs = sum(getattr(variable.aval, "size", 0) for variable in equation.outvars)
        if kind == "jit" and params["name"] in (dispatch.CALL_NAME, responses.CALL_NAME):
            x, kernel, bias = shapes
            taps = math.prod(kernel) // math.prod(bias)
            pooled = x[-1] * bias[-1] if params["name"] == dispatch.CALL_NAME else 1
            total.update(filters=math.prod(bias), multiply_adds=outputs * taps * pooled)
        elif kind == "conv_general_dilated":
            features, inputs, *window = (shapes[1][a] for a in params["dimension_numbers"].rhs_spec)
            each = inputs * math.prod(window)
            total.update(filters=features * inputs, multiply_adds=outputs * each)
        elif kind == "dot_general":
            summed = math.prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
            total.update(multiply_adds=outputs * summed)
        elif kind == "fft":  # by the usual count, 5 n log2(n) operations
            total.update(
                multiply_adds=round(2.5 * outputs * math.log2(math.prod(params["fft_lengths"])))
            )
        else:  # Of several branches, the last is that of any platform.
            for inner in list(core.jaxprs_in_params(params))[-1:]:
                total.update({k: n * params.get("length", 1) for k, n in _work(inner.eqns).items()})
    return total


def _trace(network: Network) -> Any:
    name, variables = network.components.model.name, network.variable_shapes
    images = jax.ShapeDtypeStruct((1, *network.image_shape), "float32")
    traced = jax.jit(lambda *given: network.scores(*given)).trace(variables, images)
    if getattr(traced.out_info, "shape", None) != (1, network.num_classes):
        found = jax.tree.map(lambda array: array.shape, traced.out_info)
        raise InputError(
            f"the model {name} must give scores (B, {network.num_classes}), one for each class, "
            f"and for one image gives {found}"
        )
    if not all(part.is_ours for part in network.components.parts):
        _, state, _ = network.training_shapes
        for collection, values in state.items():
            if len(jax.tree.leaves(values)) != len(jax.tree.leaves(variables[collection])):
                raise InputError(
                    f"the model {name} adds to its {collection!r} in each step, so they cannot be "
                    "saved; sow into 'losses', 'metrics' or 'intermediates'"
                )
    return traced


def count_costs(network: Network, batch_size: int = 1) -> dict[str, Any]:
    """The network's counts for one image, and what its layers are lowered to on this machine."""
    try:
        traced = _trace(network)
    except TypeError as error:
        if "keyword argument" not in str(error) and "required" not in str(error):
            raise
        layer = (
            f" with the layer {network.components.layer.name}" if network.components.layer else ""
        )
        raise InputError(
            f"the model {network.components.model.name}{layer} cannot be built: {error}"
        ) from error
    work = _work(_on_images(traced.jaxpr.jaxpr))
    num_params = sum(leaf.size for leaf in jax.tree.leaves(network.variable_shapes["params"]))
    if max(num_params, work["filters"]) > MAX_PARAMS:
        raise InputError(
            f"the model has {num_params:,} parameters and {work['filters']:,} filters, and the "
            f"limit is {MAX_PARAMS:,}; lower channels, widths, depth, num_transforms or image_size"
        )
    values = batch_size * math.prod(network.image_shape[:2]) * (network.settings.channels or 1)
    if values > MAX_ACTIVATIONS:
        raise InputError(
            f"the first layer gives {values:,} values a batch, and the limit is "
            f"{MAX_ACTIVATIONS:,}; lower batch_size, channels or image_size"
        )
    return {
        "num_filters": work["filters"],
        "num_params": num_params,
        "multiply_adds": work["multiply_adds"],
        "implementation": "+".join(dispatch.implementations_in(traced.lower())) or "lax.conv",
    }
