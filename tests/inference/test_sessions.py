"""CI has no GPU, so a mock computes on the CPU and raises ONNX Runtime's own error messages."""

import base64
import os
import sys

import numpy as np
import onnx
import pytest

from helpers import COMMAND, run_process
from tj_skeleton import InputError
from tj_skeleton.cli import doctor
from tj_skeleton.inference import sessions
from tj_skeleton.inference.model import get_model_path
from tj_skeleton.inference.sessions import FLOAT_GRAPH_KEY, Session, diagnose_cuda, import_runtime

GB = 2**30
MODEL_BYTES = get_model_path(None).read_bytes()
TILES = np.random.default_rng(0).random(
    (3, Session(MODEL_BYTES, "cpu").input_channels, 64, 64), "f"
)


class MockGpu:
    """Records the sessions that it creates, and runs out of memory above `capacity` tiles."""

    def __init__(self, create_cpu_session):
        self.create_cpu_session = create_cpu_session
        self.error = 0  # added to every output
        self.capacity, self.largest_batch, self.options, self.graphs = 99, 0, [], []

    def create_session(self, model_bytes, provider=None, **_):
        session = self.create_cpu_session(model_bytes)
        run_on_cpu = session.run

        def run_batch(names, feed):
            (batch,) = feed.values()
            if len(batch) > self.capacity and batch.any():
                raise RuntimeError("Available memory of 7 is smaller than requested bytes of 9")
            self.largest_batch = max(self.largest_batch, len(batch))
            return [output + self.error for output in run_on_cpu(names, feed)]

        if provider:
            self.options.append(provider[1])
            self.graphs.append(model_bytes)
            session.run, session.get_providers = run_batch, lambda: ["CUDAExecutionProvider"]
        return session


@pytest.fixture
def gpu(monkeypatch):
    gpu = MockGpu(sessions._create_session)
    monkeypatch.setattr(sessions, "_create_session", gpu.create_session)
    monkeypatch.setattr(sessions, "_get_gpu_memory_bytes", lambda: 10 * GB)
    monkeypatch.setattr(sessions, "_RETRY_DELAYS_S", (0, 0))
    monkeypatch.setattr(sessions, "_gpu_process_count", 1)
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(import_runtime(), "preload_dlls", lambda: None)
    monkeypatch.setattr(import_runtime(), "get_available_providers", lambda: providers)
    return gpu


def test_cuda_session_is_lazy_and_shares_gpu_memory(gpu):
    session = Session(MODEL_BYTES, "auto")
    assert session.metadata and not gpu.options
    sessions.set_gpu_process_count(4)
    session.run(TILES)
    assert session.device == "cuda" and gpu.options[0]["gpu_mem_limit"] == 1.5 * GB
    assert sessions.get_max_gpu_processes() == 5


def test_cuda_gets_embedded_float_graph(gpu):
    session = Session(MODEL_BYTES, "auto")
    session.run(TILES)
    assert gpu.graphs == [base64.b64decode(session.metadata[FLOAT_GRAPH_KEY])]


def test_model_without_float_graph_runs_on_cuda(gpu):
    model = onnx.load_from_string(MODEL_BYTES)
    model.ClearField("metadata_props")
    session = Session(model.SerializeToString(), "auto")
    outputs = session.run(TILES)
    assert session.device == "cuda"
    assert all(map(np.array_equal, outputs, Session(MODEL_BYTES, "cpu").run(TILES)))


@pytest.mark.parametrize(("capacity", "device"), [(1, "cuda"), (0, "cpu")])
def test_out_of_memory_splits_batch_then_uses_cpu(gpu, capacity, device):
    expected = Session(MODEL_BYTES, device).run(TILES)
    gpu.capacity, gpu.largest_batch = capacity, 0
    session = Session(MODEL_BYTES, "auto")
    for actual_output, expected_output in zip(session.run(TILES), expected, strict=True):
        assert actual_output == pytest.approx(expected_output, abs=1e-4)
    assert (session.device, gpu.largest_batch) == (device, 1)


