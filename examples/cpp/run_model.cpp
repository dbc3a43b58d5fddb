// Builds an ONNX file, saves and loads its plan, and runs that on zeros: run_model MODEL.onnx OUT.plan
#include <camshaft/camshaft.h>

#include <algorithm>
#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: run_model MODEL.onnx OUT.plan\n";
    return 2;
  }
  camshaft::build(argv[1]).save(argv[2]);
  const camshaft::Engine engine = camshaft::load(argv[2]);

  std::vector<camshaft::Tensor> zeros;
  camshaft::Inputs inputs;
  for (camshaft::TensorInfo input : engine.inputs()) {
    std::replace(input.shape.begin(), input.shape.end(), -1, 1);  // A dynamic size is -1.
    inputs[input.name] = zeros.emplace_back(input.dtype, input.shape).view();
  }

  for (const auto& [name, tensor] : engine.run(inputs)) {
    std::cout << name << ": " << tensor.size() << " x " << camshaft::name_of(tensor.dtype());
    if (tensor.dtype() == camshaft::DType::f32 && tensor.size() > 0) std::cout << ", first " << tensor.as<float>()[0];
    std::cout << "\n";
  }
} catch (const camshaft::Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
