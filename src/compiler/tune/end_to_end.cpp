#include "compiler/tune/end_to_end.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/parallel.h"
#include "compiler/lower/memory_plan.h"
#include "compiler/tune/program_runner.h"
#include "compiler/tune/timing_key.h"
#include "compiler/tune/tuning_values.h"

namespace camshaft::core {
namespace {

/// In longer programs the overlap matters little, and each trial costs more.
constexpr double kMostMilliseconds = 1.5;
constexpr size_t kMostTrials = 100;
/// A new time must be below this share of the best so far. A smaller gain may be noise.
constexpr double kWorthwhile = 0.9985;

/// Pieces that the tuner timed as one, and which change together.
struct Group {
  const Ranking* ranking;
  std::vector<size_t> pieces = {};
  /// The tactic that they use, in the ranking.
  size_t rank = 0;
  /// For chains: what is added to their costs, in units of `kOverlapMilliseconds`. It is -1, 0 or 1.
  int64_t handicap = 0;

  size_t uses_in(const Cover& cover) const {
    return std::ranges::count_if(pieces, [&](size_t i) { return std::ranges::binary_search(cover, i); });
  }
  void use(size_t other, std::span<Piece> all) {
    rank = other;
    for (const size_t i : pieces) all[i].ready = {(*ranking)[rank].tactic, (*ranking)[rank].milliseconds};
  }
  void add_handicap(int64_t more, std::span<Piece> all) {
    handicap += more;
    for (const size_t i : pieces)
      all[i].cost = ranking->front().milliseconds + static_cast<double>(handicap) * kOverlapMilliseconds;
  }
};

/// Floats are zeros. Other inputs are ones, since a mask of zeros would leave no work to time.
std::vector<Tensor> inputs_for(const ProfilePlan& profile_plan) {
  std::vector<Tensor> inputs;
  for (const Port& port : profile_plan.program.inputs) {
    Tensor& input = inputs.emplace_back(port.type.dtype, eval(port.type.shape, profile_plan.tuning));
    if (!is_float(input.dtype())) input = tensor_of_ints(input.dtype(), input.shape(), Ints(input.size(), 1));
  }
  return inputs;
}

/// Times a copy of a one-block program. Its layers and their tactics can be changed between timings.
class ProgramBenchmark {
 public:
  ProgramBenchmark(const ProfilePlan& profile_plan, const TunerSetup& setup)
      : plan_{{std::shared_ptr<void>(), &setup.backend}, {profile_plan}},
        copy_(plan_.profile_plans[0]),
        setup_(setup),
        runner_(plan_, copy_, inputs_for(profile_plan)) {
    copy_.constants.resize(copy_.program.buffers.size());
  }

  /// The pieces keep the kernels that are made for them.
  double milliseconds(std::span<Piece> pieces, const Cover& cover) {
    apply_cover(pieces, cover, copy_, 0);
    if (cover != planned_) plan_memory_on(setup_.backend, copy_);
    planned_ = cover;
    const double time = milliseconds();
    for (size_t i = 0; i < cover.size(); ++i) pieces[cover[i]].ready = layers()[i];
    return time;
  }

 private:
  std::vector<ReadyLayer>& layers() { return copy_.layers[0]; }

  /// The least of a few timings, since other work on the GPU only adds to them.
  double milliseconds() {
    constexpr int kRuns = 2;
    make_missing_kernels();
    Executor executor = runner_.executor();
    std::array<double, 5> times = {};
    for (double& time : times) {
      executor.run(runner_.inputs(), copy_.tuning);  // It lets the host get ahead of the device.
      runner_.queue().start_timer();
      for (int run = 0; run < kRuns; ++run) executor.run(runner_.inputs(), copy_.tuning);
      time = runner_.queue().stop_timer() / kRuns;
    }
    return std::ranges::min(times);
  }

