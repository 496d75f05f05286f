#include "services/sharing/contents/files.h"

#include <thread>

namespace headpond::services::contents {

bool is_known_file(const fs::Volume& volume, Node node) {
  const fs::Handle file(volume, node);
  return file.alive() && fs::is_known(file) && S_ISREG(file.inode->mode.get()) &&
         !fs::copy_state(volume, file).has(fs::CopyState::kEnded);
}

bool may_have_changes(const fs::Volume& volume, Node node) {
  return is_known_file(volume, node) && fs::copy_state(volume, {volume, node}).may_have_changes();
}

Files::Files(Context& context) : context_(context) {
  context.restore(Key::kCopy, 0,
                  [&](Node node, GlobalId id, uint64_t /*detail*/, const Numbers&) { add(node, id); });
  context.restore(Key::kPages, WatchedPages::kGroupPages,
                  [&](Node node, GlobalId id, uint64_t group, const Numbers& hashes) {
                    add(node, id)->pages.restore(group, hashes);
                  });
  // No mapping outlasts auxiliary state.
  for (const auto& [node, file] : files_) {
    if (!OwnCopy(context.volume, node).state().has(fs::CopyState::kWatchesPages)) file->pages.forget();
  }
}

FileInUse Files::add(Node node, GlobalId id) {
  FileInUse& file = files_[node];
  if (!file) file = std::make_shared<File>(context_, node, id);
  return file;
}

FileInUse Files::use(Node node) {
  if (!is_known_file(context_.volume, node)) return nullptr;
  const GlobalId id = context_.leases.id_of(node);
  FileInUse file;
  {
    const std::lock_guard lock(mutex_);
    if (!is_known_file(context_.volume, node)) return nullptr;
    if (const auto found = files_.find(node); found != files_.end()) return found->second;
    file = add(node, id);
  }
  try {
    context_.log.write({{key_of(Key::kCopy, id), ""}});
  } catch (
      const Failure&) {  // NOLINT(bugprone-empty-catch): it only tells the next daemon where to seek room.
  }
  return file;
}

std::vector<Node> Files::all() {
  const std::lock_guard lock(mutex_);
  std::vector<Node> nodes;
  nodes.reserve(files_.size());
  for (const auto& [node, file] : files_) nodes.push_back(node);
  return nodes;
}

void Files::adopt(Node node, const Standing& standing, uint64_t continues) {
  OwnCopy copy(context_.volume, node);
  if (standing.version <= copy.version()) return;
  const FileInUse file = copy.state().has(fs::CopyState::kWatchesPages) ? use(node) : nullptr;
  if (!file) return copy.adopt(standing, continues);
  const std::lock_guard lock(file->mutex);
  file->pages.around_cut(copy, standing.size, [&] { copy.adopt(standing, continues); });
}

void Files::end(Node node, GlobalId id) {
  OwnCopy copy(context_.volume, node);
  copy.mark(fs::CopyState::kEnded);
  FileInUse file;
  if (const std::lock_guard lock(mutex_); const auto entry = files_.extract(node)) file = entry.mapped();
  if (file) {
    file->has_ended = true;
    while (file.use_count() > 1) std::this_thread::sleep_for(std::chrono::microseconds(200));
    const std::lock_guard lock(file->mutex);
    file->pages.forget();
    context_.log.write({{key_of(Key::kCopy, id), {}}});
  }
  copy.end();
}

CallOptions Files::options(const File& file, Deadline deadline) const {
  return {.deadline = deadline, .abandon = [this, &file] { return file.has_ended || context_.stopping; }};
}

}  // namespace headpond::services::contents
