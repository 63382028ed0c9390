"""Isolates the tests and doctests: their own cache, no outside host, and strict broadcasting."""

import gc
import os
import shutil
import socket
import tempfile
from unittest import mock

import jax
import pytest
from huggingface_hub import constants

# Compiling takes most of the tests' time. Subprocesses inherit the variable.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
jax.config.update(
    "jax_disable_most_optimizations", os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "1"
)
if os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "1" and jax.__version_info__ < (0, 11):
    # Its older code generator compiles a third faster. Later versions refuse the flag.
    os.environ["XLA_FLAGS"] = os.getenv("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Workers and subprocesses inherit the folder.
        cache = os.environ["NPTN_CACHE_DIR"] = tempfile.mkdtemp(prefix="nptn-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.pop("NPTN_DATA_DIR", None)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left with them at the end."""
    items.sort(key=lambda item: item.path.name != "test_h100.py")


def pytest_collection_finish():
    """Tracing makes many objects, and each collection would look at all the libraries' too."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def _loopback_only(tmp_path_factory):
    """The model hub is offline too, with an empty cache. It yields what undoes all that."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("localhost", "127.0.0.1"):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    hub = {name: getattr(constants, name) for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE")}
    empty = str(tmp_path_factory.mktemp("hub"))
    with (
        mock.patch("socket.getaddrinfo", guarded),
        mock.patch.multiple(constants, HF_HUB_OFFLINE=True, HF_HUB_CACHE=empty),
    ):
        yield mock.patch("socket.getaddrinfo", resolve), mock.patch.multiple(constants, **hub)


@pytest.fixture
def model_hub(_loopback_only):
    """Lets a slow test reach the model hub from its own process."""
    with _loopback_only[0], _loopback_only[1]:
        yield
    from nptn_jax._src.recipes import pretrained

    pretrained._from_the_hub.cache_clear()


@pytest.fixture(scope="session", autouse=True)
def _train_on_one_device():
    """Tests of several devices ask for them with `helpers.devices`."""
    with mock.patch("jax.local_device_count", return_value=1):
        yield
