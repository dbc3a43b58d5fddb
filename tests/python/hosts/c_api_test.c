/* The C API, from strict C99. test_c_api.py writes the models, and names one case to run. */
#include <camshaft/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect((condition), #condition, __LINE__)
#define OK(call) expect_status((call), CAMSHAFT_OK, "", __LINE__)
#define REFUSED(call, words) expect_status((call), CAMSHAFT_INVALID, (words), __LINE__)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static void expect(int holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, what);
  exit(1);
}

static void expect_status(CamshaftStatus* status, CamshaftCode code, const char* words, int line) {
  const char* message = camshaft_status_message(status);
  expect(camshaft_status_code(status) == code && strstr(message, words) != NULL, status ? message : "no error", line);
  camshaft_status_release(status);
}

static CamshaftStatus* try_build(const char* path, const char* name, const char* value, CamshaftEngine** engine) {
  const CamshaftSetting settings[] = {{"tune", "false"}, {name, value}};
  CamshaftOptions options = CAMSHAFT_OPTIONS_INIT;
  options.settings = settings;
  options.setting_count = name ? 2 : 1;
  return camshaft_build_file(path, &options, engine);
}

static CamshaftEngine* build(const char* path, const char* name, const char* value) {
  CamshaftEngine* engine = NULL;
  OK(try_build(path, name, value, &engine));
  return engine;
}

/* The context keeps the engine. */
static CamshaftContext* context_of(CamshaftEngine* engine) {
  CamshaftContext* context = NULL;
  OK(camshaft_context_create(engine, &context));
  camshaft_engine_release(engine);
  return context;
}

static char* read_file(const char* path, size_t* size) {
  enum { kRoom = 1 << 20 };
  char* bytes = malloc(kRoom);
  FILE* file = fopen(path, "rb");
  EXPECT(bytes != NULL && file != NULL);
  *size = fread(bytes, 1, kRoom, file);
  fclose(file);
  return bytes;
}

static float x[2][3] = {{-1, 2, -3}, {4, -5, 6}};
static const float relu_of_x[2][3] = {{0, 2, 0}, {4, 0, 6}};
static const int64_t shape_of_x[] = {2, 3};
static const CamshaftTensor tensor_x = {CAMSHAFT_FLOAT32, CAMSHAFT_HOST, 2, shape_of_x, NULL, x};

static void expect_relu(CamshaftContext* context) {
  float y[2][3] = {{0}};
  OK(camshaft_context_set_input(context, 0, &tensor_x));
  OK(camshaft_context_set_output(context, 0, y, sizeof(y), CAMSHAFT_HOST));
  OK(camshaft_context_run(context));
  EXPECT(memcmp(y, relu_of_x, sizeof(y)) == 0);
}

static void plans(void) {
  CamshaftEngine* engine = build("relu.onnx", "shapes", "x=1x3:2x3:4x3; x=5x3:8x3:9x3");
  const CamshaftTensorInfo* input = camshaft_engine_input(engine, 0);
  EXPECT(camshaft_abi_version() == CAMSHAFT_ABI_VERSION && strchr(camshaft_version(), '.') != NULL);
  EXPECT(camshaft_engine_info(engine)->input_count == 1 && camshaft_engine_info(engine)->checks_overflow == 0);
  EXPECT(strcmp(input->name, "x") == 0 && input->type == CAMSHAFT_FLOAT32 && input->rank == 2);
  EXPECT(input->shape[0] == -1 && input->shape[1] == 3 && strcmp(input->dim_names[0], "N") == 0);
  EXPECT(input->largest[0] == 9 && camshaft_engine_output(engine, 0)->largest[0] == 9);
  EXPECT(camshaft_engine_input(engine, 1) == NULL && camshaft_engine_state(engine, 0) == NULL);
  OK(camshaft_engine_check_batchable(engine));
  OK(camshaft_engine_save(engine, "relu.plan"));
  camshaft_engine_release(engine);

  for (int source = 0; source < 3; ++source) {
    size_t size = 0;
    char* bytes = read_file(source == 0 ? "relu.onnx" : "relu.plan", &size);
    if (source == 0) OK(camshaft_build_bytes(bytes, size, NULL, NULL, &engine));
    if (source == 1) OK(camshaft_load_bytes(bytes, size, NULL, &engine));
    if (source == 2) OK(camshaft_load_file("relu.plan", NULL, &engine));
    memset(bytes, 0, size);
    free(bytes);
    CamshaftContext* context = context_of(engine);
    expect_relu(context);
    camshaft_context_release(context);
  }
}

