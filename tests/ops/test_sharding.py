"""The layer inside users' own parallel code, on four simulated devices."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType, NamedSharding

from nptn_jax import nptn_conv
from nptn_jax._src.ops import blocked
from nptn_jax._src.ops.geometry import Geometry
from tests.helpers import assert_close, cpu_only, normal

pytestmark = cpu_only
X, KERNEL = normal(0, 8, 6, 6, 5), normal(1, 3, 3, 5, 4, 3)
every_path = pytest.mark.parametrize("implementation", [None, "blocked", "cuda"])
kernels = pytest.mark.parametrize("implementation", ["cpu", "cuda"])


def with_gradients(layer):
    return jax.value_and_grad(lambda x, kernel: jnp.square(layer(x, kernel)).sum(), (0, 1))


@pytest.fixture(scope="module")
def expected():
    layer = functools.partial(nptn_conv, implementation="reference")
    return jax.jit(with_gradients(layer))(X, KERNEL)


def collectives(compiled):
    names = ("all-reduce", "all-gather", "all-to-all", "collective-permute")
    return {name for name in names if name in compiled.as_text()}


def sharded(axis_type):
    mesh = jax.make_mesh((4,), ("batch",), axis_types=(axis_type,))
    specs = (NamedSharding(mesh, jax.P("batch")), NamedSharding(mesh, jax.P()))
    return mesh, jax.device_put((X, KERNEL), specs)


@every_path
def test_pmap(implementation, expected):
    both = with_gradients(functools.partial(nptn_conv, implementation=implementation))
    value, (dx, dkernel) = jax.pmap(both, in_axes=(0, None))(X.reshape(4, 2, 6, 6, 5), KERNEL)
    assert_close((value.sum(), dx.reshape(X.shape), dkernel.sum(axis=0)), expected)


@every_path
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map(implementation, axis_type, check_vma, expected):
    mesh, arrays = sharded(axis_type)
    layer = jax.shard_map(
        functools.partial(nptn_conv, implementation=implementation),
        mesh=mesh,
        in_specs=(jax.P("batch"), jax.P()),
        out_specs=jax.P("batch"),
        check_vma=check_vma,
    )
    with jax.set_mesh(mesh):
        assert_close(jax.jit(with_gradients(layer))(*arrays), expected)


@every_path
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_jit_with_a_sharded_batch(implementation, axis_type, expected):
    mesh, arrays = sharded(axis_type)
    with jax.set_mesh(mesh):
        both = with_gradients(functools.partial(nptn_conv, implementation=implementation))
        assert_close(jax.jit(both)(*arrays), expected)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("budget", [blocked.LEAST_GPU_BUDGET, 50_000], ids=["whole", "looped"])
def test_the_accelerator_path_never_gathers_the_batch(axis_type, budget, expected):
    mesh, arrays = sharded(axis_type)
    geometry = Geometry((6, 6), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))

    def layer(x, kernel):
        return blocked.convolve(x, kernel, jnp.zeros((5, 4, 3)), geometry, None, budget)

    with jax.set_mesh(mesh):
        compiled = jax.jit(with_gradients(layer)).lower(*arrays).compile()
    assert collectives(compiled) == {"all-reduce"}
    assert_close(compiled(*arrays), expected)


@kernels
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("transforms", [1, 3])
def test_the_kernels_never_gather_the_batch(implementation, axis_type, transforms):
    _, (x, kernel) = sharded(axis_type)
    compiled, expected = (
        jax.jit(with_gradients(functools.partial(nptn_conv, implementation=name)))
        for name in (implementation, "reference")
    )
    kernel = kernel[..., :transforms]
    compiled = compiled.lower(x, kernel).compile()
    assert collectives(compiled) == {"all-reduce"}
    assert_close(compiled(x, kernel), expected(X, KERNEL[..., :transforms]))
    assert compiled(x, kernel)[1][0].sharding.is_equivalent_to(x.sharding, 4)


def test_the_tensor_cores_take_shards_of_less_than_a_pack():
    _, arrays = sharded(AxisType.Auto)
    arrays = [jnp.sign(array) for array in arrays]  # TF32 holds all that follows exactly.
    ours, reference = (
        jax.jit(
            with_gradients(functools.partial(nptn_conv, implementation=name, precision="default"))
        )
        for name in ("cuda", "reference")
    )
    compiled = ours.lower(*arrays).compile()
    assert collectives(compiled) == {"all-reduce"}
    assert_close(compiled(*arrays), reference(*arrays))


@kernels
def test_per_example_gradients_stay_on_their_devices(implementation):
    def per_example(name):
        both = with_gradients(functools.partial(nptn_conv, implementation=name))
        return jax.jit(jax.vmap(both, (0, None)))

    arrays = sharded(AxisType.Auto)[1]
    compiled = per_example(implementation).lower(*arrays).compile()
    assert not collectives(compiled)
    assert_close(compiled(*arrays), per_example("reference")(X, KERNEL))


@kernels
@pytest.mark.parametrize(
    "specs",
    [
        (jax.P(("a", "b")), jax.P()),
        (jax.P("a", "b"), jax.P()),
        (jax.P("b"), jax.P(None, None, None, "a")),
    ],
    ids=["batch over two axes", "rows", "output channels"],
)
def test_other_shardings_are_right(implementation, specs, expected):
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Auto,) * 2)
    arrays = jax.device_put((X, KERNEL), tuple(NamedSharding(mesh, spec) for spec in specs))
    both = with_gradients(functools.partial(nptn_conv, implementation=implementation))
    assert_close(jax.jit(both)(*arrays), expected)


@kernels
def test_winners_chosen_on_one_device_serve_a_sharded_gradient(implementation, expected):
    y, backward = jax.vjp(functools.partial(nptn_conv, implementation=implementation), X, KERNEL)
    dy = jax.device_put(2 * y, sharded(AxisType.Auto)[1][0].sharding)
    assert_close(backward(dy), expected[1])
