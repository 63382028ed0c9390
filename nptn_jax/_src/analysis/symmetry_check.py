"""`check_symmetry`: the first layer at which a network stops turning with its image."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import nnx

from nptn_jax._src.analysis import symmetry_causes
from nptn_jax._src.analysis.tracing import Passage, Tracer
from nptn_jax._src.config import MAX_IMAGE_SIDE
from nptn_jax._src.errors import InputError, check_count
from nptn_jax._src.runs.run import Run
from nptn_jax._src.transformations.groups import Group

_TOLERANCE = 1e-4  # of an array's largest value; more for types that are coarser than float32
_FLAX_CONVS = (nn.Conv, nn.ConvTranspose, nnx.Conv, nnx.ConvTranspose)
Pose = tuple[bool, float]


@dataclasses.dataclass(frozen=True, repr=False)
class SymmetryCheck:
    """What `check_symmetry` returns. It is true if the symmetry holds, and prints as a sentence.

    Attributes:
        layer: The path of the first module whose output, or else whose input, has lost the
            symmetry. It is "" for the model's own output, and None if the symmetry holds.
        cause: The likely one.
        error: How far the model's output is from following its image, relative to its size.
    """

    layer: str | None
    cause: str | None
    error: float
    message: str

    def __bool__(self) -> bool:
        return self.layer is None

    def __repr__(self) -> str:
        return self.message


def _moved(x: np.ndarray, pose: Pose) -> np.ndarray:
    return np.rot90(x[:, :, ::-1] if pose[0] else x, int(pose[1]) // 90, (1, 2))


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    if a.shape != b.shape:
        return np.inf
    return float(np.abs(a - b).max() / max(np.abs(a).max(), 1e-30))


def _real(x: np.ndarray) -> np.ndarray:
    return (np.abs(x) if np.iscomplexobj(x) else x).astype(np.float64)


def _error(plain: Any, found: Any, pose: Pose, groups: set[Group]) -> float:
    """How far `found` is from `plain` as it is, as a moved map, or as a moved group map."""
    plain, found = _real(plain), _real(found)
    expected = [_moved(plain, pose) if plain.ndim > 3 else plain]
    if plain.ndim == 3:  # a map without channels
        expected.append(_moved(plain, pose))
    for group in groups:
        if plain.ndim in (3, 5) and len(group) == plain.shape[-2] and pose in group.poses:
            expected.append(expected[0].take(group.quotients[group.poses.index(pose)], -2))
    return min(_distance(each, found) for each in expected)


def _error_in_any_order(plain: Any, found: Any) -> float:
    """Needs no knowledge of the layout: each image's values may only have changed places."""
    return _distance(*(np.sort(_real(x).reshape(len(x), -1)) for x in (plain, found)))


def _unlike(params: Any) -> Any:
    """Weights that start alike, such as a norm's scales, would hide a fault that training shows."""
    random = np.random.default_rng(0)

    def varied(leaf: Any) -> Any:
        values = np.asarray(leaf)
        if not jnp.issubdtype(values.dtype, jnp.floating) or (values != values.flat[:1]).any():
            return leaf
        return jnp.asarray(
            values.astype(float) + random.uniform(0.1, 0.5, values.shape), values.dtype
        )

    return jax.tree.map(varied, params)


def _recorder(
    model: Any, variables: Any, images: np.ndarray, arguments: dict[str, Any]
) -> Callable[[Any], list[Passage]]:
    tracer = Tracer()
    if isinstance(model, nnx.Module):
        copy = nnx.clone(model)
        nnx.update(copy, _unlike(nnx.state(copy, nnx.Param)))
        return tracer.recorder(lambda x: tracer.watched_nnx(copy)(x, **arguments))
    if isinstance(model, Run):
        variables, apply = model.variables, model.predictor.network.scores
    elif isinstance(model, nn.Module):
        apply = model.apply
        if variables is None:
            variables = jax.jit(lambda: model.init(jax.random.key(0), images, **arguments))()
        variables = {**variables, "params": _unlike(variables.get("params", {}))}
    else:
        raise InputError(f"model must be a linen module, an NNX module or a Run, got {model!r}")

    def watched(x: jax.Array) -> Any:
        with tracer.watching_linen():
            return apply(variables, x, **arguments)

    return tracer.recorder(watched)


