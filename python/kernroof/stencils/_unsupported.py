"""What pystencils has and kernroof refuses, each with what to do instead."""

from enum import Enum

from kernroof._native import KernelConstraintsError


class Unsupported(Enum):
    """A feature, and the way round it."""

    CONDITIONAL_ACCESSES = (
        "conditional accesses",
        "Give the array ghost layers, so that every access is inside it, and use Piecewise.",
    )
    BUFFERS = ("buffer fields", "Copy to and from buffers by slicing the array.")
    STAGGERED_FIELDS = (
        "staggered fields",
        "Use a generic field with one component for each face.",
    )

    def explain(self, found: object) -> str:
        """The message for having met `found`, which needs this feature."""
        feature, remedy = self.value
        return f"{found}: kernroof does not support {feature}. {remedy}"

    def error(self, found: object) -> KernelConstraintsError:
        """The exception for having met `found`, which needs this feature."""
        return KernelConstraintsError(self.explain(found))
