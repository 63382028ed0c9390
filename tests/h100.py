"""Stand-ins for H100s, which XLA compiles for with no device or driver."""

import jax
from jax.experimental import topologies

_PROPERTIES = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}


def devices(count=1):
    """H100 SXM cards of one host. It needs JAX's CUDA plugin."""
    properties = " ".join(f"{name}: {value}" for name, value in _PROPERTIES.items())
    target = (
        f'gpu_device_info {{ {properties} }} platform_name: "CUDA" '
        'dnn_version_info { major: 9 minor: 12 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    jax.devices()  # Starting a back end registers the foreign calls that wait for a plugin.
    found = topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    )
    return list(found.devices)
