#include "compiler/plan/kernel_maker.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/huge_pages.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/weight_store.h"

namespace camshaft::core {

KernelMaker::KernelMaker(const Backend& backend, const std::optional<std::string>& cache_dir, CodeTable known)
    : backend_(backend), cache_(cache_dir, "kernels"), code_(std::move(known)) {}

void KernelMaker::compile(const std::vector<Order>& orders, const Monitor& monitor) {
  struct Job {
    Digest digest;
    std::string source, code, failure;
  };
  std::vector<Job> jobs;
  std::set<Digest> queued;
  for (const Order& order : orders) {
    for (std::string& source : backend_.sources(*order.problem, *order.tactic)) {
      const Digest digest = digest_of(source);
      if (code_.contains(digest) || failures_.contains(digest) || !queued.insert(digest).second) continue;
      jobs.push_back({digest, std::move(source)});
    }
  }
  if (jobs.empty()) return;
  const std::string toolchain = backend_.fingerprint() + "\n" + backend_.compiler() + "\n";
  std::atomic<bool> has_compiled = false;
  const auto work = [&](size_t i) {
    Job& job = jobs[i];
    const Digest key = digest_of(toolchain + job.source);
    if (std::optional<std::string> cached = cache_.get(key)) {
      job.code = std::move(*cached);
      return;
    }
    has_compiled = true;
    try {
      job.code = backend_.compile(job.source);
      cache_.put(key, job.code);
    } catch (const Error& error) {
      job.failure = error.what();
    }
  };
  // NVRTC parses under one lock, so it keeps only 6 to 11 threads busy. Each further one would just take memory.
  constexpr size_t kMostThreads = 12;
  const auto tick = [&](size_t done) { monitor.tick("compile", done, jobs.size()); };
  parallel_jobs(jobs.size(), work, tick, kMostThreads);
  // The compiler leaves tens of megabytes free in each thread's arena, which malloc would keep for good.
  if (has_compiled) malloc_trim(0);
  for (Job& job : jobs) {
    if (job.failure.empty()) {
      code_[job.digest] = std::move(job.code);
    } else {
      failures_[job.digest] = std::move(job.failure);
    }
  }
}

const std::string& KernelMaker::code(const Digest& source) const {
  if (const auto failure = failures_.find(source); failure != failures_.end()) throw Error(failure->second);
  return code_.at(source);
}

std::unique_ptr<Kernel> KernelMaker::make(const Layer& layer, const Tactic& tactic, const Program& program,
                                          Symbols symbols) const {
  std::vector<std::string_view> programs;
  for (const std::string& source : backend_.sources(layer.problem, tactic))
    programs.emplace_back(code(digest_of(source)));
  std::vector<const Tensor*> constants;
  for (const size_t id : layer.inputs) {
    const Buffer& buffer = program.buffers[id];
    constants.push_back(buffer.kind == Buffer::Kind::constant ? &buffer.constant : nullptr);
  }
  std::unique_ptr<Kernel> kernel = backend_.kernel({layer.problem, tactic, constants, programs, symbols});
  for (const Tensor* constant : constants) {
    if (constant != nullptr) evict(*constant);
  }
  return kernel;
}

void KernelMaker::collect(const Order& order, CodeTable& table) const {
  for (const std::string& source : backend_.sources(*order.problem, *order.tactic)) {
    const Digest digest = digest_of(source);
    table.try_emplace(digest, code(digest));
  }
}

std::shared_ptr<void> place_constant(const Backend& backend, Queue& queue, const Tensor& tensor) {
  if (backend.is_host()) {
    return is_borrowed(tensor) ? shared_layout(tensor, "host", [&] { return on_huge_pages(tensor).storage(); })
                               : tensor.storage();
  }
  return shared_layout(tensor, fmt::format("{} {}", backend.device().id, fmt::ptr(&backend)), [&] {
    std::shared_ptr<void> memory = backend.allocate(std::max<size_t>(tensor.bytes(), 1));
    constexpr size_t kPiece = size_t{32} << 20;
    for (size_t done = 0; done < tensor.bytes(); done += kPiece) {
      const std::string_view piece = bytes_of(tensor).substr(done, kPiece);
      queue.copy(static_cast<char*>(memory.get()) + done, piece.data(), piece.size(), Queue::Direction::to_device);
      if (const Blob* blob = blob_of(tensor)) blob->evict(piece);
    }
    return memory;
  });
}

void place_constants(const Backend& backend, Queue& queue, const Program& program, const Layer& layer,
                     const Kernel& kernel, std::vector<std::shared_ptr<void>>& placed) {
  for (size_t i = 0; i < layer.inputs.size(); ++i) {
    const Buffer& buffer = program.buffers[layer.inputs[i]];
    std::shared_ptr<void>& memory = placed[layer.inputs[i]];
    if (buffer.kind == Buffer::Kind::constant && !kernel.packs(i) && !memory)
      memory = place_constant(backend, queue, buffer.constant);
  }
}

}  // namespace camshaft::core
