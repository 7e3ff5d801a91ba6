"""ONNX Runtime sessions: device selection, GPU memory limits and out-of-memory recovery."""

import base64
import contextlib
import ctypes
import io
import os
import re
import subprocess
import sys
import threading
import time
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.parallel import get_thread_count

# The metadata entry in which an 8-bit model holds its float graph: an ONNX model, in base64.
# CUDA has no 8-bit convolutions. With both graphs in one file, one checksum identifies the model.
FLOAT_GRAPH_KEY = "tj_skeleton_float_graph"
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_PROBE_SIDE_PX = 64
# Estimates of the GPU memory for one process's CUDA context, and for inference on one tile.
_CONTEXT_BYTES, _TILE_BYTES = 2**29, 2**30
_USABLE_GPU_FRACTION = 0.8  # the GPU may also drive a display
_RETRY_DELAYS_S = (1, 5, 20)  # with `--device cuda`, for other programs to release GPU memory
_OUT_OF_MEMORY = re.compile(
    r"out of memory|failed to allocate|smaller than requested bytes|alloc\w*_failed|bad.alloc", re.I
)
_gpu_process_count = 1


class Session:
    """An ONNX model on a device. An invalid model raises ONNX Runtime's own errors.

    The CUDA session is created on first use, so a process that runs no inference holds no GPU memory.

    Parameters
    ----------
    model_bytes : bytes
        The content of the model file.
    device : {"auto", "cpu", "cuda"}
        "auto" uses CUDA if it works, and otherwise the CPU. "cuda" never uses the CPU.
    """

    def __init__(self, model_bytes: bytes, device: str) -> None:
        self._model_bytes, self._requested_device = model_bytes, device
        self._cpu_sessions = cache(lambda count: _create_session(model_bytes, thread_count=count))
        self._creation_lock = threading.Lock()
        session = self._get_cpu_session()
        self.metadata: dict[str, str] = dict(session.get_modelmeta().custom_metadata_map)
        self.input_channels = int(session.get_inputs()[0].shape[1])
        self._max_batch_size = sys.maxsize  # halved when memory runs out
        if device == "cuda":
            self._open_cuda_session()  # to fail once now, and not once for each image

    @property
    def device(self) -> str:
        """The device in use: "cuda" or "cpu"."""
        return "cuda" if self._cuda_session else "cpu"

    @property
    def cuda_graph(self) -> bytes:
        """The ONNX model for CUDA: the embedded float graph, or else the file's only graph."""
        return base64.b64decode(self.metadata.get(FLOAT_GRAPH_KEY, "")) or self._model_bytes

    def run(self, batch: Array) -> list[Array]:
        """Return the model's outputs, in order, for an (N, C, Y, X) float32 `batch`.

        When memory runs out, the batch is split. If a single tile does not fit on the GPU, device
        "auto" releases the GPU and continues on the CPU, and device "cuda" waits and retries.
        """
        delays = iter(_RETRY_DELAYS_S)
        while True:
            size = min(self._max_batch_size, len(batch))
            try:
                session = self._cuda_session or self._get_cpu_session()
                parts = [
                    _run_session(session, batch[start : start + size])
                    for start in range(0, len(batch), size)
                ]
            except Exception as error:  # ONNX Runtime's errors share no narrower base class
                if not _OUT_OF_MEMORY.search(str(error)):
                    raise
                if size > 1:
                    self._max_batch_size = size // 2
                elif not self._cuda_session:
                    raise MemoryError from error
                elif self._requested_device != "cuda":
                    self._cuda_session = None
                elif (delay := next(delays, None)) is not None:
                    time.sleep(delay)
                else:
                    raise InputError(
                        "The GPU is out of memory. Use fewer --workers, close other programs that "
                        "use it, or use --device auto."
                    ) from error
            else:
                if len(parts) == 1:
                    return parts[0]
                return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    def _get_cpu_session(self) -> Any:
        """Return the session for the caller's thread count. Pool threads share a single-threaded one."""
        with self._creation_lock:
            return self._cpu_sessions(get_thread_count())

    @cached_property
    def _cuda_session(self) -> Any:
        return None if self._requested_device == "cpu" else self._open_cuda_session()

    def _open_cuda_session(self) -> Any:
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return _create_cuda_session(self)
        except Exception as error:
            if self._requested_device != "cuda":
                return None
            raise InputError(
                f"CUDA is not available ({_extract_error_message(str(error))}). Use --device cpu, "
                "or run `tj-skeleton doctor` to see what is missing."
            ) from error


