// The interfaces that callers implement, and own.
#pragma once

#include "camshaft_trt/types.h"

namespace nvinfer1 {

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual ~ILogger() = default;
  /// It must not throw. Loggers written before TensorRT 8 do not say so.
  virtual void log(Severity severity, AsciiChar const* message) = 0;
};

class IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = char const*;
  using RefCount = int32_t;
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  CAMSHAFT_TRT_INTERFACE("IErrorRecorder")
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual ErrorCode getErrorCode(int32_t index) const noexcept = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const noexcept = 0;
  virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) noexcept = 0;
  virtual RefCount incRefCount() noexcept = 0;
  virtual RefCount decRefCount() noexcept = 0;
};

class IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(char const* layer, float milliseconds) noexcept = 0;
};

class IProgressMonitor : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IProgressMonitor")
  virtual void phaseStart(char const* phase, char const* parent, int32_t nbSteps) noexcept = 0;
  /// False cancels the build.
  virtual bool stepComplete(char const* phase, int32_t step) noexcept = 0;
  virtual void phaseFinish(char const* phase) noexcept = 0;
};

class IOutputAllocator : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IOutputAllocator")
  virtual void* reallocateOutput(char const*, void*, uint64_t, uint64_t) noexcept { return nullptr; }
  virtual void* reallocateOutputAsync(char const* name, void* current, uint64_t size, uint64_t alignment,
                                      cudaStream_t) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(char const* name, Dims const& dims) noexcept = 0;
};

class IDebugListener : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IDebugListener")
  /// The data is dense, and valid until this returns. False fails the run.
  virtual bool processDebugTensor(void const* data, TensorLocation location, DataType type, Dims const& shape,
                                  char const* name, cudaStream_t stream) = 0;
};

class IStreamReader : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IStreamReader")
  /// The number of bytes read, which is zero at the end.
  virtual int64_t read(void* target, int64_t bytes) = 0;
};

class IStreamReaderV2 : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IStreamReaderV2")
  /// `target` is always host memory.
  virtual int64_t read(void* target, int64_t bytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition from) noexcept = 0;
};

class IStreamWriter : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IStreamWriter")
  /// The number of bytes written.
  virtual int64_t write(void const* data, int64_t bytes) = 0;
};

/// Gives contexts their activation memory, and plugins what they ask for.
class IGpuAllocator : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IGpuAllocator")
  virtual void* allocate(uint64_t, uint64_t, AllocatorFlags) noexcept { return nullptr; }
  virtual void* reallocate(void*, uint64_t, uint64_t) noexcept { return nullptr; }
  virtual bool deallocate(void*) noexcept { return false; }
  virtual void free(void*) noexcept {}
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) noexcept {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t) noexcept { return deallocate(memory); }
};
class IGpuAsyncAllocator : public IGpuAllocator {};

class IInt8Calibrator : public IVersionedInterface {
 public:
  CAMSHAFT_TRT_INTERFACE("IInt8Calibrator")
  virtual int32_t getBatchSize() const noexcept = 0;
  virtual bool getBatch(void* bindings[], char const* names[], int32_t nbBindings) noexcept = 0;
  virtual void const* readCalibrationCache(size_t& length) noexcept = 0;
  virtual void writeCalibrationCache(void const* cache, size_t length) noexcept = 0;
  virtual CalibrationAlgoType getAlgorithm() noexcept = 0;
};

template <CalibrationAlgoType kAlgorithm>
class CalibratorFor : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() noexcept override { return kAlgorithm; }
};

class IInt8EntropyCalibrator : public CalibratorFor<CalibrationAlgoType::kENTROPY_CALIBRATION> {};
class IInt8EntropyCalibrator2 : public CalibratorFor<CalibrationAlgoType::kENTROPY_CALIBRATION_2> {};
class IInt8MinMaxCalibrator : public CalibratorFor<CalibrationAlgoType::kMINMAX_CALIBRATION> {};

class IInt8LegacyCalibrator : public CalibratorFor<CalibrationAlgoType::kLEGACY_CALIBRATION> {
 public:
  virtual double getQuantile() const noexcept = 0;
  virtual double getRegressionCutoff() const noexcept = 0;
  virtual void const* readHistogramCache(size_t& length) noexcept = 0;
  virtual void writeHistogramCache(void const* cache, size_t length) noexcept = 0;
};

}  // namespace nvinfer1

namespace camshaft {
namespace trt {

/// Where an object's messages go. An error goes to the recorder if there is one.
class TENSORRTAPI Reporter {
 public:
  explicit Reporter(nvinfer1::ILogger& logger) : mLogger(&logger) {}

  nvinfer1::ILogger* getLogger() const noexcept { return mLogger; }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept { return mRecorder; }
  void setErrorRecorder(nvinfer1::IErrorRecorder* recorder) noexcept { mRecorder = recorder; }
  void report(nvinfer1::ILogger::Severity severity, std::string const& message) const noexcept;
  /// Logs that a setting has no effect, and returns true.
  bool ignore(char const* setting) const noexcept;
  /// Reports an error that names a call that cannot work, and returns false.
  bool refuse(char const* call) const noexcept;

 private:
  nvinfer1::ILogger* mLogger;
  nvinfer1::IErrorRecorder* mRecorder = nullptr;
};

/// For a callback whose result cannot say that it failed, such as a calibrator's: fails the call that it came from.
TENSORRTAPI void noteCallbackFailure(std::string const& reason) noexcept;

}  // namespace trt
}  // namespace camshaft
