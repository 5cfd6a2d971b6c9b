"""Running torch repeatably and quickly: devices, seeds, threads and batches."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from colonnade.errors import UsageError

_VALUES_PER_CHUNK = 1 << 17
_WIDE_ROW = 256
# Where the Mersenne Twister's words lie in the state that torch saves, each padded to eight bytes.
_TWISTER_OFFSET, _TWISTER_WORDS = 24, 624


def choose_device(name: str | None) -> torch.device:
    """CUDA if `name` is None and there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if name != "cpu" and not (
        kind == "cuda" and (number or "0") in map(str, range(torch.cuda.device_count()))
    ):
        raise UsageError(f"There is no device '{name}' on this machine. Use cpu, or cuda if it has a GPU.")
    return torch.device(name)


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=7).digest())


def reseed(*parts: object) -> None:
    """Make torch's next draws depend on `parts` alone, whoever drew before and whatever was resumed."""
    seed = derive_seed(*parts)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def mix_into_seed(secret: bytes) -> None:
    """Make the next draws depend on all of `secret` too. A seed cannot: torch uses only 32 bits of one."""
    state = torch.get_rng_state()
    words = hashlib.shake_256(state.numpy().tobytes() + secret).digest(4 * _TWISTER_WORDS)
    twister = state[_TWISTER_OFFSET : _TWISTER_OFFSET + 8 * _TWISTER_WORDS].view(-1, 8)
    twister[:, :4] = torch.frombuffer(bytearray(words), dtype=torch.uint8).view(-1, 4)
    torch.set_rng_state(state)


@contextmanager
def tuned_for(inputs: Iterable[Tensor]) -> Iterator[None]:
    """Set torch up for training on `inputs`, and leave the caller's threads and random state as they were."""
    threads = torch.get_num_threads()
    if all(tensor.shape[1:].numel() < _WIDE_ROW for tensor in inputs):
        # Waking a second thread costs more than a narrow table's step.
        torch.set_num_threads(1)
    # Unused weights decay into denormal numbers, which are very slow.
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def batches(rows: int, size: int) -> list[slice]:
    """A last batch of one row joins the one before it, because batch normalisation needs two."""
    edges = [*range(0, max(rows - 1, 1), size), rows]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def in_chunks(function: Callable[..., Tensor], *tensors: Tensor, pure: bool = False) -> Tensor:
    """`function` over all rows, without gradients and in bounded memory.

    A `pure` one keeps no state and draws nothing, so its chunks can share the cores that torch leaves idle.
    """
    size = max(128, _VALUES_PER_CHUNK // max(1, sum(tensor.shape[1:].numel() for tensor in tensors)))
    with torch.no_grad():
        if len(tensors[0]) <= size:
            # A copy, as below: the function may return its own argument.
            return function(*tensors).clone()
        chunks = [tensor.split(size) for tensor in tensors]
        if pure and tensors[0].is_cpu and torch.get_num_threads() == 1:
            with ThreadPoolExecutor(
                os.cpu_count(), initializer=torch.set_grad_enabled, initargs=(False,)
            ) as pool:
                return torch.cat(list(pool.map(function, *chunks)))
        return torch.cat(list(map(function, *chunks)))


def is_stateless(module: nn.Module) -> bool:
    """Whether threads may share it. A user's own layer may keep something between the lines of `forward`."""
    return all(
        not each.training and type(each).__module__.startswith(("torch.nn.", "colonnade."))
        for each in module.modules()
    )


def infer(module: nn.Module, *tensors: Tensor) -> Tensor:
    """The module's output in evaluation mode. Its mode is left as it was."""
    was_training = module.training
    output = in_chunks(module.eval(), *tensors)
    module.train(was_training)
    return output


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