def test_requested_cuda_never_falls_back(gpu):
    gpu.capacity = 0
    session = Session(MODEL_BYTES, "cuda")
    with pytest.raises(InputError, match="fewer --workers"):
        session.run(TILES)


@pytest.mark.parametrize(("error", "state"), [(0, "ok"), (0.005, "PROBLEM"), (np.nan, "PROBLEM")])
def test_doctor_compares_cuda_with_cpu(gpu, monkeypatch, error, state):
    gpu.error = error
    monkeypatch.setattr(doctor, "diagnose_cuda", lambda _: "")
    assert doctor._check_cuda()[0] == state


def test_missing_driver_is_reported(monkeypatch):
    def raise_no_driver():
        raise OSError("no NVIDIA driver is installed")

    monkeypatch.setattr(sessions, "_get_gpu_memory_bytes", raise_no_driver)
    with pytest.raises(InputError, match="no NVIDIA driver"):
        Session(MODEL_BYTES, "cuda")
    assert Session(MODEL_BYTES, "auto").device == "cpu" and sessions.get_max_gpu_processes() == 1


def test_diagnose_cuda_captures_runtime_log(monkeypatch):
    """The subprocess's driver query is mocked, so that it loads the real CUDA provider."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    run_subprocess = sessions.subprocess.run
    mock_code = f"import {sessions.__name__} as s; s._get_gpu_memory_bytes = lambda: {8 * GB}; "

    def run_with_mock_driver(command, **options):
        command[2] = mock_code + command[2]
        return run_subprocess(command, **options)

    monkeypatch.setattr(sessions.subprocess, "run", run_with_mock_driver)
    cause = diagnose_cuda(get_model_path(None))
    assert any(text in cause for text in (".so", ".dll", "CUDA failure", "without CUDA")), cause
    assert "onnxruntime_src" not in cause


def run_with_mock_runtime(directory, source, *command):
    """Run `command` with `source` in place of the onnxruntime module, and telemetry not yet disabled."""
    (directory / "onnxruntime.py").write_text(source)
    path = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "ORT_DISABLE_TELEMETRY": "0"}
    return run_process(*command, env=environment)


@pytest.mark.parametrize(
    "code",
    [
        "import tj_skeleton.training.quantization",
        "from tj_skeleton.inference.model import load_model; load_model()",
    ],
    ids=["training", "inference"],
)
def test_telemetry_is_disabled_before_runtime_import(tmp_path, code):
    source = "import os; print(os.environ['ORT_DISABLE_TELEMETRY'], flush=True); os._exit(0)"
    result = run_with_mock_runtime(tmp_path, source, sys.executable, "-c", code)
    assert result.assert_ok().stdout == "1\n"


def test_telemetry_is_disabled_before_session_if_runtime_was_imported_first(tmp_path):
    source = "def __getattr__(name): return lambda *_: (print(name), exit())"
    code = "import onnxruntime; from tj_skeleton.inference.model import load_model; load_model()"
    result = run_with_mock_runtime(tmp_path, source, sys.executable, "-c", code)
    assert result.assert_ok().stdout == "disable_telemetry_events\n"


def test_missing_visual_cpp_runtime_is_named(field_file, tmp_path):
    cause = "DLL load failed while importing onnxruntime_pybind11_state: The specified module could not be found."
    source = f"raise ImportError({cause!r})"
    arguments = ("analyze", field_file, "-o", tmp_path / "out")
    run_with_mock_runtime(tmp_path, source, *COMMAND, *arguments).assert_refused("Visual C++")
    result = run_with_mock_runtime(tmp_path, source, *COMMAND, "doctor")
    (line,) = (line for line in result.stdout.splitlines() if " ONNX Runtime: " in line)
    assert result.exit_code == 1 and line.startswith("PROBLEM") and "Visual C++" in line
