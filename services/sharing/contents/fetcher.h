// A reader's side: it makes ranges of this node's copy read as the file does, on demand and ahead of it.
#pragma once

#include "services/net/workers.h"
#include "services/sharing/contents/evictor.h"
#include "services/sharing/contents/fresh_run.h"
#include "services/sharing/contents/transfers.h"

namespace headpond::services::contents {

// Any thread may use it. What fails may throw.
class Fetcher {
 public:
  Fetcher(Context& context, Files& files, Locator& locator, Evictor& evictor)
      : context_(context), files_(files), locator_(locator), evictor_(evictor) {}
  void stop() { workers_.stop(); }

  // See ContentsVerb::kFetch.
  struct Ready {
    uint64_t end = 0, drops = 0;
  };
  Status fetch(const FileInUse& file, ByteRange wanted, Deadline deadline, Ready& ready);

 private:
  // Of one range, with one window.
  struct Plan {
    std::shared_ptr<const Window> window;
    ByteRange range;
    std::map<Seat, Ranges> wanted;
    Ranges all;
    uint64_t bytes = 0;
    char* buffer = nullptr;         // For the range.
    std::unique_ptr<FreshRun> run;  // If that is in the pool.
  };

  bool validate_own(File& file, ByteRange wanted, Deadline deadline, Ready& ready);
  bool share_a_holder(File& file, uint64_t one, uint64_t other, Deadline deadline);
  void fetch_ahead(const FileInUse& file, ByteRange range);
  Progress bring(File& file, ByteRange range, Deadline deadline, Ready& ready);
  Plan make_plan(File& file, OwnCopy& copy, ByteRange range, Deadline deadline);
  void land(File& file, OwnCopy& copy, const Plan& plan, Progress& progress);
  void validate_more(File& file, OwnCopy& copy, const Plan& plan);

  Context& context_;
  Files& files_;
  Locator& locator_;
  Evictor& evictor_;
  Workers workers_;
  std::atomic<unsigned> jobs_ = 0;
};

}  // namespace headpond::services::contents
