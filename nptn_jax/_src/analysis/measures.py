"""Measures of invariance over any JAX function of a batch of images."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from nptn_jax._src.analysis.orientations import reordered
from nptn_jax._src.errors import InputError
from nptn_jax._src.runs.run import Run
from nptn_jax._src.transformations import catalog
from nptn_jax._src.transformations.base import Transformation
from nptn_jax._src.transformations.geometric import Geometric
from nptn_jax._src.transformations.groups import Group

# From float32 images (B, H, W, C) to an array, or a pytree of arrays, with a leading batch axis.
Function = Callable[[jax.Array], Any]
Kind = str | Transformation | Callable[[jax.Array, jax.Array], jax.Array]

_BATCH = 32
# A unit whose variance over images is below this share of its mean square only shows rounding.
_DEAD = 1e-11


def _prepare(
    function: Function, images: Any, kind: Kind, amounts: Any, fill: str
) -> tuple[np.ndarray, Transformation, np.ndarray]:
    images = np.asarray(images, np.float32)
    if images.ndim != 4 or min(images.shape[:3]) < 2:
        raise InputError(
            f"images must be (N, H, W, C), with N, H and W of at least 2, got {images.shape}"
        )
    if isinstance(function, Run):  # It will get them under jit, where it cannot see their scale.
        function.predictor.pixels(images[:_BATCH])
    if callable(kind) and not isinstance(kind, Transformation) and amounts is not None:
        kind = Transformation(kind, ())
    transformation = catalog.find(kind, images.shape[1:], fill)
    amounts = np.asarray(transformation.amounts if amounts is None else amounts, np.float32)
    least = -100 if transformation.name == "scale" else -np.inf
    if amounts.ndim != 1 or not amounts.size or not ((least < amounts) & (amounts < np.inf)).all():
        raise InputError(f"amounts must be a list of finite numbers above {least}, got {amounts}")
    transformation._check_shape(images[:2])
    return images, transformation, amounts


def _batches(images: np.ndarray) -> list[np.ndarray]:
    return np.split(images, range(_BATCH, len(images), _BATCH))


def _leaves(outputs: Any) -> list[jax.Array]:
    """As float32 (B, ..., channels)."""
    arrays = (jnp.asarray(leaf, jnp.float32) for leaf in jax.tree.leaves(outputs))
    return [array[:, None] if array.ndim == 1 else array for array in arrays]


def is_map(output: jax.Array) -> bool:
    return output.ndim == 4 and min(output.shape[1:3]) > 1


class _Spread:
    """Each unit's variance over images, gathered batch by batch."""

    def __init__(self) -> None:
        self._count, self._origin, self._sum, self._squares = 0, np.zeros(()), 0.0, 0.0

    def add(self, batch: Any) -> None:
        batch = np.asarray(batch)
        if not self._count:
            self._origin = batch[0].copy()  # Small offsets lose no digits, and none is exactly 0.
        offsets = batch - self._origin
        self._count += len(batch)
        self._sum += offsets.sum(axis=0).astype(np.float64)
        self._squares += np.square(offsets).sum(axis=0).astype(np.float64)

    def variance(self) -> np.ndarray:
        variance = (self._squares - self._sum**2 / self._count) / (self._count - 1)
        return np.where(variance <= _DEAD * np.square(self._origin), 0, variance)


def _ratio(change: Any, variance: Any) -> np.ndarray:
    return np.divide(change, variance, out=np.full(np.shape(change), np.nan), where=variance > 0)


@jax.jit
def _mismatch(function: Partial, noise: jax.Array, shift: jax.Array) -> list[jax.Array]:
    """For each map: how far it is from moving by one position, in the column that fits best."""

    def mismatch(plain: jax.Array, moved: jax.Array) -> jax.Array:
        if not is_map(plain):
            return jnp.zeros(())
        a, b = (y - y.mean(axis=0, keepdims=True) for y in (plain[:, :, :-1], moved[:, :, 1:]))
        gap, size = (jnp.square(y).sum(axis=(0, 1, 3)) for y in (a - b, jnp.stack([a, b]).max(0)))
        return (gap / (size + 1e-30)).min()

    both = _leaves(function(jnp.concatenate([noise, jnp.roll(noise, shift, axis=2)])))
    return [mismatch(*jnp.split(y, 2)) for y in both]


