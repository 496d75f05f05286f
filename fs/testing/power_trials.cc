#include "fs/testing/power_trials.h"

#include <thread>
#include <utility>

#include "fs/check.h"
#include "fs/holder.h"
#include "fs/rebuild.h"
#include "fs/scoped_session.h"

namespace headpond::fs::testing {
namespace {

// What a call left when it returned.
struct Outcome {
  size_t moment;
  Tree tree;
  std::string times;
};

Outcome outcome_of(Volume& volume, PowerRecorder& recorder) {
  recorder.switch_thread();
  Outcome outcome{recorder.note_moment()};
  User user(volume);
  outcome.tree = user.tree();
  outcome.times = user.times(outcome.tree);
  return outcome;
}

// Fills the volume, and its free blocks with bytes that recovery must never come to read.
std::span<char> prepare(TestVolume& test) {
  Volume& volume = test.volume();
  {
    User user(volume);
    populate(user);
  }
  const Survey survey(volume.pool_base(), false);
  const std::string stale = pattern(kBlockBytes);
  for (uint64_t block = 0; block < volume.size_bytes() / kBlockBytes; ++block) {
    if ((volume.backing(block / kBlocksPerChunk).get() & kBacked) != 0 &&
        (survey.used_blocks(block / 64) >> block % 64 & 1) == 0) {
      stale.copy(volume.pool_base() + block * kBlockBytes, kBlockBytes);
    }
  }
  return {volume.pool_base(), volume.size_bytes()};
}

// So that the times that a call stores differ from those before.
void await_tick() {
  for (const Time start = os::now(); os::now() == start;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

using Inspect = std::function<std::string(size_t moment, const std::string& path)>;

std::string inspect_states(PowerTrial& trial, const PowerRecorder& recorder, size_t first,
                           const Inspect& inspect) {
  const Scratch scratch;
  std::string fault;
  recorder.for_each_state(scratch / "pool", first, trial.states, [&](size_t moment) {
    ++trial.recovered;
    fault = inspect(moment, scratch / "pool");
    if (!fault.empty()) fault += ", at moment " + std::to_string(moment);
    return fault.empty();
  });
  return fault;
}

// The pool must check clean and open, and then satisfy `look`.
std::string recover(const std::string& path, const std::function<std::string(User&)>& look) {
  const CheckReport report = check(path, false);
  if (!report.refusal.empty()) return report.refusal;
  if (report.problem_count != 0) return report.problems.front();
  std::string fault;
  const std::unique_ptr<Pool> pool = Pool::open({path, path + ".state"}, fault);
  if (pool != nullptr) fault = faults_of(pool->volume());
  if (!fault.empty()) return fault;
  User user(pool->volume());
  return look(user);
}

bool has_intent(const char* pool) {
  const std::span intents(reinterpret_cast<const Intent*>(pool + raw(kIntentsOffset)),
                          kBlockBytes / sizeof(Intent));
  return std::ranges::any_of(intents, [](const Intent& intent) { return intent.count.get() != 0; });
}

// Makes the call, and returns the pool as it was when the call's intent had just come to count.
std::string image_with_intent(Volume& volume, const Call& call) {
  static std::string_view pool;
  static std::string image;
  pool = {volume.pool_base(), volume.size_bytes()};
  User user(volume);
  before_shared_store = [](const void*) {
    if (image.empty() && has_intent(pool.data())) image = pool;
  };
  call(user);
  before_shared_store = nullptr;
  return std::exchange(image, {});
}

Inspect must_hold(const Tree& tree) {
  return [&tree](size_t, const std::string& path) {
    return recover(
        path, [&](User& user) { return user.tree() == tree ? "" : "what had returned is not all there"; });
  };
}

}  // namespace

std::string PowerTrial::cut_in_calls(const std::vector<const Scenario*>& calls, size_t spared) {
  TestVolume test;
  Volume& volume = test.volume();
  PowerRecorder recorder(prepare(test), volume.media(), fences);
  std::vector<Outcome> outcomes{outcome_of(volume, recorder)};
  // Each call has a slot, and so an intent, of its own. All share a segment, and so reuse each other's
  // storage.
  std::list<User> users;
  for (const Scenario* scenario : calls) {
    await_tick();
    scenario->call(add_neighbour(users, volume));
    outcomes.push_back(outcome_of(volume, recorder));
  }

  return inspect_states(
      *this, recorder, outcomes[spared].moment + 1, [&](size_t moment, const std::string& path) {
        const auto after = std::ranges::lower_bound(outcomes, moment, {}, &Outcome::moment);
        const Scenario& call = *calls[after - outcomes.begin() - 1];
        const std::string fault = recover(path, [&](User& user) -> std::string {
          const Tree seen = user.tree();
          if (moment != after->moment) return judge(call, after[-1].tree, after->tree, seen);
          if (seen != after->tree) return "the call had returned, and is not all there";
          return user.times(seen) == after->times ? "" : "the call had returned, and its times are not there";
        });
        return fault.empty() ? "" : call.name + ": " + fault;
      });
}

std::string PowerTrial::cut_after_deaths(const Scenario& call) {
  for (uint64_t stores = 0;; ++stores) {
    TestVolume test;
    Volume& volume = test.volume();
    PowerRecorder recorder(prepare(test), volume.media(), fences);
    ScopedSession repairer(volume);
    if (!thread_dies_after(volume, stores, call.call)) return "";
    recorder.switch_thread();
    repairer.repair_dead();
    recorder.switch_thread();
    User user(volume);
    call.call(user);
    const Outcome outcome = outcome_of(volume, recorder);
    const std::string fault = inspect_states(*this, recorder, outcome.moment, must_hold(outcome.tree));
    if (!fault.empty()) return fault + ", with a death after " + std::to_string(stores) + " stores";
  }
}

std::string PowerTrial::cut_after_syncing_for_the_dead() {
  TestVolume test;
  Volume& volume = test.volume();
  PowerRecorder recorder(prepare(test), volume.media(), fences);
  thread_dies_after(volume, kNever, [](User& user) { store_through_mapping(user, "a/large"); });
  recorder.switch_thread();
  User user(volume);
  reap_holders(user.session);
  sync(user.session, *user.open("a/large"));
  const Outcome outcome = outcome_of(volume, recorder);
  return inspect_states(*this, recorder, outcome.moment, must_hold(outcome.tree));
}

std::string PowerTrial::cut_in_formatting() {
  const Scratch scratch;
  PoolFile file(scratch / "pool");
  Volume volume;
  write_file(scratch / "state", "");
  std::string fault = file.open(PoolFile::Use::kChangeOrCreate);
  if (fault.empty()) fault = file.reserve(kMinPoolBytes);
  if (fault.empty())
    fault = create_state(file, kMinPoolBytes, 512, {.state_path = scratch / "state"}, volume);
  if (!fault.empty()) return fault;
  {
    PowerRecorder recorder({volume.pool_base(), kMinPoolBytes}, volume.media(), fences);
    if (format(volume) != 0) fault = "cannot format";
    recorder.note_moment();
    fault += inspect_states(*this, recorder, 0, [](size_t, const std::string& path) -> std::string {
      if (check(path, false).refusal.find("something other than") != std::string::npos) return "";
      return recover(path,
                     [](User& user) { return user.put("first", "file") == 0 ? "" : "it takes no file"; });
    });
  }
  volume.detach();
  return fault;
}

std::string PowerTrial::cut_in_recovery() {
  TestVolume test;
  prepare(test);
  const std::string image = image_with_intent(test.volume(), scenario("RenameDirectoryOver").call);
  const Tree tree = User(test.volume()).tree();
  test.pool.reset();
  write_file(test.options.pool_path, image);

  PoolFile file(test.options.pool_path);
  if (!file.open(PoolFile::Use::kChange).empty() || !file.map(true).empty()) return "cannot open the pool";
  Media media;
  PowerRecorder recorder({file.base(), image.size()}, media, fences);
  file.apply_intents(media);
  const size_t returned = recorder.note_moment();
  return inspect_states(*this, recorder, 0, [&](size_t moment, const std::string& path) -> std::string {
    if (moment == returned && has_intent(read_file(path).data())) return "an intent outlives its recovery";
    return must_hold(tree)(moment, path);
  });
}

std::string PowerTrial::cut_after_closing() {
  TestVolume test;
  PowerRecorder recorder(prepare(test), test.volume().media(), fences);
  if (std::string error; !test.pool->close(error)) return error;
  return inspect_states(*this, recorder, recorder.note_moment(), [](size_t, const std::string& path) {
    return check(path, false).stopped_cleanly ? "" : "the volume was closed, and is marked as in use";
  });
}

}  // namespace headpond::fs::testing