static void strides(void) {
  const int64_t shape[] = {2, 3}, backwards[] = {-3, 1};
  const CamshaftTensor flipped = {CAMSHAFT_FLOAT32, CAMSHAFT_HOST, 2, shape, backwards, x[1]};
  float y[2][3];
  CamshaftContext* context = context_of(build("relu.onnx", NULL, NULL));
  OK(camshaft_context_set_input(context, 0, &flipped));
  OK(camshaft_context_set_output(context, 0, y, sizeof(y), CAMSHAFT_HOST));
  OK(camshaft_context_run(context));
  EXPECT(y[0][2] == 6 && y[1][1] == 2);
  camshaft_context_release(context);
}

static void streams(void) {
  CamshaftEngine* engine = build("nonzero.onnx", NULL, NULL);
  const int32_t gpu = camshaft_engine_info(engine)->gpu;
  REFUSED(camshaft_engine_check_batchable(engine), "");
  CamshaftContext* context = context_of(engine);
  CamshaftStream *stream = NULL, *borrowed = NULL;
  CamshaftBuffer *on_device = NULL, *pinned = NULL;
  OK(camshaft_stream_create(gpu, &stream));
  OK(camshaft_stream_borrow(gpu, camshaft_stream_handle(stream), &borrowed));
  OK(camshaft_buffer_create(gpu, CAMSHAFT_ON_DEVICE, sizeof(x), &on_device));
  OK(camshaft_buffer_create(gpu, CAMSHAFT_PINNED, 256, &pinned));
  EXPECT((camshaft_stream_handle(stream) == NULL) == (gpu == CAMSHAFT_CPU) && gpu < camshaft_gpu_count());

  const int64_t six = 6, *shape = NULL, *found = camshaft_buffer_data(pinned);
  size_t rank = 0;
  CamshaftTensor result, input = {CAMSHAFT_FLOAT32, CAMSHAFT_DEVICE, 1, &six, NULL, camshaft_buffer_data(on_device)};
  OK(camshaft_stream_copy(stream, input.data, relu_of_x, sizeof(x)));
  OK(camshaft_context_set_input(context, 0, &input));
  OK(camshaft_context_output_shape(context, 0, &shape, &rank));
  EXPECT(rank == 2 && shape[0] == 1 && shape[1] == -1);
  OK(camshaft_context_enqueue(context, camshaft_stream_handle(stream)));
  OK(camshaft_context_output(context, 0, &result));
  EXPECT(result.type == CAMSHAFT_INT64 && result.shape[1] == 3);
  OK(camshaft_stream_copy(borrowed, camshaft_buffer_data(pinned), result.data, 3 * camshaft_type_size(result.type)));
  OK(camshaft_stream_wait(stream));
  OK(camshaft_context_check(context));
  EXPECT(found[0] == 1 && found[1] == 3 && found[2] == 5);
  camshaft_buffer_release(pinned);
  camshaft_buffer_release(on_device);
  camshaft_stream_release(borrowed);
  camshaft_stream_release(stream);
  camshaft_context_release(context);
}

static void errors(void) {
  CamshaftEngine* engine = (CamshaftEngine*)x;
  CamshaftBuffer* buffer = NULL;
  REFUSED(camshaft_build_file("missing.onnx", NULL, &engine), "missing.onnx");
  EXPECT(engine == NULL);
  REFUSED(camshaft_build_file(NULL, NULL, &engine), "\"path\" is null");
  REFUSED(camshaft_build_file("relu.onnx", NULL, NULL), "\"engine\" is null");
  REFUSED(camshaft_load_bytes("junk", 4, NULL, &engine), "plan");
  REFUSED(try_build("relu.onnx", "precison", "fp16", &engine), "no option \"precison\"");
  REFUSED(try_build("relu.onnx", "precision", "fp17", &engine), "fp17");
  REFUSED(try_build("relu.onnx", "threads", "-2", &engine), "option \"threads\"");
  REFUSED(try_build("relu.onnx", "threads", "2x", &engine), "not a whole number");
  REFUSED(try_build("relu.onnx", "shapes", "x=1x3:2x3", &engine), "MIN:OPT:MAX");
  REFUSED(try_build("relu.onnx", "shapes", "1x3", &engine), "NAME=VALUE");
  REFUSED(try_build("relu.onnx", "allow_fallback", "maybe", &engine), "none of");
  REFUSED(camshaft_buffer_create(99, CAMSHAFT_ON_DEVICE, 1, &buffer), "cuda:99");
  expect_status(camshaft_buffer_create(CAMSHAFT_CPU, CAMSHAFT_PINNED, SIZE_MAX, &buffer), CAMSHAFT_OUT_OF_MEMORY,
                "memory", __LINE__);
  REFUSED(camshaft_context_run(NULL), "\"context\" is null");
  camshaft_context_release(NULL);

  CamshaftContext* context = context_of(build("relu.onnx", NULL, NULL));
  CamshaftTensor wrong = tensor_x, result;
  float small[2];
  REFUSED(camshaft_context_run(context), "missing input");
  REFUSED(camshaft_context_output(context, 0, &result), "no run");
  REFUSED(camshaft_context_set_input(context, 1, &tensor_x), "no input number 1");
  wrong.type = 8;
  REFUSED(camshaft_context_set_input(context, 0, &wrong), "type number 8");
  wrong.type = CAMSHAFT_INT32;
  REFUSED(camshaft_context_set_input(context, 0, &wrong), "int32");
  wrong.rank = 1000;
  REFUSED(camshaft_context_set_input(context, 0, &wrong), "1000 axes");
  OK(camshaft_context_set_input(context, 0, &tensor_x));
  OK(camshaft_context_set_output(context, 0, small, sizeof(small), CAMSHAFT_HOST));
  REFUSED(camshaft_context_run(context), "needs 24 bytes");
  expect_relu(context);
  camshaft_context_release(context);
}