def _strides(
    function: Partial, images: np.ndarray, transformation: Transformation
) -> tuple[int, ...]:
    """For each output, the pixels between its positions: the shift that moves it by one.

    The widths do not tell, since unpadded layers shrink a map too. Only shifts need this.
    """
    shapes = jax.eval_shape(lambda x: _leaves(function(x)), images[:2])
    if transformation.name != "shift" or not any(map(is_map, shapes)):
        return (1,) * len(shapes)
    width = images.shape[2]
    limits = np.array([max(1, width // (y.shape[2] - 1)) if is_map(y) else 1 for y in shapes])
    noise = np.random.default_rng(0).uniform(images.min(), images.max(), (8, *images.shape[1:]))
    shifts = np.arange(1, limits.max() + 1)
    found = np.array([_mismatch(function, np.float32(noise), shift) for shift in shifts])
    return tuple(map(int, shifts[np.where(shifts[:, None] <= limits, found, np.inf).argmin(0)]))


def _as_argument(function: Function) -> Partial:
    """Partials of one function share a compilation. Any other callable is traced afresh."""
    return function if isinstance(function, Partial) else Partial(lambda images: function(images))


@dataclasses.dataclass(frozen=True)
class _OrientationsAsChannels:
    groups: tuple[Group | None, ...]  # of each output

    def __call__(self, function: Partial, images: jax.Array) -> Any:
        leaves, structure = jax.tree.flatten(function(images))
        pairs = zip(leaves, self.groups, strict=True)
        return jax.tree.unflatten(structure, [jax.lax.collapse(y, 3) if g else y for y, g in pairs])


def _with_groups(
    function: Function, images: np.ndarray, name: str | None
) -> tuple[Partial, tuple[Group | None, ...]]:
    """A function whose group maps are plain maps, and the group of each output that was one."""
    function, group = _as_argument(function), None if name is None else Group.named(name)
    shapes = [y.shape for y in jax.tree.leaves(jax.eval_shape(function, images[:2]))]
    groups = tuple(group if group and y[3:-1] == (len(group),) else None for y in shapes)
    return Partial(_OrientationsAsChannels(groups), function) if any(groups) else function, groups


@functools.partial(jax.jit, static_argnums=0)
def _classify(
    transformation: Transformation, function: Partial, batch: jax.Array, amount: jax.Array
) -> jax.Array:
    return jnp.argmax(function(transformation(batch, amount)), axis=-1)


def prediction_curve(
    function: Function,
    images: Any,
    labels: Any = None,
    *,
    kind: Kind = "rotation",
    amounts: Any = None,
    fill: str = "black",
) -> dict[str, np.ndarray]:
    """How a classifier's predictions change as its images are transformed.

    Args:
        function: From float32 images (B, H, W, C) to scores (B, classes), such as a `Run`.
        images: (N, H, W, C).
        labels: (N,), if the accuracy is wanted.
        kind: A built-in's name, such as "rotation" (degrees anticlockwise) or "shift" (pixels
            right); a `Transformation`; or a function `kind(images, amount)`.
        amounts: The default is up to 90 degrees, about 2/7 of the width, 40 percent of scale or 60
            of brightness, each way.
        fill: Of what a turn, shift or scaling uncovers: "black", "reflect" or "edge". On
            photographs, black corners alone change many predictions.

    Returns:
        `amounts`; for each, the percentage of predictions in `agreement` with those for the
        untransformed images; and with labels, the `accuracy` in percent.

    Example:
        >>> sides = lambda x: jnp.stack([x[:, :, 0].sum((1, 2)), x[:, :, 1].sum((1, 2))], axis=1)
        >>> bright_left = np.tile([[1.0], [0.0]], (3, 2, 1, 1))
        >>> prediction_curve(sides, bright_left, amounts=[0, 180])["agreement"].tolist()
        [100.0, 0.0]
    """
    images, transformation, amounts = _prepare(function, images, kind, amounts, fill)
    if labels is not None and np.shape(labels) != (len(images),):
        raise InputError(f"labels must have shape ({len(images)},), got {np.shape(labels)}")
    classify = functools.partial(_classify, transformation, _as_argument(function))
    plain, *moved = (
        np.concatenate([classify(batch, amount) for batch in _batches(images)])
        for amount in (np.float32(0), *amounts)
    )
    curve = {"amounts": amounts, "agreement": 100 * np.mean(np.equal(moved, plain), axis=1)}
    if labels is not None:
        curve["accuracy"] = 100 * np.mean(np.equal(moved, np.asarray(labels)), axis=1)
    return curve


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _responses(
    transformation: Transformation,
    strides: tuple[int, ...] | None,
    groups: tuple[Group | None, ...],
    function: Partial,
    amounts: jax.Array,
    batch: jax.Array,
) -> list[tuple[jax.Array, jax.Array]]:
    """For each output: its variances over the amounts, summed over images; and its values.

    With `strides`, maps are aligned. They count where they are in view for the most amounts.
    """

    def respond(amount: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        pairs = []
        for i, y in enumerate(_leaves(function(transformation(batch, amount)))):
            in_view = jnp.ones((1, *y.shape[1:-1], 1))
            if strides and is_map(y) and isinstance(transformation, Geometric):
                move = functools.partial(transformation._move, amount=amount, stride=strides[i])
                y, in_view = move(y, undo=True), move(move(in_view), undo=True)
            if strides and (group := groups[i]) and isinstance(transformation, Geometric):
                y = reordered(y, group, transformation._matrix(amount, 1, undo=True))
            pairs.append((y, in_view > 0.999))
        return pairs

    def measure(y: jax.Array, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        counts = seen.sum(axis=0, keepdims=True, dtype=jnp.float32)
        seen, count = seen & (counts == counts.max()) & (counts > 1), jnp.maximum(counts.max(), 2)
        mean = jnp.where(seen, y, 0).sum(axis=0, keepdims=True) / count
        variance = jnp.where(seen, jnp.square(y - mean), 0).sum(axis=(0, 1)) / (count - 1)
        return variance * count / len(y), jnp.where(seen, y, 0).swapaxes(0, 1)

    return [measure(*pair) for pair in jax.lax.map(respond, amounts)]


def normalized_variance(
    function: Function,
    images: Any,
    *,
    kind: Kind = "rotation",
    amounts: Any = None,
    fill: str = "black",
    align: bool = False,
    group: str | None = None,
) -> Any:
    """Each channel's variance over transformations, divided by its variance over images.

    0 is invariant, and 1 means that a transformation changes as much as another image does
    (Quiroga et al., "Measuring (in)variances in Convolutional Networks", 2019). A feature map's
    variances are summed over its positions.

    Args:
        function: From float32 images (B, H, W, C) to an array (B, ..., channels), or to a pytree
            of them, such as a dict with one for each layer.
        images, kind, amounts, fill: As in `prediction_curve`.
        align: Whether to transform feature maps (B, h, w, channels) back before comparing them,
            so that a feature which merely moves with its image counts as invariant. Only the
            positions that stay in view the longest are counted. It needs a built-in kind.
        group: That of any group maps (B, h, w, |group|, C). Their orientations then count as
            channels, and `align` puts them back in order.

    Returns:
        An array (channels,) for each array of the function. A dead channel, which is the same for
        all images, is NaN.

    Example:
        >>> images = np.random.default_rng(0).random((8, 5, 5, 1))
        >>> total = lambda x: x.sum(axis=(1, 2))
        >>> normalized_variance(total, images, amounts=[0, 90, 180]).round(6).tolist()
        [0.0]
    """
    images, transformation, amounts = _prepare(function, images, kind, amounts, fill)
    if len(amounts) < 2:
        raise InputError(f"a variance needs at least 2 amounts, got {amounts}")
    if align and (not transformation._is_built_in or transformation.name == "elastic"):
        raise InputError(f"align does not apply: how {transformation.name} moves maps is unknown")
    function, groups = _with_groups(function, images, group)
    strides = _strides(function, images, transformation) if align else None
    measure = functools.partial(_responses, transformation, strides, groups, function, amounts)
    structure: Any = jax.tree.structure(jax.eval_shape(function, images[:_BATCH]))
    spreads = [_Spread() for _ in range(structure.num_leaves)]
    changes: list[Any] = [0.0] * structure.num_leaves
    for batch in _batches(images):
        for i, (change, outputs) in enumerate(measure(batch)):
            changes[i] += np.asarray(change, np.float64) / len(images)
            spreads[i].add(outputs)

    def by_channel(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, values.shape[-1]).sum(axis=0)

    return structure.unflatten(
        _ratio(by_channel(change), by_channel(spread.variance().mean(axis=0)))
        for change, spread in zip(changes, spreads, strict=True)
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _lie_derivatives(
    transformation: Transformation,
    strides: tuple[int, ...],
    groups: tuple[Group | None, ...],
    function: Partial,
    batch: jax.Array,
) -> list[tuple[jax.Array, jax.Array]]:
    """For each output: the derivative's sum of squares, and the output itself."""

    def inner(maps: jax.Array) -> jax.Array:
        return maps[:, 1:-1, 1:-1] if is_map(maps) and min(maps.shape[1:3]) > 2 else maps

    def expected(y: jax.Array, stride: int, group: Group | None) -> Any:
        if not isinstance(transformation, Geometric):
            return 0
        change = transformation._derivative(y, stride) if is_map(y) else 0
        if group:
            matrix, rate = jax.jvp(lambda t: transformation._matrix(t, 1), (0.0,), (1.0,))
            change += jax.jvp(functools.partial(reordered, y, group), (matrix,), (rate,))[1]
        return change

    if isinstance(transformation, Geometric):
        change = transformation._derivative(batch)
    else:
        change = jax.jvp(functools.partial(transformation, batch), (0.0,), (1.0,))[1]
    pairs = jax.jvp(lambda x: _leaves(function(x)), (batch,), (change,))
    return [
        (jnp.square(inner(dy - expected(y, stride, group))).sum(), inner(y))
        for y, dy, stride, group in zip(*pairs, strides, groups, strict=True)
    ]


def equivariance_error(
    function: Function, images: Any, *, kind: Kind = "rotation", group: str | None = None
) -> Any:
    """The size of the Lie derivative, d/dt [ undo(t) function(apply(t) images) ] at t = 0.

    It is 0 where feature maps move with the image and other outputs stay as they are (Gruver et
    al., "The Lie Derivative for Measuring Learned Equivariance", 2023). Spatial derivatives are
    central differences, so a map's outermost positions are left out.

    Args:
        function, images, kind, group: As in `normalized_variance`, for a differentiable function.

    Returns:
        For each array of the function, the derivative's root mean square for one degree, pixel or
        percent, in units of the array's deviation over images. NaN if the whole array is dead.

    Example:
        >>> images = np.random.default_rng(0).random((8, 5, 5, 1))
        >>> equivariance_error(lambda x: 2 * x, images, kind="shift")
        0.0
    """
    images, transformation, _ = _prepare(function, images, kind, [0], "black")
    if not transformation._differentiable:
        raise InputError(f"{transformation.name} has no derivative; use normalized_variance")
    function, groups = _with_groups(function, images, group)
    strides = _strides(function, images, transformation)
    measure = functools.partial(_lie_derivatives, transformation, strides, groups, function)
    structure: Any = jax.tree.structure(jax.eval_shape(function, images[:_BATCH]))
    spreads, squares = (
        [_Spread() for _ in range(structure.num_leaves)],
        np.zeros(structure.num_leaves),
    )
    for batch in _batches(images):
        for i, (square, outputs) in enumerate(measure(batch)):
            squares[i] += float(square) / len(images)
            spreads[i].add(outputs)
    variances = np.array([spread.variance().sum() for spread in spreads])
    return structure.unflatten(np.sqrt(_ratio(squares, variances)).tolist())
