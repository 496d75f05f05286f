// What the daemon knows of each shared file whose bytes this node has used. All but the pages' hashes may be
// forgotten at any time.
#pragma once

#include <condition_variable>
#include <mutex>

#include "services/sharing/contents/read_ahead.h"
#include "services/sharing/contents/watched_pages.h"

namespace headpond::services::contents {

struct File {
  File(Context& context, Node its_node, GlobalId its_id)
      : node(its_node), id(its_id), pages(context, its_id) {}

  const Node node;
  const GlobalId id;
  std::atomic<bool> has_ended = false;
  std::atomic<uint64_t> swept_at = 0;
  std::atomic<unsigned> notices = 0;  // That no publication has followed yet.

  // The home hears of one publication of this node's at a time, and of one other change.
  std::timed_mutex publishing, reshaping;

  // Guards the next four, and the daemon's changes to the copy's bytes. Never held over a call.
  std::mutex mutex;
  RangeMap<uint64_t> cached;     // The stamp of each byte that has come from another node.
  RangeMap<bool> claimed;        // What is being fetched.
  RangeMap<uint64_t> overtaken;  // The stamps of what this node has published while there were claims.
  WatchedPages pages;
  std::condition_variable claim_ended;

  std::mutex reading;  // Guards the next two.
  std::list<std::shared_ptr<const Window>> windows;
  ReadAhead read_ahead;

  struct Appending {
    std::timed_mutex asking;
    std::mutex mutex;
    std::condition_variable answered;
    bool is_asking = false;
    uint64_t granted = 0, recalled = 0;  // Numbers of tokens.
    AskingCall call;                     // That the last was granted for.
  } appending;
};

// Its inode lives for as long as this is held.
using FileInUse = std::shared_ptr<File>;

// Any thread may use it.
class Files {
 public:
  explicit Files(Context& context);

  // Null unless it is a regular file that is kKnown, and has not ended.
  FileInUse use(Node node);
  FileInUse use(GlobalId id) { return use(context_.leases.find(id)); }
  std::vector<Node> all();

  // OwnCopy::adopt, with regard to mapped pages. Requires that the file's mutex is not held.
  void adopt(Node node, const Standing& standing, uint64_t continues = 0);

  void end(Node node, GlobalId id);  // Waits until it is not in use.

  // For calls about the file.
  CallOptions options(const File& file, Deadline deadline) const;

 private:
  FileInUse add(Node node, GlobalId id);

  Context& context_;
  std::mutex mutex_;
  std::map<Node, FileInUse> files_;
};

bool is_known_file(const fs::Volume& volume, Node node);
bool may_have_changes(const fs::Volume& volume, Node node);  // That are not published.

}  // namespace headpond::services::contents
