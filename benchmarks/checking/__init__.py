"""Whether `kernroof check` tells honest kernels from those that cheat."""
