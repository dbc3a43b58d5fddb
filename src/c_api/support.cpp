#include "import/onnx/support.h"

#include "c_api/options.h"
#include "c_api/status.h"
#include "c_api/tensors.h"
#include "compiler/profiles.h"

using namespace camshaft::c_api;
namespace core = camshaft::core;

struct CamshaftSupport {
  explicit CamshaftSupport(const core::onnx::Support& support) : reasons(support.reasons) {
    for (const camshaft::TensorInfo& value : support.values) by_name[value.name] = values.add(value, value.shape);
  }

  std::vector<std::string> reasons;
  TensorInfos values;
  std::map<std::string, const CamshaftTensorInfo*, std::less<>> by_name;
};

CamshaftStatus* camshaft_support_query(const void* onnx, size_t bytes, const char* folder,
                                       const CamshaftOptions* options, CamshaftSupport** support) noexcept {
  return create(support, "support", [&] {
    const core::Blob model = core::Blob::borrow({static_cast<const char*>(given(onnx, "onnx")), bytes});
    const auto sizes = core::fixed_sizes(core::profiles_of(read_options(options, Purpose::build)));
    return new CamshaftSupport(core::onnx::find_support(model, {"the model", folder ? folder : "", sizes}));
  });
}

size_t camshaft_support_node_count(const CamshaftSupport* support) noexcept {
  return support != nullptr ? support->reasons.size() : 0;
}

const char* camshaft_support_why_not(const CamshaftSupport* support, size_t node) noexcept {
  if (node >= camshaft_support_node_count(support)) return "there is no such node";
  return support->reasons[node].empty() ? nullptr : support->reasons[node].c_str();
}

const CamshaftTensorInfo* camshaft_support_value(const CamshaftSupport* support, const char* name) noexcept {
  if (support == nullptr || name == nullptr) return nullptr;
  const auto found = support->by_name.find(name);
  return found != support->by_name.end() ? found->second : nullptr;
}

void camshaft_support_release(CamshaftSupport* support) noexcept { delete support; }
