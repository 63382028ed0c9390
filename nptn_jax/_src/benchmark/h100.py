"""Stand-ins for H100s, which XLA compiles for with no device or driver, and the work of the result.

The counts come from the scheduled HLO, so they are not timings. Nothing is autotuned, caches are
ignored, a sliced operand counts whole, and traffic inside a custom call is unseen.
"""

import math
import re
from typing import Any

import jax
from jax.experimental import topologies

from nptn_jax._src.errors import NptnError

ARCHITECTURE = "90"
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

_INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<type>.*?) (?P<op>[a-z][a-z-]*)"
    r"\((?P<operands>.*?)\)(?P<attributes>.*)"
)
_NO_LAUNCH = re.compile(
    r"parameter|constant|bitcast|tuple|get-tuple-element|add-dependency|after-all|partition-id"
    r"|.*-done"
)


def devices(count: int = 1) -> list[Any]:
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


def _array_bytes(hlo_type: str) -> list[int]:
    """Of each array in a type such as `(f32[2,3]{1,0}, pred[])`."""
    return [
        max(8, int(bits or 8)) // 8 * math.prod(map(int, filter(None, sizes.split(","))))
        for bits, sizes in re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", hlo_type)
    ]


def count_work(hlo: str) -> tuple[int, int]:
    """The kernel launches of a compiled program, and the bytes that they read and write."""
    computations: dict[str, dict[str, re.Match[str]]] = {}
    for line in hlo.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current = computations["ENTRY" if header[1] else header[2]] = {}
        elif instruction := _INSTRUCTION.match(line):
            current[instruction["name"]] = instruction

    def count(name: str) -> tuple[int, int]:
        instructions, launches, moved = computations[name], 0, 0
        for one in instructions.values():
            if one["op"] in ("call", "while"):
                trips = re.findall(r'"known_trip_count":\{"n":"(\d+)"', one["attributes"])
                if one["op"] == "while" and not trips:
                    raise NptnError(f"the loop {one['name']} has no known trip count")
                inner = count(re.findall(r"(?:body|to_apply)=%([\w.-]+)", one["attributes"])[0])
                times = int(trips[0]) if trips else 1
                launches, moved = launches + times * inner[0], moved + times * inner[1]
            elif not _NO_LAUNCH.fullmatch(one["op"]):
                written = _array_bytes(one["type"])
                operands = set(re.findall(r"%([\w.-]+)", one["operands"]))
                read = [size for o in operands for size in _array_bytes(instructions[o]["type"])]
                launches, moved = launches + 1, moved + sum(written) + sum(read)
                if "nptn_cuda_input_gradient" in one["attributes"] and written[-1]:
                    # A second kernel reads the scratch space back. Further rounds go uncounted.
                    launches, moved = launches + 1, moved + written[-1]
        return launches, moved

    return count("ENTRY")
