"""The stream of a state, and what a launcher is given to find it."""

import operator

from kernroof.bench._interface import Provided


class CudaStream(Provided):
    """A CUDA stream, which any library that knows `__cuda_stream__` can launch on."""

    _handle: int

    def addressof(self) -> int:
        """The stream's handle, as for `cupy.cuda.ExternalStream`."""
        return self._handle

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, and the handle."""
        return 0, self._handle


class Launch(Provided):
    """The first argument of a launcher."""

    _stream: CudaStream

    def get_stream(self) -> CudaStream:
        """The state's stream."""
        return self._stream


def handle_of(provider: object) -> int:
    """The handle of another library's stream."""
    if isinstance(provider, CudaStream):
        raise TypeError("set_stream takes another library's stream, not the state's CudaStream")
    if not hasattr(provider, "__cuda_stream__"):
        raise TypeError(
            f"set_stream needs an object with a __cuda_stream__ method, not {provider!r}"
        )
    if not callable(provider.__cuda_stream__):
        raise TypeError("__cuda_stream__ must be callable: update the stream's library")
    match answer := provider.__cuda_stream__():
        case tuple((int(version), handle)) if hasattr(handle, "__index__") and handle >= 0:
            if version != 0:
                raise ValueError(f"__cuda_stream__ must follow version 0, not version {version}")
            return operator.index(handle)
    raise TypeError(f"__cuda_stream__ must return (protocol_version, handle), not {answer!r}")
