// Contexts and states.
#include "c_api/engine.h"
#include "c_api/status.h"
#include "camshaft/state.h"

using namespace camshaft::c_api;

struct CamshaftState {
  std::shared_ptr<const DescribedEngine> described;
  camshaft::State state;
  /// What `camshaft_state_get` last gave.
  camshaft::Tensor copy;
  camshaft::TensorView view;
};

struct CamshaftContext {
  std::shared_ptr<const DescribedEngine> described;
  camshaft::Context context;
  camshaft::TensorView input;
  std::vector<int64_t> shape;
};

CamshaftStatus* camshaft_state_create(const CamshaftEngine* engine, CamshaftState** state) noexcept {
  return create(state, "state", [&] {
    const auto& described = given(engine, "engine")->described;
    return new CamshaftState{described, described->engine.state()};
  });
}

CamshaftStatus* camshaft_state_reset(CamshaftState* state) noexcept {
  return guarded([&] { given(state, "state")->state.reset(); });
}

CamshaftStatus* camshaft_state_length(const CamshaftState* state, int64_t* length) noexcept {
  return guarded([&] { *given(length, "length") = given(state, "state")->state.length(); });
}

CamshaftStatus* camshaft_state_get(CamshaftState* state, size_t index, CamshaftTensor* tensor) noexcept {
  return guarded([&] {
    CamshaftState& s = *given(state, "state");
    s.copy = s.state.get(s.described->state.name(index, "state tensor"));
    s.view = s.copy.view();
    *given(tensor, "tensor") = tensor_of(s.view);
  });
}

CamshaftStatus* camshaft_state_set(CamshaftState* state, size_t index, const CamshaftTensor* tensor) noexcept {
  return guarded([&] {
    CamshaftState& s = *given(state, "state");
    camshaft::TensorView view;
    read_tensor(*given(tensor, "tensor"), view);
    s.state.set(s.described->state.name(index, "state tensor"), view);
  });
}

void camshaft_state_release(CamshaftState* state) noexcept { delete state; }

CamshaftStatus* camshaft_context_create(const CamshaftEngine* engine, CamshaftContext** context) noexcept {
  return create(context, "context", [&] {
    const auto& described = given(engine, "engine")->described;
    return new CamshaftContext{described, described->engine.context()};
  });
}

void camshaft_context_release(CamshaftContext* context) noexcept { delete context; }

CamshaftStatus* camshaft_context_set_input(CamshaftContext* context, size_t index,
                                           const CamshaftTensor* tensor) noexcept {
  return guarded([&] {
    CamshaftContext& c = *given(context, "context");
    read_tensor(*given(tensor, "tensor"), c.input);
    c.context.set_input(c.described->inputs.name(index, "input"), c.input);
  });
}

CamshaftStatus* camshaft_context_set_output(CamshaftContext* context, size_t index, void* data, size_t bytes,
                                            CamshaftMemory memory) noexcept {
  return guarded([&] {
    CamshaftContext& c = *given(context, "context");
    c.context.set_output(c.described->outputs.name(index, "output"), data, bytes, memory_of(memory));
  });
}

CamshaftStatus* camshaft_context_set_state(CamshaftContext* context, CamshaftState* state) noexcept {
  return guarded([&] { given(context, "context")->context.set_state(given(state, "state")->state); });
}

CamshaftStatus* camshaft_context_output_shape(CamshaftContext* context, size_t index, const int64_t** shape,
                                              size_t* rank) noexcept {
  return guarded([&] {
    CamshaftContext& c = *given(context, "context");
    c.shape = c.context.output_shape(c.described->outputs.name(index, "output"));
    *given(shape, "shape") = c.shape.data();
    *given(rank, "rank") = c.shape.size();
  });
}

CamshaftStatus* camshaft_context_run(CamshaftContext* context) noexcept {
  return guarded([&] { given(context, "context")->context.run(); });
}

CamshaftStatus* camshaft_context_enqueue(CamshaftContext* context, void* stream) noexcept {
  return guarded([&] { given(context, "context")->context.enqueue(stream); });
}

CamshaftStatus* camshaft_context_check(CamshaftContext* context) noexcept {
  return guarded([&] { given(context, "context")->context.check(); });
}

CamshaftStatus* camshaft_context_output(const CamshaftContext* context, size_t index, CamshaftTensor* tensor) noexcept {
  return guarded([&] {
    const CamshaftContext& c = *given(context, "context");
    *given(tensor, "tensor") = tensor_of(c.context.output(c.described->outputs.name(index, "output")));
  });
}
