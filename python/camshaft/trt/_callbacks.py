"""The classes that callers derive from. An exception in one of their methods is printed, and counts as failure."""

import sys
import time
from typing import Any

from camshaft import _trt
from camshaft.trt._values import IVersionedInterface, Scoped, abstract

__all__ = [
    "IAlgorithmSelector",
    "IDebugListener",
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
    log = abstract("log")


class Logger(ILogger):
    def __init__(self, min_severity: Any = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            line = f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}"
            print(line, file=sys.stderr if severity <= self.WARNING else sys.stdout, flush=True)


class IProfiler:
    """Override `report_layer_time(layer_name, ms)`."""

    report_layer_time = abstract("report_layer_time")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IProgressMonitor(IVersionedInterface):
    """Override `phase_start(phase_name, parent_phase, num_steps)`, `step_complete(phase_name, step)`, which returns
    whether to go on, and `phase_finish(phase_name)`."""

    phase_start = abstract("phase_start")
    step_complete = abstract("step_complete")
    phase_finish = abstract("phase_finish")


class IOutputAllocator(IVersionedInterface):
    """Override `reallocate_output(tensor_name, memory, size, alignment)` and `notify_shape(tensor_name, shape)`."""

    reallocate_output = abstract("reallocate_output")
    notify_shape = abstract("notify_shape")

    def reallocate_output_async(
        self: Any, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)


class IAlgorithmSelector(IVersionedInterface):
    def select_algorithms(self, context: Any, choices: list[Any]) -> list[int]:
        """The positions of the choices that may be used. None of them means any."""
        return []

    def report_algorithms(self, contexts: list[Any], choices: list[Any]) -> None:
        """Hears what was chosen for each layer of a profile."""


class IStreamReader(IVersionedInterface):
    """Override `read(size)`."""

    read = abstract("read")


class IStreamReaderV2(IVersionedInterface):
    """Override `read(size, stream)`."""

    read = abstract("read")
    seek = abstract("seek")


class IStreamWriter(IVersionedInterface):
    """Override `write(data)`, which returns the number of bytes written."""

    write = abstract("write")


class IErrorRecorder(IVersionedInterface):
    """Override `report_error(val, desc)`."""

    report_error = abstract("report_error")
    num_errors = abstract("num_errors")
    get_error_code = abstract("get_error_code")
    get_error_desc = abstract("get_error_desc")
    has_overflowed = abstract("has_overflowed")
    clear = abstract("clear")


class IDebugListener(IVersionedInterface):
    """Override `process_debug_tensor(addr, location, type, shape, name, stream)`."""

    process_debug_tensor = abstract("process_debug_tensor")


class IGpuAllocator(IVersionedInterface):
    """Override `allocate(size, alignment, flags)` and `deallocate(memory)`, or their forms that take a stream."""

    allocate = abstract("allocate")
    deallocate = abstract("deallocate")
    reallocate = abstract("reallocate")

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> Any:
        return self.allocate(size, alignment, flags)

    def deallocate_async(self, memory: int, stream: int) -> Any:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    """Override `allocate_async(size, alignment, flags, stream)` and `deallocate_async(memory, stream)`."""

    allocate_async = abstract("allocate_async")
    deallocate_async = abstract("deallocate_async")

    def allocate(self, size: int, alignment: int, flags: int) -> Any:
        return self.allocate_async(size, alignment, flags, 0)

    def deallocate(self, memory: int) -> Any:
        return self.deallocate_async(memory, 0)


class IInt8Calibrator(IVersionedInterface):
    """Override `get_batch(names)`, and for an implicit batch `get_batch_size()`."""

    _ALGORITHM = _trt.CalibrationAlgoType.ENTROPY_CALIBRATION_2
    get_batch = abstract("get_batch")
    get_batch_size = abstract("get_batch_size")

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
