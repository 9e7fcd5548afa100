"""Run a benchmark from the repository's root, as `python -m benchmarks.stencils.sweeps_cpu`."""
