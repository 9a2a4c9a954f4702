"""Every way in which real ttnn makes, moves or reads a device tensor, turned to ``shadow``.

The mock device reads as zeros. So a way that is missed here must end in an error, which ``emulated_tensor`` gives.
"""

import functools
import inspect
from collections.abc import Callable

import ttnn

import ttport.emulator as emulator
from ttport.emulator.table import OPS
from ttport.emulator.tensor import MeshTensor
from ttport.targets.shadow import answers, blank, dry_run, golden, ops, sub_devices
from ttport.targets.shadow.tensor import Real, RealTensor, ShadowTensor, emulated_tensor, is_on_device
from ttport.targets.shadow.translate import translated

Function = Callable[..., Real]
_READERS = ("to_torch", "to_torch_with_padded_shape", "to_numpy", "to_list", "item", "host_buffer", "extract_shard")
_PLAIN_FUNCTIONS = (
    "prepare_conv_weights",
    "prepare_conv_bias",
    "prepare_conv_transpose2d_weights",
    "prepare_conv_transpose2d_bias",
)
_QUEUE_FUNCTIONS = ("record_event", "wait_for_event", "event_synchronize", "synchronize_device")
_TRACE_FUNCTIONS = ("begin_trace_capture", "end_trace_capture", "execute_trace", "release_trace")
_run_op = ops.run


def install(allows_golden: bool = False, computes_values: bool = True) -> None:
    global _run_op
    _run_op = ops.run if computes_values else blank.run
    golden.setting.is_allowed = allows_golden
    _install_once()


@functools.cache
def _install_once() -> None:
    _replace(ttnn.decorators.FastOperation, "__call__", _operation)
    for name in _PLAIN_FUNCTIONS:
        _replace(ttnn, name, functools.partial(_plain_function, name))
    for name in _READERS:
        _replace(RealTensor, name, _reader)
    _replace(RealTensor, "__repr__", _text)
    _replace(RealTensor, "cpu", _cpu)
    _replace(RealTensor, "to", _to)
    _replace(RealTensor, "reshape", _reshape)
    _replace(RealTensor, "deallocate", _deallocate)
    _replace(ttnn, "get_device_tensors", _shares)
    _replace(ttnn._ttnn.tensor, "dump_tensor_flatbuffer", _dump)
    _replace(ttnn._ttnn.tensor, "load_tensor_flatbuffer", _load)
    for name in _QUEUE_FUNCTIONS:
        setattr(ttnn, name, lambda *_, **__: None)  # every op has finished when it returns
    for name in _TRACE_FUNCTIONS:
        setattr(ttnn, name, _tracing(getattr(emulator, name)))
    for name in ("close_device", "close_mesh_device"):
        _replace(ttnn, name, _close)
    ttnn.MeshDevice.num_program_cache_entries = lambda _: len(dry_run.programs)
    ttnn.MeshDevice.clear_program_cache = ttnn.MeshDevice.disable_and_clear_program_cache = _forget_programs
    ttnn.Tensor = _Tensor
    sub_devices.install()


def _replace(owner: Real, name: str, replacement: Function) -> None:
    """``replacement`` gets the original first. Inside a dry run, the original is called."""
    original = getattr(owner, name)

    def call(*positional: Real, **named: Real) -> Real:
        if dry_run.running.is_dry:
            return original(*positional, **named)
        return replacement(original, *positional, **named)

    setattr(owner, name, call)


def _operation(original: Function, self: Real, /, *positional: Real, **named: Real) -> Real:
    name = self.python_fully_qualified_name.removeprefix("ttnn.")
    is_made_of_others = inspect.isfunction(self.function) and (name not in OPS or OPS[name].kind != "compute")
    if is_made_of_others or not ops.touches_a_device((positional, named)):
        return original(self, *positional, **named)
    if name == "deallocate":
        return _deallocate_op(*positional, **named)
    return _run_op(name, functools.partial(original, self), positional, sub_devices.on_cores(name, named))


def _plain_function(name: str, original: Function, /, *positional: Real, **named: Real) -> Real:
    return _run_op(name, original, positional, named)


def _deallocate_op(tensor: Real, force: bool = True) -> None:
    tensor.deallocate(force)


def _deallocate(original: Function, tensor: Real, force: bool = False) -> None:
    original(tensor, force)
    if isinstance(tensor, ShadowTensor) and not tensor.is_allocated():
        dry_run.release(tensor)


