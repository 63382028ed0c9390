"""Groups of any number of angles: Lemma 1, equivariance, and the pieces between the layers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import nptn_jax
from nptn_jax import TN, GroupConv, InputError, symmetry
from nptn_jax._src.transformations import steering
from nptn_jax._src.transformations.groups import Group
from tests.helpers import assert_close, cpu_only, normal

KEY = jax.random.key(0)


def exact_moves(name):
    poses = [(flip, degrees) for flip, degrees in Group.named(name).poses[1:] if degrees % 90 == 0]
    return [
        functools.partial(symmetry.turn, turns=int(d) // 90, flip=f, group=name) for f, d in poses
    ]


def cases(count):
    """Seeded: a group, a window that serves it, a stride, a padding and a size."""
    random = np.random.default_rng(0)
    names = ("c8", "d8", "c16", "d1", "c6", "d12", "c2", "d4", "d3", "d16", "c12", "c4")
    for i in range(count):
        name = names[i % len(names)]
        window = Group.named(name).least_window + int(random.integers(3))
        size = tuple(map(int, random.integers(window, window + 6, 2)))
        padding = str(random.choice(["SAME", "VALID", "REFLECT"]))
        case = name, window, int(random.integers(1, 4)), padding, size
        yield pytest.param(*case, marks=[pytest.mark.slow] * (i >= 5))


@pytest.mark.parametrize(("name", "window", "stride", "padding", "size"), list(cases(12)))
def test_maps_follow_the_image_for_any_group_window_stride_and_size(
    name, window, stride, padding, size
):
    arguments, moves = (2, (window, window), stride, padding), exact_moves(name)[-2:]
    tn = TN(*arguments, group=name)
    stack = nn.Sequential(
        [GroupConv(*arguments, group=name), GroupConv(2, (window,) * 2, group=name)]
    )

    @jax.jit
    def outputs(x):
        variables = [model.init(KEY, x) for model in (tn, stack)]
        both = lambda x: [tn.apply(variables[0], x), stack.apply(variables[1], x)]  # noqa: E731
        return [[*map(move, both(x))] for move in moves], [both(move(x)) for move in moves]

    assert_close(*outputs(normal(0, 1, *size, 2)))


def waves(degrees, size, flip=False):
    """A smooth image, drawn exactly at any angle: (8, size, size, 2)."""
    rows, columns = np.indices((size, size)) - (size - 1) / 2
    angle, (k, phase) = (
        np.deg2rad(degrees),
        (0.35 * normal(0, 2, 8, 2, 12), 9 * normal(1, 8, 2, 12)),
    )
    right = np.cos(angle) * columns - np.sin(angle) * rows
    down = np.sin(angle) * columns + np.cos(angle) * rows
    right = -right if flip else right
    along = np.multiply.outer(right, k[0]) + np.multiply.outer(down, k[1]) + phase
    return np.float32(np.cos(along).sum(-1)).transpose(2, 0, 1, 3)


@pytest.mark.parametrize(
    ("name", "window"), [("c8", 3), ("d8", 5), ("c12", 4), ("d16", 7), ("c5", 5)]
)
def test_between_quarter_turns_a_layer_is_within_five_percent_on_smooth_images(name, window):
    group = Group.named(name)
    patches = np.concatenate([waves(d, window, flip) for flip, d in group.poses])
    layers = [kind(4, (window, window), padding="VALID", group=name) for kind in (TN, GroupConv)]
    run = jax.jit(lambda x: [layer.init_with_output(KEY, x)[0] for layer in layers])
    nodes, maps = (np.split(np.asarray(y), len(group)) for y in run(patches))
    assert_close(nodes, nodes[:1] * len(group), 0.05)
    assert_close(maps, [maps[0][..., order, :] for order in group.quotients], 0.05)
    assert np.linalg.norm(maps[1] - maps[0]) > 0.1 * np.linalg.norm(maps[0])


def test_the_basis_that_stored_weights_depend_on_stays_as_it_is():
    ranks = [round(steering.turning_matrix(size, 0).trace()) for size in (3, 4, 5, 7, 9)]
    assert ranks == [6, 10, 12, 23, 40]
    turn = functools.partial(steering.turning_matrix, 5)
    assert_close(turn(30) @ turn(15), turn(45))
    assert np.linalg.norm(turn(45), 2) == pytest.approx(1.08378, abs=1e-5)


def test_nnx_computes_what_linen_does_and_trains_in_a_users_loop():
    x, rngs = normal(0, 2, 8, 8, 3), nnx.Rngs(0)
    first = nptn_jax.nnx.GroupConv(3, 2, (5, 5), 2, group="d8", rngs=rngs)
    second = nptn_jax.nnx.GroupConv(2, 4, (3, 3), group="d8", lift=False, pool=True, rngs=rngs)
    model = nnx.Sequential(first, second, nptn_jax.nnx.TN(4, 2, (3, 3), group="c8", rngs=rngs))
    layers = [GroupConv(2, (5, 5), 2, group="d8"), GroupConv(4, (3, 3), group="d8", pool=True)]
    twin = nn.Sequential([*layers, TN(2, (3, 3), group="c8")])
    weights = nnx.to_pure_dict(nnx.state(model))["layers"]
    variables = {"params": {f"layers_{i}": each for i, each in weights.items()}}
    found = nnx.jit(nnx.value_and_grad(lambda model: (model(x) ** 2).sum()))(model)
    expected = jax.jit(jax.value_and_grad(lambda v: (twin.apply(v, x) ** 2).sum()))(variables)
    assert_close(jax.tree.leaves(found), jax.tree.leaves(expected))
    with pytest.raises(InputError, match="need lift=False"):
        first(np.ones((1, 8, 8, 16, 3)))


@pytest.mark.parametrize("size", [(6, 6), (7, 8)])
def test_the_pieces_between_layers_keep_the_symmetry(size):
    move = functools.partial(symmetry.turn, flip=True, group="d8")

    def training(module):
        return lambda x: module.init_with_output({"params": KEY, "dropout": KEY}, x)[0]

    pieces = [
        *(symmetry.max_pool, symmetry.avg_pool, symmetry.upsample, symmetry.group_pool),
        lambda x: symmetry.max_pool(x, 3),
        lambda x: symmetry.group_pool(x, "mean"),
        lambda x: symmetry.upsample(x, np.add(x.shape[1:3], 3)),
        *map(training, (nn.BatchNorm(False), nn.LayerNorm(), nn.GroupNorm(2))),
        training(nn.Dropout(0.5, broadcast_dims=(1, 2, 3), deterministic=False)),
    ]
    both = jax.jit(lambda x: ([f(move(x)) for f in pieces], [move(f(x)) for f in pieces]))
    assert_close(*both(normal(0, 2, *size, 16, 4)))


def test_pooling_drops_no_row():
    x = jnp.arange(5.0).reshape(1, 5, 1, 1) * jnp.ones((1, 1, 2, 1))
    assert symmetry.max_pool(x).ravel().tolist() == [2, 4]
    assert symmetry.avg_pool(x).ravel().tolist() == [1, 3]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (GroupConv(2, (3, 3), group="so2"), "group must be p4, p4m, cN"),
        (TN(2, (3, 3), group="c0"), "group must be"),
        (TN(2, (3, 3), group="c16"), "to tell 16 angles apart, a window must have from 5"),
        (GroupConv(2, (1, 1), group="d8"), "to tell 8 angles apart"),
        (GroupConv(2, (3, 5), group="c8"), "square"),
        (TN(2, (3, 3), group="c8", transformations=[abs]), "not both"),
    ],
)
def test_what_cannot_be_built_is_refused(layer, message):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(layer.init, KEY, normal(0, 1, 8, 8, 1))


@cpu_only
def test_a_steered_tn_runs_on_the_kernel():
    layer = TN(2, (5, 5), group="d16")
    lowered = jax.jit(layer.init_with_output).lower(KEY, normal(0, 1, 8, 8, 1))
    assert "@nptn_forward" in lowered.as_text()
