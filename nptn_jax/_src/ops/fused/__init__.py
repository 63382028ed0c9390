"""What the CPU and CUDA kernels share: primitives, partitioning and the cache of built code."""
