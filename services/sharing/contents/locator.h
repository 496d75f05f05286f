// Gets the parts of a file's map that this node needs, and keeps them for as long as their version lasts.
#pragma once

#include "services/sharing/contents/files.h"

namespace headpond::services::contents {

// Any thread may use it. What fails throws.
class Locator {
 public:
  Locator(Context& context, Files& files) : context_(context), files_(files) {}

  // Takes what has come with a lease.
  void install(Node node, std::string_view description);

  // One that holds `offset`, and is no older than the copy was. The copy has adopted it.
  std::shared_ptr<const Window> window_at(File& file, uint64_t offset, Deadline deadline);
  // The same, as the home has it now.
  std::shared_ptr<const Window> ask_home(File& file, uint64_t offset, Deadline deadline);

  // As SEEK_DATA and SEEK_HOLE.
  Status seek(File& file, uint64_t& offset, bool data, Deadline deadline);

 private:
  // Most files whose attributes are leased are never read, so these are few, and any may replace another.
  struct Description {
    Node node = Node::kNone;
    std::string map;
  };
  Description& description_of(Node node) {
    return descriptions_[fs::raw(fs::id_of(node)) % descriptions_.size()];
  }
  std::shared_ptr<const Window> find(File& file, uint64_t offset, uint64_t version);

  Context& context_;
  Files& files_;
  std::mutex mutex_;
  std::array<Description, 1024> descriptions_;
};

Ranges holes_of(const Window& window, ByteRange range);

}  // namespace headpond::services::contents
