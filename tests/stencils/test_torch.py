"""Kernels beside PyTorch's autograd, and tensors that have no memory."""

import pytest

from rules import scaling

torch = pytest.importorskip("torch")

# PyTorch warns about its own matters.
pytestmark = pytest.mark.filterwarnings("ignore")

scale = scaling("float32")


@pytest.fixture
def where(device):
    if device.name == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return {"cpu": "cpu", "gpu": "cuda"}[device.name]


@pytest.mark.parametrize("name", ["src", "dst", "w"])
def test_a_tensor_whose_gradient_is_recorded_is_refused(where, name):
    arguments = {name: torch.ones(1, device=where) for name in ("src", "dst")} | {
        "w": torch.tensor(3.0)
    }
    arguments[name].requires_grad_()
    with pytest.raises(ValueError, match=f"'{name}'.*requires grad.*as_function"):
        scale(**arguments)
    assert arguments["dst"].item() == 1
    with torch.no_grad():
        scale(**arguments)
    assert arguments["dst"].item() == 3


@pytest.mark.parametrize(
    "write",
    [
        lambda saved, other: scale(src=other, dst=saved, w=3),
        lambda saved, other: scale.bind(src=other[1:], dst=saved[1:], w=3)(),
        lambda saved, other: scale.iterate(2, swap=("src", "dst"), src=saved, dst=other, w=3),
    ],
)
def test_autograd_notices_that_a_saved_tensor_was_written(where, write):
    x, other = torch.zeros(4, device=where, requires_grad=True), torch.ones(4, device=where)
    saved = x.exp()
    scale(src=saved.detach(), dst=other, w=1)
    saved.sum().backward(retain_graph=True)
    write(saved.detach(), other)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_a_kernel_serves_in_an_autograd_function_and_in_inference_mode(where):
    def tripled(values):
        result = torch.empty_like(values)
        scale(src=values, dst=result, w=3)
        return result

    class Triple(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, values: tripled(values))

    x = torch.ones(4, device=where, requires_grad=True)
    (x + Triple.apply(x)).sum().backward()
    assert x.grad.tolist() == [4] * 4
    with torch.inference_mode():
        assert tripled(x).tolist() == [3] * 4


def test_a_tensor_with_a_tangent_is_refused(where):
    ones, forward = torch.ones(4, device=where), torch.autograd.forward_ad
    with forward.dual_level():
        scale(src=ones, dst=ones, w=1)
        with pytest.raises(ValueError, match="has a tangent"):
            scale(src=forward.make_dual(ones, ones), dst=ones.clone(), w=1)


def with_storage_of(size, where):
    """As FSDP leaves a parameter that it has freed."""
    view = torch.ones(8, device=where)[4:]
    view.untyped_storage().resize_(size)
    return view


def wrapper(where):
    """As a slice of a DTensor is."""

    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,), (1,), storage_offset=4, device=where)


def fake(where):
    with torch._subclasses.FakeTensorMode():
        return torch.ones(8, device=where)[4:]


@pytest.mark.parametrize(
    "make",
    [
        lambda where: with_storage_of(0, where),
        lambda where: with_storage_of(28, where),
        wrapper,
        fake,
        lambda _: torch.ones(8, device="meta")[4:],
        lambda where: torch.ones(4, device=where).to_sparse(),
    ],
)
@pytest.mark.parametrize("name", ["src", "dst"])
def test_a_view_without_storage_is_refused(where, make, name):
    arguments = {name: torch.ones(4, device=where) for name in ("src", "dst")} | {name: make(where)}
    try:
        scale(w=1, **arguments)
    except ValueError as error:
        # Printing the tensor, as pytest.raises would on a failure, could crash.
        assert f"field '{name}' cannot use" in str(error)
    else:
        pytest.fail("it was taken", pytrace=False)