def _place(before: Passage, after: Passage) -> str:
    def named(passage: Passage) -> str:
        return f"{passage.name or 'the model'} ({type(passage.module).__name__})"

    if before.is_input and not after.is_input and before.name == after.name:
        return f"in {named(after)}"
    start = f"the {'input' if before.is_input else 'output'} of {named(before)}"
    return f"between {start} and the {'input' if after.is_input else 'output'} of {named(after)}"


def check_symmetry(
    model: Any,
    group: str,
    image_shape: Sequence[int] | None = None,
    *,
    variables: Any = None,
    **arguments: Any,
) -> SymmetryCheck:
    """Answers "where does my network lose its symmetry?".

    It runs the model on random images and on their quarter turns and flips, and compares what
    enters and leaves each module. Finer angles are never exact, so for them it checks that each
    convolution has the group.

    Args:
        model: A linen module, an NNX module, or a `Run`.
        group: As in `GroupConv`.
        image_shape: (H, W, C), or a batch of such images. A symmetry may hold at one size alone.
        variables: Of a linen module. The default is new ones.
        **arguments: For the model's call, such as `train=False`.

    Example:
        >>> from nptn_jax import GroupConv
        >>> model = nn.Sequential([GroupConv(2, (3, 3), pool=True), nn.Conv(2, (1, 1), 2)])
        >>> check_symmetry(model, "p4", (8, 8, 1)).layer
        'layers_1'
    """
    known = Group.named(group)
    if not (poses := [pose for pose in known.poses[1:] if pose[1] % 90 == 0]):
        raise InputError(f"no element of {known} moves whole pixels, so none can be checked")
    shape = model.image_shape if image_shape is None and isinstance(model, Run) else image_shape
    shape = np.shape(shape)[1:] if np.ndim(shape) == 4 else shape  # type: ignore[arg-type]
    if np.shape(shape) != (3,):  # type: ignore[arg-type]
        raise InputError(f"image_shape must be three numbers (H, W, C), got {shape!r:.60}")
    sizes = [check_count("image_shape", size, 1, MAX_IMAGE_SIDE) for size in shape or ()]
    images = np.random.default_rng(0).standard_normal((2, *sizes), np.float32)
    record = _recorder(model, variables, images, arguments)
    plain = record(images)
    if (
        not plain
        or plain[-1].is_input
        or plain[-1].name
        or not all(np.isfinite(_real(p.value)).all() for p in plain)
    ):
        raise InputError("the model must give finite arrays with a leading batch axis")
    groups = {g for p in plain if (g := symmetry_causes.group_of_layer(p.module))}
    floats = [p.value.dtype for p in plain if jnp.issubdtype(p.value.dtype, jnp.floating)]
    tolerance = max([_TOLERANCE, *(4 * float(jnp.finfo(dtype).eps) for dtype in floats)])

    errors, in_any_order = np.zeros((2, len(plain)))
    for pose in poses:
        pairs = [
            (a.value, b.value) for a, b in zip(plain, record(_moved(images, pose)), strict=True)
        ]
        errors = np.maximum(errors, [_error(*pair, pose, groups) for pair in pairs])
        in_any_order = np.maximum(in_any_order, [_error_in_any_order(*pair) for pair in pairs])
    is_output = np.array([not p.name and not p.is_input for p in plain])
    # A convolution that is given a map must give one. Elsewhere the layout may be the user's own.
    is_conv = np.array([not p.is_input and isinstance(p.module, _FLAX_CONVS) for p in plain])
    strict = is_output | (is_conv & (np.roll(errors, 1) <= tolerance))
    broken, error = np.where(strict, errors, in_any_order) > tolerance, errors[is_output].max()
    if not known.moves_whole_pixels:
        broken |= [
            not p.is_input and bool(symmetry_causes.of_filters(p.module, known)) for p in plain
        ]
    if not broken.any():
        finer = " Finer angles are approximate." * (not known.moves_whole_pixels)
        message = f"{known} holds in every layer, to {error:.0e} of the output.{finer}"
        if tolerance > _TOLERANCE:
            message += (
                f" The model's rounding hides faults below {tolerance:.1%}; check it in float32."
            )
        return SymmetryCheck(None, None, float(error), message)
    first = int(broken.argmax())
    before, after = plain[first - 1], plain[first]
    cause = symmetry_causes.cause(before, after, errors[first - 1] <= tolerance, known)
    message = f"{known} is lost {_place(before, after)}. The likely cause: {cause}."
    message += " The output keeps its quarter turns and flips." * bool(error <= _TOLERANCE)
    return SymmetryCheck(after.name, cause, float(error), message)
