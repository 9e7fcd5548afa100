import pytest

from checking import Library


@pytest.fixture(
    params=[
        "numpy",
        "torch",
        "jax.numpy",
        pytest.param("torch on the GPU", marks=pytest.mark.gpu),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def library(request):
    return Library(request.param)