def import_runtime() -> Any:
    """Return the `onnxruntime` module with telemetry off, or raise InputError with the remedy."""
    try:
        import onnxruntime
    except ImportError as error:
        remedy = (
            "Install the latest Microsoft Visual C++ Redistributable (x64), from "
            "https://aka.ms/vc14/vc_redist.x64.exe"
            if "DLL load failed" in str(error)
            else "Install TJ Skeleton again."
        )
        cause = _extract_error_message(str(error), 240)
        raise InputError(f"ONNX Runtime cannot be imported ({cause}). {remedy}") from error
    # The package's environment variable comes too late if the caller imported onnxruntime first,
    # and older Windows builds ignore it.
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def set_gpu_process_count(process_count: int) -> None:
    """Limit this process's later CUDA sessions to 1 / `process_count` of the usable GPU memory."""
    global _gpu_process_count
    _gpu_process_count = process_count


def get_max_gpu_processes() -> int:
    """Return the number of processes that fit in GPU memory, or 1 if there is no GPU."""
    with contextlib.suppress(OSError):
        usable_bytes = int(_USABLE_GPU_FRACTION * _get_gpu_memory_bytes())
        return max(1, usable_bytes // (_CONTEXT_BYTES + _TILE_BYTES))
    return 1


def diagnose_cuda(model_path: Path) -> str:
    """Return the reason why CUDA cannot run the model at `model_path`, or "" if it can.

    This uses a subprocess, since ONNX Runtime only prints the cause, from C++, and a faulty driver
    can crash it.
    """
    code = f"from {__name__} import _probe_cuda; _probe_cuda()"
    probe = subprocess.run(
        [sys.executable, "-c", code, str(model_path)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    if not probe.returncode:
        return ""
    lines = re.sub(r"\x00|\x1b\[[\d;]*m", "", probe.stderr).strip().splitlines()
    runtime_errors = [line for line in lines if "[E:onnxruntime" in line]
    messages = runtime_errors or lines or [f"the probe crashed with exit code {probe.returncode}"]
    return _extract_error_message(messages[-1], 240)


def _extract_error_message(message: str, max_length: int = 120) -> str:
    """Return the cause on one line, without the source locations that ONNX Runtime puts before it."""
    cause = re.split(r" FAIL : |(?=CU[A-Z]+ failure)", " ".join(message.split()))[-1]
    return re.sub(r"library \S+ with error: ", "", cause)[:max_length].rstrip(". ")


def _get_gpu_memory_bytes() -> int:
    """Query the driver for the first GPU's total memory, which allocates none of it."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError as error:
        raise OSError("no NVIDIA driver is installed") from error
    device, total_bytes = ctypes.c_int(), ctypes.c_size_t()
    if code := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(total_bytes), device)
    ):
        raise OSError(f"the NVIDIA driver finds no usable GPU; its error code is {code}")
    return total_bytes.value


def _run_session(session: Any, batch: Array) -> list[Array]:
    return list(session.run(None, {session.get_inputs()[0].name: batch}))


def _create_session(
    model_bytes: bytes, provider: Any = _CPU, *, thread_count: int = 1, log_level: int = 4
) -> Any:
    runtime = import_runtime()
    runtime.set_default_logger_severity(log_level)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Spinning threads would take the cores from the stages that follow inference.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A memory pattern for each tile shape costs memory, and saves no time on a CPU.
    options.enable_mem_pattern = provider != _CPU
    if provider != _CPU:  # lets constant folding convert the stored 8-bit weights to float, once
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return runtime.InferenceSession(
        model_bytes, options, providers=[provider], enable_fallback=False
    )


def _create_cuda_session(model: Session, *, log_level: int = 4) -> Any:
    """Return a session for `model.cuda_graph` that has completed one inference on the GPU."""
    # Query the driver first: without one, loading the CUDA libraries would waste seconds.
    usable_bytes = int(_USABLE_GPU_FRACTION * _get_gpu_memory_bytes())
    runtime = import_runtime()
    if _CUDA not in runtime.get_available_providers():
        raise OSError("the installed ONNX Runtime is built without CUDA")
    runtime.preload_dlls()
    options = {
        "use_tf32": 0,  # full float32 precision, so that results do not depend on the GPU model
        "cudnn_conv_algo_search": "HEURISTIC",
        "gpu_mem_limit": max(usable_bytes // _gpu_process_count - _CONTEXT_BYTES, _TILE_BYTES),
        # By default the arena doubles, and each convolution gets its maximum workspace.
        "arena_extend_strategy": "kSameAsRequested",
        "cudnn_conv_use_max_workspace": 0,
    }
    session = _create_session(model.cuda_graph, (_CUDA, options), log_level=log_level)
    if session.get_providers()[0] != _CUDA:
        raise OSError("the CUDA libraries did not load")
    shape = (1, model.input_channels, _PROBE_SIDE_PX, _PROBE_SIDE_PX)
    _run_session(session, np.zeros(shape, np.float32))
    return session


def _probe_cuda() -> None:
    """The entry point of `diagnose_cuda`'s subprocess. `sys.argv[1]` is the model's path."""
    try:
        _create_cuda_session(Session(Path(sys.argv[1]).read_bytes(), "cpu"), log_level=3)
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