static void count_message(void* count, CamshaftSeverity severity, const char* message) {
  *(int*)count += severity == CAMSHAFT_INFO && strstr(message, "built the engine") != NULL;
}

static int32_t stop(void* unused, const char* phase, size_t done, size_t total) {
  (void)unused, (void)phase, (void)done, (void)total;
  return 0;
}

static void sized_options(void) {
  struct {
    CamshaftOptions known;
    size_t newer;
  } options = {CAMSHAFT_OPTIONS_INIT, 0};
  CamshaftEngine* engine = NULL;
  int messages = 0;
  options.known.user_data = &messages;
  options.known.log = count_message;
  options.known.progress = stop;
  expect_status(camshaft_build_file("relu.onnx", &options.known, &engine), CAMSHAFT_CANCELLED, "", __LINE__);
  /* As from a header that ended before `progress`. */
  options.known.size = offsetof(CamshaftOptions, progress);
  OK(camshaft_build_file("relu.onnx", &options.known, &engine));
  EXPECT(messages == 1);
  camshaft_engine_release(engine);
  options.known.size = sizeof(options);
  OK(camshaft_check_options(&options.known));
  options.newer = 1;
  REFUSED(camshaft_check_options(&options.known), "newer library");
  options.known.size = 0;
  REFUSED(camshaft_check_options(&options.known), "CAMSHAFT_OPTIONS_INIT");
}

static void samples(void) {
  const CamshaftSetting settings[] = {{"precision", "int8"}, {"tune", "0"}};
  const char* name = "x";
  const CamshaftSample sample = {1, &name, &tensor_x};
  CamshaftOptions options = CAMSHAFT_OPTIONS_INIT;
  CamshaftEngine* engine = NULL;
  options.settings = settings;
  options.setting_count = COUNT(settings);
  options.samples = &sample;
  options.sample_count = 1;
  OK(camshaft_build_file("linear.onnx", &options, &engine));
  OK(camshaft_engine_save(engine, "int8.plan"));
  camshaft_engine_release(engine);
  name = "other";
  REFUSED(camshaft_build_file("linear.onnx", &options, &engine), "other");
}

static void support(void) {
  size_t size = 0;
  char* bytes = read_file("partly.onnx", &size);
  CamshaftSupport* found = NULL;
  REFUSED(camshaft_support_query(bytes, size / 2, NULL, NULL, &found), "the model");
  OK(camshaft_support_query(bytes, size, NULL, NULL, &found));
  free(bytes);
  EXPECT(camshaft_support_node_count(found) == 6);
  EXPECT(camshaft_support_why_not(found, 0) == NULL);
  EXPECT(strstr(camshaft_support_why_not(found, 1), "Mystery") != NULL);
  EXPECT(camshaft_support_why_not(found, 2) == NULL);
  EXPECT(strstr(camshaft_support_why_not(found, 3), "string") != NULL);
  EXPECT(strstr(camshaft_support_why_not(found, 4), "\"text\"") != NULL);
  EXPECT(strstr(camshaft_support_why_not(found, 5), "depends on the values of axes") != NULL);
  const CamshaftTensorInfo* turned = camshaft_support_value(found, "turned");
  EXPECT(turned->rank == 2 && turned->shape[0] == 3 && strcmp(turned->dim_names[1], "N") == 0);
  EXPECT(camshaft_support_value(found, "text") == NULL);
  camshaft_support_release(found);
}