  void make_missing_kernels() {
    const Program& program = copy_.program;
    const std::vector<Layer>& all = program.blocks[0].layers;
    std::vector<size_t> missing;
    std::vector<KernelMaker::Order> orders;
    for (size_t i = 0; i < all.size(); ++i) {
      if (layers()[i].kernel) continue;
      missing.push_back(i);
      orders.push_back({&all[i].problem, &layers()[i].tactic});
    }
    setup_.maker.compile(orders, setup_.monitor);
    parallel_jobs(missing.size(), [&](size_t k) {
      ReadyLayer& ready = layers()[missing[k]];
      ready.kernel = setup_.maker.make(all[missing[k]], ready.tactic, program, copy_.tuning);
    });
    for (const size_t i : missing)
      place_constants(*plan_.backend, runner_.queue(), program, all[i], *layers()[i].kernel, copy_.constants);
  }

  Plan plan_;
  ProfilePlan& copy_;
  const TunerSetup& setup_;
  ProgramRunner runner_;
  /// The cover that the memory is planned for.
  Cover planned_;
};

/// Whether the program is short, and runs from start to end on the device.
bool is_worth_trying(const ProfilePlan& profile_plan, const TunerSetup& setup) {
  const Program& program = profile_plan.program;
  if (!setup.timing || setup.backend.is_host()) return false;
  if (program.blocks.size() != 1 || program.blocks[0].read) return false;
  double total = 0;
  for (const ReadyLayer& ready : profile_plan.layers[0]) total += ready.fallback ? INFINITY : ready.tuned_ms;
  return total < kMostMilliseconds && guards_hold(program, profile_plan.tuning);
}

std::vector<Group> groups_of(std::span<const Piece> pieces, const Rankings& rankings) {
  std::vector<Group> groups;
  std::map<std::pair<Digest, std::vector<std::string>>, size_t> numbers;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Problem& problem = pieces[i].layer.problem;
    const Ranking& ranking = rankings.at(problem.digest());
    if (ranking.empty() || reads_lengths(problem)) continue;  // Its caches would be all but empty.
    const auto [entry, is_new] = numbers.try_emplace({timing_key(problem), names_of(ranking)}, groups.size());
    if (is_new) groups.push_back({&ranking});
    groups[entry->second].pieces.push_back(i);
  }
  const auto milliseconds = [](const Group& group) {
    return group.ranking->front().milliseconds * static_cast<double>(group.pieces.size());
  };
  std::ranges::stable_sort(groups, std::greater(), milliseconds);
  return groups;
}

/// Changes one group at a time, the slowest first.
class Search {
 public:
  Search(const ProfilePlan& profile_plan, std::vector<Piece> pieces, std::vector<Group> groups, const TunerSetup& setup)
      : profile_plan_(profile_plan), setup_(setup), pieces_(std::move(pieces)), groups_(std::move(groups)) {}

  /// Returns each group's rank and handicap, as the cache stores them.
  std::string run() {
    Cover cover = cheapest_cover(pieces_);
    try_runners_up(cover);
    for (Group& group : groups_) {
      if (pieces_[group.pieces[0]].length > 1 && trials_ < kMostTrials) try_other_choice(group, cover);
    }
    // What suits a layer depends on its neighbours, which may have changed since its turn.
    if (std::ranges::any_of(groups_, [](const Group& group) { return group.rank != 0 || group.handicap != 0; })) {
      tried_.clear();
      try_runners_up(cover);
    }
    ByteWriter outcome;
    for (const Group& group : groups_) {
      outcome.count(group.rank);
      outcome.count(group.handicap + 1);
    }
    return outcome.bytes();
  }

 private:
  double milliseconds(const Cover& cover) {
    if (!benchmark_) benchmark_.emplace(profile_plan_, setup_);
    return benchmark_->milliseconds(pieces_, cover);
  }

  /// A rival that seems quicker is timed again beside what it would replace, as clocks and other work change.
  bool is_quicker(const std::function<double()>& rival, const std::function<double()>& incumbent, double& best) {
    setup_.monitor.tick("tune", trials_++, kMostTrials);
    if (best == 0) best = incumbent();
    if (rival() >= best * kWorthwhile) return false;
    best = incumbent();
    const double time = rival();
    if (time >= best * kWorthwhile) return false;
    best = time;
    return true;
  }

