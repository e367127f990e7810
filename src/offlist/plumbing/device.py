"""Device selection, determinism settings and device names."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import torch

from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import log_info


def select_device(name: str, threads: int) -> torch.device:
    """Return the device for `name` (auto, cpu or cuda), and set torch's thread count.

    Selecting a GPU also enables deterministic algorithms.

    Raises:
        OfflistError: `name` is cuda and no GPU is usable, or the GPU is out of memory.
    """
    torch.set_num_threads(threads)
    if name == "cpu":
        return torch.device("cpu")
    if reason := _get_gpu_unavailable_reason():
        if name == "cuda":
            raise OfflistError(f"Config key `device` is cuda, but {reason}")
        # With a CUDA build and an NVIDIA driver installed, a CPU fallback is unexpected.
        if torch.version.cuda and shutil.which("nvidia-smi"):
            log_info(f"Running on the CPU, since {reason}")
        return torch.device("cpu")
    # A resumed or repeated job must give the same weights; cuBLAS needs this workspace for that.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Unlike `use_deterministic_algorithms`, this does not import torch's compiler.
    torch.set_deterministic_debug_mode("warn")
    # Deterministic mode would otherwise launch a fill kernel for every `torch.empty`.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return torch.device("cuda")


@contextmanager
def use_deterministic_mode(device: torch.device, mode: Literal["warn", "error"]) -> Iterator[None]:
    """Set torch's deterministic debug mode inside the block, if `device` is a GPU."""
    previous_mode = torch.get_deterministic_debug_mode()
    if device.type == "cuda":
        torch.set_deterministic_debug_mode(mode)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)


def _get_gpu_unavailable_reason() -> str | None:
    """Return why no GPU is usable, or None if one is."""
    if not (torch.version.cuda or torch.version.hip):
        return "this torch is a CPU build. `OFFLIST_TORCH=cuda ./run …` installs the CUDA build."
    try:
        # Torch also lists GPUs that its kernels do not support, so run a kernel.
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        # A fallback would train some models of one run on the CPU, in another precision.
        if "out of memory" in cause:
            raise OfflistError(
                f"The GPU has no free memory for this job ({cause}). "
                "Lower --cores, or set `device` to cpu."
            ) from error
        return f"torch cannot use a GPU ({cause}). Set device=cpu."
    return None


def get_device_name(device: torch.device) -> str:
    """Return the GPU's name, or the CPU's model name and instruction set."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({torch.backends.cpu.get_cpu_capability()})"
