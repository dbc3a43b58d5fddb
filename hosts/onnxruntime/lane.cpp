#include "onnxruntime/lane.h"

#include <algorithm>
#include <mutex>

namespace camshaft::hosts::ort {
namespace {

struct Pool {
  std::mutex mutex;
  std::vector<Lane*> all, idle;
};

Pool& pool() {
  static auto* const lasting = new Pool;
  return *lasting;
}

thread_local Lane::Held lane_of_run;

}  // namespace

Lane::Lane(int32_t gpu)
    : gpu_(gpu),
      stream_(make<CamshaftStream>(camshaft_stream_create, gpu)),
      default_stream_(make<CamshaftStream>(camshaft_stream_borrow, gpu, nullptr)) {}

Lane::Held Lane::take(int32_t gpu) {
  Pool& lanes = pool();
  const std::lock_guard lock(lanes.mutex);
  const auto found =
      std::find_if(lanes.idle.rbegin(), lanes.idle.rend(), [&](Lane* lane) { return lane->gpu_ == gpu; });
  if (found == lanes.idle.rend()) {
    lanes.idle.reserve(lanes.all.size() + 1);  // So that giving back cannot fail.
    return Held(lanes.all.emplace_back(new Lane(gpu)));
  }
  Lane* const lane = *found;
  std::erase(lanes.idle, lane);
  return Held(lane);
}

void Lane::GiveBack::operator()(Lane* lane) const {
  // A failure stays with the GPU, and the next call reports it.
  if (lane->is_busy_) camshaft_status_release(camshaft_stream_wait(lane->stream_.get()));
  lane->is_busy_ = false;
  const std::lock_guard lock(pool().mutex);
  pool().idle.push_back(lane);
}

void Lane::enter(int32_t gpu) { lane_of_run = take(gpu); }

Lane* Lane::current() { return lane_of_run.get(); }

void Lane::leave() { lane_of_run.reset(); }

void Lane::wait_for_all() {
  std::unique_lock lock(pool().mutex);
  std::vector<const Lane*> busy;
  std::ranges::copy_if(pool().all, std::back_inserter(busy), &Lane::is_busy);
  lock.unlock();
  for (const Lane* lane : busy) {
    const auto stream = make<CamshaftStream>(camshaft_stream_borrow, lane->gpu_, lane->handle());
    check(camshaft_stream_wait(stream.get()));
  }
}

void Lane::enqueue_copy(void* target, const void* source, size_t bytes) {
  is_busy_ = true;
  check(camshaft_stream_copy(stream_.get(), target, source, bytes));
}

void Lane::wait() {
  check(camshaft_stream_wait(stream_.get()));
  is_busy_ = false;
}

void Lane::wait_for_default_stream() const { check(camshaft_stream_wait(default_stream_.get())); }

}  // namespace camshaft::hosts::ort