  /// For the groups in `cover` whose runners-up have not been tried yet.
  void try_runners_up(const Cover& cover) {
    std::vector<Group*> untried;
    for (Group& group : groups_) {
      if (group.uses_in(cover) > 0 && tried_.insert(&group).second) untried.push_back(&group);
    }
    std::vector<KernelMaker::Order> orders;
    for (const Group* group : untried) {
      for (size_t rank = 1; rank < group->ranking->size(); ++rank) {
        for (const size_t i : group->pieces)
          orders.push_back({&pieces_[i].layer.problem, &(*group->ranking)[rank].tactic});
      }
    }
    setup_.maker.compile(orders, setup_.monitor);
    double best = 0;
    for (Group* group : untried) {
      const size_t incumbent = group->rank;
      for (size_t rank = 0; rank < group->ranking->size() && trials_ < kMostTrials; ++rank) {
        if (rank != incumbent) try_rank(*group, rank, cover, best);
      }
    }
  }

  void try_rank(Group& group, size_t rank, const Cover& cover, double& best) {
    const TimedTactic& timed = (*group.ranking)[rank];
    std::vector<ReadyLayer> others(group.pieces.size(), {timed.tactic, timed.milliseconds});
    const auto exchange = [&] {
      for (size_t k = 0; k < others.size(); ++k) std::swap(others[k], pieces_[group.pieces[k]].ready);
    };
    const auto rival = [&] {
      exchange();
      const double time = milliseconds(cover);
      exchange();
      return time;
    };
    if (!is_quicker(
            rival, [&] { return milliseconds(cover); }, best))
      return;
    exchange();
    group.rank = rank;
  }

  /// The layers that the other choice brings in first get their own best tactics.
  void try_other_choice(Group& chains, Cover& cover) {
    const int64_t handicap = chains.uses_in(cover) > 0 ? 1 : -1;
    chains.add_handicap(handicap, pieces_);
    if (const Cover other = cheapest_cover(pieces_); other != cover) {
      try_runners_up(other);
      double best = 0;
      if (is_quicker([&] { return milliseconds(other); }, [&] { return milliseconds(cover); }, best)) {
        cover = other;
        return;
      }
    }
    chains.add_handicap(-handicap, pieces_);
  }

  const ProfilePlan& profile_plan_;
  const TunerSetup& setup_;
  std::optional<ProgramBenchmark> benchmark_;
  std::vector<Piece> pieces_;
  std::vector<Group> groups_;
  std::set<const Group*> tried_;
  size_t trials_ = 0;
};

Digest cache_key(const ProfilePlan& profile_plan, const std::vector<Group>& groups, const Backend& backend) {
  ByteWriter key;
  key.text(backend.fingerprint());
  key.text(to_string(profile_plan.tuning));
  for (const Layer& layer : profile_plan.program.blocks[0].layers) key.digest(layer.problem.digest());
  for (const Group& group : groups) {
    for (const TimedTactic& timed : *group.ranking) key.text(timed.tactic.name());
    key.real(group.ranking->front().milliseconds);
  }
  return digest_of(key.bytes());
}

/// Whether a cache entry holds a valid rank and handicap for each group.
bool fits(const std::string& entry, const std::vector<Group>& groups) try {
  ByteReader outcome(entry);
  for (const Group& group : groups) {
    outcome.index(group.ranking->size());
    outcome.index(3);
  }
  return outcome.done();
} catch (const Error&) {
  return false;
}

}  // namespace

void tune_end_to_end(ProfilePlan& profile_plan, std::vector<Piece> pieces, const Rankings& rankings,
                     const TunerSetup& setup) {
  if (!is_worth_trying(profile_plan, setup)) return;
  std::vector<Group> groups = groups_of(pieces, rankings);
  if (groups.empty()) return;
  const Digest key = cache_key(profile_plan, groups, setup.backend);
  std::optional<std::string> entry = setup.timings.get(key);
  if (!entry || !fits(*entry, groups)) {
    entry = Search(profile_plan, pieces, groups, setup).run();
    setup.timings.put(key, *entry);
  }
  ByteReader outcome(*entry);
  for (Group& group : groups) {
    if (const size_t rank = outcome.index(group.ranking->size()); rank > 0) group.use(rank, pieces);
    group.add_handicap(static_cast<int64_t>(outcome.index(3)) - 1, pieces);
  }
  apply_cover(pieces, cheapest_cover(pieces), profile_plan, 0);
}

}  // namespace camshaft::core
