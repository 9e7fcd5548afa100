"""`cuda.bench` for the children of `kernroof bench`, which have `_children` on their path."""

from kernroof.bench._command import stand_in_for_cuda_bench

stand_in_for_cuda_bench()
