#include "fs/pool.h"

#include <chrono>
#include <thread>

#include "fs/backing.h"
#include "fs/rebuild.h"
#include "fs/salvage.h"
#include "fs/scoped_session.h"

namespace headpond::fs {
namespace {

std::string start_new(PoolFile& file, const PoolOptions& options, Volume& volume) {
  const uint64_t bytes =
      round_down(options.size_bytes != 0 ? options.size_bytes : file.file_bytes(), kChunkBytes);
  if (bytes < kMinPoolBytes || bytes > kMaxPoolBytes)
    return "a new pool's size must be from 16 MiB to 8 TiB. Give one with --size";
  const auto slot_count = static_cast<uint32_t>(std::clamp<uint64_t>(bytes >> 16, 512, 16384));
  std::string problem = file.reserve(bytes);
  if (problem.empty()) problem = create_state(file, bytes, slot_count, options, volume);
  if (!problem.empty()) return problem;
  const Status error = format(volume);
  return error == 0 ? "" : cannot("format the pool", file.path(), error);
}

std::string start_again(PoolFile& file, const PoolOptions& options, Volume& volume,
                        std::string& salvage_note) {
  std::string problem = file.map(false);
  if (!problem.empty()) return problem;
  const bool writable = options.access != Access::kReadOnly;
  if (options.access != Access::kPlain && !is_at_rest(file.base()))
    return "the volume in " + file.path() +
           " was not stopped, and has not been verified since. See: headpond buffer show";
  const uint64_t malformed = file.apply_intents();
  auto survey = std::make_unique<Survey>(file.base(), false);
  if (const uint64_t count = survey->problem_count() + malformed; count != 0) {
    const std::string damage = std::to_string(count) + (count == 1 ? " problem" : " problems");
    // The kernel writes a file's pages back in any order, so after a power cut some damage is to be expected.
    if (file.medium() != Medium::kFile || file.superblock().in_use.get() == 0) {
      return "the volume in " + file.path() + " is damaged (" + damage +
             "), and was left as it is. To see them run headpond check on it, and add --repair to salvage it";
    }
    if (problem = salvage(file); !problem.empty()) return problem;
    salvage_note =
        "the volume in " + file.path() + " was not stopped, and had " + damage +
        ". They are mended; recent changes may be missing, and files that lost their names are in lost+found";
    survey = std::make_unique<Survey>(file.base(), false);
  }
  if (problem = file.map(writable); !problem.empty()) return problem;
  problem = create_state(file, file.superblock().pool_bytes, file.superblock().intent_count, options, volume);
  if (!problem.empty()) return problem;
  file.apply_intents();
  const Status error = rebuild(volume, *survey);
  return error == 0 ? "" : cannot("find memory for the state of", file.path(), error);
}

Status set_in_use(Volume& volume, bool in_use) {
  if (volume.read_only()) return 0;
  Superblock& superblock = volume.superblock();
  if (in_use) superblock.epoch.set(superblock.epoch.get() + 1);
  superblock.in_use.set(in_use ? 1 : 0);
  volume.media().flush(superblock);
  volume.media().fence();
  return volume.write_back();
}

bool is_idle(const Volume& volume) {
  for (uint32_t index = 0; index < volume.header().slots_used.get(); ++index) {
    if (is_busy(volume.slot(index))) return false;
  }
  return true;
}

}  // namespace

std::unique_ptr<Pool> Pool::open(const PoolOptions& options, std::string& error) {
  PoolFile file(options.pool_path);
  const bool plain = options.access == Access::kPlain;
  error = file.open(plain                                 ? PoolFile::Use::kChangeOrCreate
                    : options.access == Access::kReadOnly ? PoolFile::Use::kReadBesideReaders
                                                          : PoolFile::Use::kChange);
  if (error.empty() && !plain && file.blank())
    error = "the pool " + file.path() + " holds no volume. Create the buffer again";
  if (!error.empty()) return nullptr;
  // A new file, never the old one emptied: a process may still have that mapped.
  ::unlink(options.state_path.c_str());
  if (const Status refused = os::File(options.state_path.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600).error()) {
    error = cannot("create the state file", options.state_path, refused);
    return nullptr;
  }

  std::unique_ptr<Pool> pool(new Pool);
  pool->reopened_ = !file.blank();
  error = file.blank() ? start_new(file, options, pool->volume_)
                       : start_again(file, options, pool->volume_, pool->salvage_note_);
  if (error.empty()) {
    if (const Status refused = set_in_use(pool->volume_, true))
      error = cannot("write back the pool", file.path(), refused);
  }
  if (!error.empty()) {
    ::unlink(options.state_path.c_str());
    return nullptr;
  }
  file.keep();
  pool->keep_probe();
  return pool;
}

std::unique_ptr<Pool> Pool::resume(const std::string& state_path, std::string& error) {
  std::unique_ptr<Pool> pool(new Pool);
  if (const Status refused = pool->volume_.attach(state_path.c_str())) {
    error = refused == EPROTO
                ? "the buffer was started by another version of Headpond. Use that version to stop it"
                : cannot("attach the volume of", state_path, refused);
    return nullptr;
  }
  pool->keep_probe();
  return pool;
}

void Pool::keep_probe() { volume_.set_probe_descriptor(::open(volume_.state_path(), O_RDONLY | O_CLOEXEC)); }

Pool::~Pool() {
  if (volume_.probe_descriptor() >= 0) ::close(volume_.probe_descriptor());
  volume_.detach();
}

Result<bool> Pool::back_more(uint64_t ahead_bytes) { return back_ahead(volume_, ahead_bytes); }

bool Pool::close(std::string& error) {
  using namespace std::chrono_literals;
  volume_.header().stopped.set(1);
  ScopedSession session(volume_);
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  bool idle = false;
  while (session.error() == 0 && !idle && std::chrono::steady_clock::now() < deadline) {
    session.repair_dead();
    idle = is_idle(volume_);
    if (!idle) std::this_thread::sleep_for(1ms);
  }
  // If a stopped process is still inside a call, the volume stays marked as in use, and opening it sorts that
  // out.
  Status failure = volume_.write_back();
  if (failure == 0 && idle) failure = set_in_use(volume_, false);
  if (failure != 0) error = cannot("write back the pool", volume_.pool_path(), failure);
  return failure == 0;
}

}  // namespace headpond::fs
