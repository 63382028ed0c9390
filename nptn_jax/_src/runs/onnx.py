"""A run's model as an ONNX file, by jax2onnx."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from nptn_jax._src.errors import InputError, NptnError
from nptn_jax._src.ops import dispatch
from nptn_jax._src.runs.run import Run

_OPSET = 21
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_TOLERANCE = 1e-3  # of a probability


def _padded(x: Any, value: Any, padding_config: Any) -> Any:
    """jax2onnx cannot pad a batch of any size."""
    for axis, (*edges, _) in enumerate(padding_config):
        low, high = (
            [jax.lax.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value)] * bool(n)
            for n in edges
        )
        x = jax.lax.concatenate([*low, x, *high], axis)
    return x


def _replayed(jaxpr: Any, *arguments: Any) -> list[Any]:
    """Runs a program without what is there only for speed or gradients, which ONNX lacks."""
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True))
    values |= zip(inner.invars, arguments, strict=True)

    def read(variables: Any) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    for equation in inner.eqns:
        name, params, given = equation.primitive.name, equation.params, read(equation.invars)
        if name == "optimization_barrier":
            results = given
        elif name == "platform_index":
            results = [0]
        elif params.get("branches_platforms"):  # The last is that of any platform.
            results = _replayed(params["branches"][-1], *given[1:])
        elif name == "pad" and all(
            min(edges) >= 0 == gap for *edges, gap in params["padding_config"]
        ):
            results = [_padded(*given, **params)]
        elif name in _CALLS:
            results = _replayed(params.get("jaxpr") or params["call_jaxpr"], *given)
        else:
            results = equation.primitive.bind(*given, **params)
            results = results if equation.primitive.multiple_results else [results]
        values |= zip(equation.outvars, results, strict=True)
    return read(inner.outvars)


def write_onnx(run: Run, path: Path) -> None:
    """From "images" (B, H, W, C) to "probabilities". onnxruntime must agree with the run."""
    if not importlib.util.find_spec("jax2onnx"):
        raise InputError('the format onnx needs its extra: pip install ".[onnx]"')
    import jax2onnx
    import onnxruntime

    preparation = run.spec.preparation
    low, high = np.transpose(preparation.value_range or [(0, 255)])
    images = (
        np.random.default_rng(0).uniform(low, high, (3, *run.image_shape)).astype(preparation.dtype)
    )
    with dispatch.without_kernels("reference"), jax.disable_jit():  # which unrolls loops
        traced = jax.make_jaxpr(lambda image: run(image[None])[0])(images[0])
    one = jax.make_jaxpr(jax.ensure_compile_time_eval()(functools.partial(_replayed, traced)))(
        images[0]
    )
    batch = jax.ShapeDtypeStruct(("B", *run.image_shape), preparation.dtype)
    try:
        names = {"input_names": ["images"], "output_names": ["probabilities"]}
        model = jax2onnx.to_onnx(
            jax.vmap(lambda x: _replayed(one, x)[0]), [batch], opset=_OPSET, **names
        )
        path.write_bytes(model.SerializeToString())
        (quiet := onnxruntime.SessionOptions()).log_severity_level = 3
        session = onnxruntime.InferenceSession(path, quiet, ["CPUExecutionProvider"])
        np.testing.assert_allclose(
            session.run(None, {"images": images})[0],
            run.predictor.probabilities(np.asarray(run.predictor.logits(run.variables, images))),
            atol=_TOLERANCE,
        )
    except Exception as error:  # The converter and the runtime raise many types.
        raise NptnError(
            f"{run.spec.label} cannot be written as ONNX: {str(error)[:500]}"
        ) from error