def _reader(original: Function, tensor: Real, /, *positional: Real, **named: Real) -> Real:
    return original(tensor.cpu(), *positional, **named)


def _text(original: Function, tensor: Real) -> Real:
    is_readable = isinstance(tensor, ShadowTensor) and tensor.is_allocated()
    if is_on_device(tensor) and not (is_readable and type(tensor.emulated) in (emulator.Tensor, MeshTensor)):
        return f"ttnn.Tensor(<no values to show>, shape={tensor.shape}, dtype={tensor.dtype}, layout={tensor.layout})"
    return original(tensor.cpu())


def _cpu(original: Function, tensor: Real, /, *_: Real, **__: Real) -> Real:
    return ttnn.from_device(tensor) if is_on_device(tensor) else tensor


def _to(original: Function, tensor: Real, /, *positional: Real, **named: Real) -> Real:
    device, memory_config = (*positional, None, None)[:2]
    device, memory_config = named.get("device", device), named.get("mem_config", memory_config)
    if isinstance(device, ttnn.MeshDevice):
        return ttnn.to_device(tensor, device, memory_config=memory_config)
    return original(tensor, *positional, **named)


def _reshape(original: Function, tensor: Real, *shape: Real) -> Real:
    if not is_on_device(tensor):
        return original(tensor, *shape)
    return ttnn.reshape(tensor, shape if isinstance(shape[0], int) else shape[0])


def _shares(original: Function, tensor: Real) -> list[Real]:
    shares: list[Real] = original(tensor)
    if not is_on_device(tensor):
        return shares
    whole = emulated_tensor(tensor)
    values = whole.shards if isinstance(whole, MeshTensor) else [whole] * len(shares)
    return [ShadowTensor(share, emulated) for share, emulated in zip(shares, values, strict=True)]


def _dump(original: Function, file_name: str, tensor: Real, *others: Real, **named: Real) -> Real:
    return original(file_name, _with_its_place(tensor) if is_on_device(tensor) else tensor, *others, **named)


def _with_its_place(tensor: Real) -> Real:
    """A file keeps the memory config, which a host tensor has only if it is made with one."""
    host = tensor.cpu()
    if len(tensor.device_coords()) > 1 or tensor.memory_config() == host.memory_config():
        return host
    values = host.to_torch()
    return RealTensor(
        tensor=values, data_type=host.dtype, layout=host.layout, tile=host.tile, mem_config=tensor.memory_config()
    )


def _load(original: Function, file_name: str, device: Real = None) -> Real:
    tensor = original(file_name, None)
    return tensor if device is None else ttnn.to_device(tensor, device, memory_config=tensor.memory_config())


def _tracing(function: Function) -> Function:
    """The emulator's trace hears of each call, with ttnn's choices for it."""

    def call(mesh_device: Real, *positional: Real, cq_id: Real = None, **named: Real) -> Real:
        return function(translated(mesh_device), *positional, **named)

    return call


def _close(original: Function, device: Real) -> Real:
    dry_run.free_all_twins()
    sub_devices.unload(device)
    answers.forget()
    _forget_programs(device)
    return original(device)


def _forget_programs(_: Real) -> None:
    dry_run.programs.clear()


class _LikeTensor(type):
    """ttnn's own class ignores a replaced ``__init__``, so another takes its name."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, RealTensor)

    def __getattr__(cls, name: str) -> Real:
        return getattr(RealTensor, name)

    def __setattr__(cls, name: str, value: object) -> None:
        setattr(RealTensor, name, value)

    def __call__(cls, *positional: Real, **named: Real) -> Real:
        if positional and isinstance(positional[0], ShadowTensor):
            return ShadowTensor(positional[0], positional[0].emulated)
        given = [*positional, *named.values()]
        device = next((value for value in given if isinstance(value, ttnn.MeshDevice)), None)
        if device is None or dry_run.running.is_dry:
            return RealTensor(*positional, **named)
        memory_config = next((value for value in given if isinstance(value, ttnn.MemoryConfig)), None)
        positional = tuple(None if value is device else value for value in positional)
        named = {key: None if value is device else value for key, value in named.items()}
        return ttnn.to_device(RealTensor(*positional, **named), device, memory_config=memory_config)


class _Tensor(metaclass=_LikeTensor):
    pass