static float add_to_total(CamshaftContext* context, CamshaftState* state) {
  float y[2][3];
  OK(camshaft_context_set_state(context, state));
  OK(camshaft_context_set_input(context, 0, &tensor_x));
  OK(camshaft_context_set_output(context, 0, y, sizeof(y), CAMSHAFT_HOST));
  OK(camshaft_context_run(context));
  return y[1][2];
}

static void state(void) {
  CamshaftEngine* engine = build("total.onnx", "state", "before=after");
  CamshaftState *first = NULL, *second = NULL;
  CamshaftTensor held;
  int64_t length = -1;
  EXPECT(camshaft_engine_info(engine)->state_count == 1 && camshaft_engine_info(engine)->input_count == 1);
  EXPECT(strcmp(camshaft_engine_state(engine, 0)->name, "before") == 0);
  OK(camshaft_state_create(engine, &first));
  OK(camshaft_state_create(engine, &second));
  CamshaftContext* context = context_of(engine);
  EXPECT(add_to_total(context, first) == -6 && add_to_total(context, first) == -12);
  EXPECT(add_to_total(context, second) == -6);
  OK(camshaft_state_get(first, 0, &held));
  EXPECT(held.rank == 2 && ((const float*)held.data)[5] == 12);
  OK(camshaft_state_set(second, 0, &held));
  OK(camshaft_state_reset(first));
  EXPECT(add_to_total(context, second) == -18 && add_to_total(context, first) == -6);
  OK(camshaft_state_length(first, &length));
  EXPECT(length == 0);
  REFUSED(camshaft_state_get(first, 1, &held), "no state tensor number 1");
  camshaft_state_release(first);
  camshaft_state_release(second);
  camshaft_context_release(context);
}

typedef struct {
  CamshaftBuffer* buffers[256];
  int given, returned, refuses;
} Pool;

static void* take(void* user_data, int32_t gpu, size_t bytes) {
  Pool* pool = user_data;
  if (pool->refuses) return NULL;
  EXPECT(pool->given < (int)COUNT(pool->buffers));
  OK(camshaft_buffer_create(gpu, CAMSHAFT_ON_DEVICE, bytes, &pool->buffers[pool->given]));
  return camshaft_buffer_data(pool->buffers[pool->given++]);
}

static void give_back(void* user_data, int32_t gpu, void* data) {
  Pool* pool = user_data;
  for (int i = 0; i < pool->given; ++i) {
    if (gpu != 0 || camshaft_buffer_data(pool->buffers[i]) != data) continue;
    camshaft_buffer_release(pool->buffers[i]);
    pool->buffers[i] = NULL;
    ++pool->returned;
  }
}

static void allocator(void) {
  const CamshaftSetting settings[] = {{"device", "cuda"}, {"tune", "0"}};
  Pool pool = {{NULL}, 0, 0, 0};
  CamshaftOptions options = CAMSHAFT_OPTIONS_INIT;
  CamshaftEngine* engine = NULL;
  options.settings = settings;
  options.setting_count = COUNT(settings);
  options.user_data = &pool;
  options.allocate = take;
  REFUSED(camshaft_check_options(&options), "both");
  options.deallocate = give_back;
  OK(camshaft_build_file("linear.onnx", &options, &engine));
  const int for_weights = pool.given - pool.returned;
  EXPECT(for_weights > 0);
  CamshaftContext* context = context_of(engine);
  pool.refuses = 1;
  OK(camshaft_context_set_input(context, 0, &tensor_x));
  expect_status(camshaft_context_run(context), CAMSHAFT_OUT_OF_MEMORY, "the allocator refused", __LINE__);
  pool.refuses = 0;
  expect_relu(context);
  EXPECT(pool.given - pool.returned > for_weights);
  camshaft_context_release(context);
  EXPECT(pool.given == pool.returned);
}

int main(int count, char** arguments) {
  const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {{"plans", plans},     {"strides", strides}, {"streams", streams},
               {"errors", errors},   {"samples", samples}, {"sized_options", sized_options},
               {"support", support}, {"state", state},     {"allocator", allocator}};
  for (size_t i = 0; i < COUNT(cases); ++i) {
    if (count != 2 || strcmp(arguments[1], cases[i].name) != 0) continue;
    cases[i].run();
    return 0;
  }
  return 2;
}
