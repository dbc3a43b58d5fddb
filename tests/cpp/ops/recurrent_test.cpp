#include "ops/recurrent.h"

#include "backends/cpu/cpu.h"
#include "import/onnx/converters/recurrent_cell.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;

struct Form {
  onnx::Cell cell;
  DType dtype;
  int64_t directions, width;
  bool has_lengths = false, has_peepholes = false, reverse = false;
};

ops::Recurrent op_of(const Form& form) {
  std::vector<onnx::NamedActivation> activations;
  for (const std::string_view type : form.cell.activations) activations.push_back({type});
  ops::Recurrent op = onnx::recurrent_op(form.cell, {activations}, form.has_peepholes, form.dtype);
  op.reverse = form.reverse;
  return op;
}

/// The op's inputs, in order. All but the first and the last depend on the batch.
Types input_types(const Form& form, const Dim& steps, const Dim& batch) {
  const Dim width = form.width, gates = width * form.cell.gates;
  Types types = {{form.dtype, {form.directions, gates, width}},
                 {form.dtype, {steps, batch, form.directions, gates}},
                 {form.dtype, {form.directions, batch, width}}};
  if (form.cell.next_cell) types.push_back({f32, {form.directions, batch, width}});
  if (form.has_lengths) types.push_back({i64, {1, batch, 1}});
  types.push_back({f32, {form.directions, form.cell.gates + (form.has_peepholes ? 3 : 0), width}});
  return types;
}

double weight_bound(const Form& form) { return 1 / std::sqrt(static_cast<double>(form.width)); }

/// Only the GPU keeps the op whole, and the harness takes no Loop.
class Recurrent : public OpTest {
 protected:
  Recurrent() { setenv("CAMSHAFT_TEST_BACKENDS", "cuda", 1); }
  ~Recurrent() override {
    if (backends_) {
      setenv("CAMSHAFT_TEST_BACKENDS", backends_->c_str(), 1);
    } else {
      unsetenv("CAMSHAFT_TEST_BACKENDS");
    }
  }

  /// `sizes` are steps and sequences. Scattered inputs have one static size.
  void check_form(const Form& form, const std::vector<Ints>& sizes, bool is_scattered = false) {
    const Dim steps = is_scattered ? sizes[0][0] : b.symbol("steps");
    const Dim batch = is_scattered ? sizes[0][1] : b.symbol("batch");
    Values inputs;
    for (const Type& type : input_types(form, steps, batch)) {
      const double bound = inputs.empty() ? weight_bound(form) : 1;
      if (type.dtype == i64) {
        inputs.push_back(cycling(i64, type.shape, {3, 0, 1e12, 1, -2, 5}));
      } else if (is_scattered) {
        inputs.push_back(scattered(type.dtype, type.shape, -bound, bound));
      } else {
        inputs.push_back(is_static(type.shape) ? weights(type.dtype, eval(type.shape), -bound, bound)
                                               : input(type.dtype, type.shape));
      }
    }
    output(op_of(form), inputs);
    check(is_scattered ? std::vector<Ints>{{}} : sizes, {{"cuda", "sm_", "recurrent"}});
  }

 private:
  const char* const given_ = std::getenv("CAMSHAFT_TEST_BACKENDS");
  const std::optional<std::string> backends_ = given_ != nullptr ? std::optional<std::string>(given_) : std::nullopt;
};

TEST_F(Recurrent, LstmSharedAmongBlocks) {
  check_form({onnx::lstm_cell(false), f16, 2, 264, true}, {{6, 11}, {1, 1}, {0, 3}, {2, 150}});
}

TEST_F(Recurrent, LstmInOneBlock) {
  check_form({onnx::lstm_cell(true), f32, 1, 20, false, true, true}, {{9, 3}, {2, 700}, {0, 1}});
}

TEST_F(Recurrent, GruOfOddWidthWithAnyStrides) { check_form({onnx::gru_cell(true), f16, 2, 45, true}, {{5, 9}}, true); }

TEST_F(Recurrent, GruInFp32) { check_form({onnx::gru_cell(true), f32, 2, 301}, {{4, 13}, {3, 1}, {1, 40}}); }

TEST_F(Recurrent, LargeBatch) { check_form({onnx::lstm_cell(false), f16, 2, 144}, {{2, 400}, {3, 33}}); }

TEST_F(Recurrent, WeightsBeyondTheRegisters) { check_form({onnx::rnn_cell(), f32, 1, 2900}, {{2, 3}}); }

TEST(RecurrentLoop, MatchesTheReference) {
  const Form forms[] = {{onnx::lstm_cell(false), f32, 2, 6, true, true},
                        {onnx::gru_cell(true), f32, 1, 5, false, false, true},
                        {onnx::rnn_cell(), f32, 2, 3, true}};
  for (const Form& form : forms) {
    GraphBuilder b;
    Values inputs;
    std::vector<Tensor> given, expected;
    for (const Type& type : input_types(form, 7, 4)) {
      inputs.push_back(b.input(std::to_string(inputs.size()), type));
      given.push_back(random_tensor(type.dtype, eval(type.shape), inputs.size(), -1, type.dtype == i64 ? 9 : 1));
    }
    const Op op = op_of(form);
    for (const Value result : b.add(op, inputs)) {
      b.output("y" + std::to_string(result.id), result);
      expected.emplace_back(b.dtype(result), eval(b.shape(result)));
    }
    op.reference({given, expected, {}});
    const std::vector<Tensor> actual = run_on(cpu::make_backend(1), b.finish(), given);
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_LT(relative_error(actual[i], expected[i]), 1e-5);
  }
}

}  // namespace
}  // namespace camshaft::core::test
