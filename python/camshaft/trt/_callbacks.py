"""The classes that callers derive from. An exception in one of their methods is printed, and counts as failure."""

import sys
import time
from typing import Any

from camshaft import _trt
from camshaft.trt._values import Scoped

__all__ = [
    "IAlgorithmSelector",
    "IErrorRecorder",
    "IGpuAllocator",
    "IGpuAsyncAllocator",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "ILogger",
    "IOutputAllocator",
    "IProfiler",
    "IProgressMonitor",
    "IStreamReader",
    "IStreamReaderV2",
    "IStreamWriter",
    "Logger",
    "Profiler",
]


class ILogger(Scoped):
    """Override `log(severity, msg)`."""

    Severity = _trt.Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = _trt.Severity


class Logger(ILogger):
    def __init__(self, min_severity: Any = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            line = f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}"
            print(line, file=sys.stderr if severity <= self.WARNING else sys.stdout, flush=True)


class IProfiler:
    """Override `report_layer_time(layer_name, ms)`."""


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IProgressMonitor:
    """Override `phase_start(phase_name, parent_phase, num_steps)`, `step_complete(phase_name, step)`, which returns
    whether to go on, and `phase_finish(phase_name)`."""


class IOutputAllocator:
    """Override `reallocate_output(tensor_name, memory, size, alignment)` and `notify_shape(tensor_name, shape)`."""

    def reallocate_output_async(
        self: Any, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)


class IAlgorithmSelector:
    def select_algorithms(self, context: Any, choices: list[Any]) -> list[int]:
        """The positions of the choices that may be used. None of them means any."""
        return []

    def report_algorithms(self, contexts: list[Any], choices: list[Any]) -> None:
        """Hears what was chosen for each layer of a profile."""


class IStreamReader:
    """Override `read(size)`."""


class IStreamReaderV2:
    """Override `read(size, stream)`."""


class IStreamWriter:
    """Override `write(data)`, which returns the number of bytes written."""


class IErrorRecorder:
    """Override `report_error(val, desc)`."""


class IGpuAllocator:
    """It may be set, but is never called."""


class IGpuAsyncAllocator(IGpuAllocator):
    pass


class IInt8Calibrator:
    """Override `get_batch(names)`, and for an implicit batch `get_batch_size()`."""

    _ALGORITHM = _trt.CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> Any:
        return self._ALGORITHM

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _ALGORITHM = _trt.CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _ALGORITHM = _trt.CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _ALGORITHM = _trt.CalibrationAlgoType.LEGACY_CALIBRATION
