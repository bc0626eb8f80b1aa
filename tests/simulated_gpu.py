"""A stand-in for a GPU, which finds tensors on the wrong device without one.

Tensors hold CPU values. Those whose storage is marked report `cuda`, refuse `.numpy()`, and refuse
to mix with unmarked ones, by the rules of real CUDA tensors. No CUDA kernel or graph runs.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fairseq_levt.decoding.levenshtein import in_torch
from fairseq_levt.ops import alignment, ctc, library
from fairseq_levt.translation import devices

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
# These may take tensors of both devices. Their first argument decides that of the result.
_MAY_MIX = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as")
_MAY_MIX += ("_pack_padded_sequence", "_pad_packed_sequence", "lstm")  # Lengths stay on the CPU.
_INDEXING = ("__getitem__", "__setitem__")
_MOVES = ("to", "cuda", "cpu", "type_as", "as_tensor", "new_tensor", "tensor")


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "is_simulated", False)


def put_on_gpu(values):
    """Mark the tensors among `values` in place."""
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(values):
            tensor.untyped_storage().is_simulated = True
    return values


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class _Results(TorchDispatchMode):
    """Marks what torch computes inside a call, including the gradients of a backward pass."""

    on_gpu = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if self.on_gpu:
            given = {each.untyped_storage()._cdata for each in _tensors([args, kwargs])}
            put_on_gpu([t for t in _tensors(result) if t.untyped_storage()._cdata not in given])
        return result


class _Calls(TorchFunctionMode):
    """Checks the devices of each call that Python code makes."""

    def __init__(self, results):
        super().__init__()
        self.results = results

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        tensors = _tensors([args, kwargs])
        on_gpu = any(map(is_on_gpu, tensors))
        if name == "__get__" and on_gpu and function.__self__.__name__ in _PROPERTIES:
            return _PROPERTIES[function.__self__.__name__]
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _MAY_MIX:
            on_gpu = is_on_gpu(tensors[0])
        elif on_gpu and name not in _MOVES:
            _check_devices(name, args, tensors)
        if (device := kwargs.get("device")) is not None:
            on_gpu, kwargs["device"] = torch.device(device).type == "cuda", "cpu"
        elif name in ("cuda", "cpu"):
            on_gpu, function, args = name == "cuda", Tensor.to, (args[0], "cpu")
        elif name in ("to", "type_as") and isinstance(target := [*args, None][1], Tensor):
            on_gpu = is_on_gpu(target)
        elif name == "to" and isinstance(target, str | torch.device):
            on_gpu, args = torch.device(target).type == "cuda", (args[0], "cpu", *args[2:])
        with mock.patch.object(self.results, "on_gpu", on_gpu):
            if function is Tensor.backward:
                return self._backward(args[0])
            result = function(*args, **kwargs)
            if name.endswith(("_padded_sequence", "_packed_sequence")):
                result[1].untyped_storage().is_simulated = False
            if name in _MOVES and is_on_gpu(result) != on_gpu:
                return result.clone()
            return result

    def _backward(self, loss):
        """Call the engine itself, so that this mode also sees the code of custom functions."""
        gradient = torch.ones_like(loss)
        with self:
            torch.autograd.graph._engine_run_backward(
                (loss,), (gradient,), False, False, (), allow_unreachable=True, accumulate_grad=True
            )


def _check_devices(name, args, tensors):
    if name in _INDEXING and is_on_gpu(args[0]):
        # Indices may be on the CPU, and a slice may be copied from there.
        tensors = _tensors(args[2:]) if _tensors(args[1]) else []
    if any(tensor.dim() and tensor.numel() and not is_on_gpu(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} found tensors on two devices, cuda:0 and cpu")


@contextlib.contextmanager
def simulated_gpu():
    def load_kernels(_):
        library.load_kernels("cpu")

    with (
        mock.patch.object(alignment, "load_kernels", load_kernels),
        mock.patch.object(ctc, "load_kernels", load_kernels),
        # A "graph" runs its function again, on the same static buffers.
        mock.patch.object(in_torch, "capture_on", lambda device: lambda run: run),
        mock.patch("torch.cuda.get_device_properties", lambda device: mock.Mock(total_memory=80e9)),
        mock.patch.object(devices, "import_torch"),  # It then finds a GPU.
        _Results() as results,
        _Calls(results),
    ):
        yield
