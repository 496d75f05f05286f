#include "services/sharing/contents/contents.h"

#include "fs/leasing.h"
#include "services/sharing/contents/fetcher.h"
#include "services/sharing/contents/home.h"
#include "services/sharing/contents/publisher.h"
#include "services/sharing/log_full.h"

namespace headpond::services {
namespace contents {
namespace {

using fs::ContentsVerb;

// An exception would reach the caller as a failed call, which says nothing of its cause.
template <typename Work>
auto refusing_if_full(Work work) {
  try {
    return work();
  } catch (const LogFull&) {
    decltype(work()) refusal;
    refusal.set_error(ENOSPC);
    return refusal;
  }
}

class Parts final : public Contents {
 public:
  Parts(fs::Volume& volume, LeaseLog& log, Seats& seats, Leases& leases)
      : context_(volume, log, seats, leases) {
    serve<wire::Part>(kLocate, [&](const auto& part, Seat, Incoming&) { return home_.locate(part); });
    serve<wire::Change>(kChange, [&](const auto& change, Seat caller, Incoming& incoming) {
      return refusing_if_full([&] { return home_.change(change, caller, incoming.deadline()); });
    });
    serve<wire::Token>(kAppend, [&](const auto& request, Seat caller, Incoming& incoming) {
      return refusing_if_full([&] { return home_.grant(request, caller, incoming.deadline()); });
    });
    serve<wire::Token>(kRecall, [&](const auto& recall, Seat, Incoming& incoming) {
      return refusing_if_full([&] { return publisher_.give_token_up(recall, incoming.deadline()); });
    });
    serve<wire::Part>(kCut, [&](const auto& cut, Seat, Incoming& incoming) {
      hear_of_cut(cut, incoming.deadline());
      return wire::Part();
    });
    serve<wire::Read>(kRead, [&](const auto& request, Seat, Incoming& incoming) {
      return serve_bytes(context_, files_, request, incoming);
    });
  }
  ~Parts() override { Parts::stop(); }

  void stop() override {
    context_.stopping = true;
    services_.clear();
    fetcher_.stop();
    publisher_.stop();
    evictor_.stop();
  }

  void on_first_loan(Node /*node*/, GlobalId id) override { home_.begin(id); }
  std::string describe(Node /*node*/, GlobalId id) override { return home_.describe(id); }

  Status install(Node node, GlobalId /*id*/, std::string_view description) override {
    if (is_known_file(context_.volume, node)) locator_.install(node, description);
    return 0;
  }

  void on_notice(Node node, GlobalId /*id*/) override {
    if (!may_have_changes(context_.volume, node)) return;
    if (const FileInUse file = files_.use(node)) publisher_.publish_later(file);
  }

  void on_end(Node node, GlobalId id) override {
    const fs::Handle file(context_.volume, node);
    if (!file.alive() || !fs::is_known(file) || !S_ISREG(file.inode->mode.get())) return;
    files_.end(node, id);
    home_.end(id);
  }

  Status answer(Inquiry& inquiry) override {
    try {
      return carry_out(inquiry);
    } catch (const LogFull&) {
      return ENOSPC;
    }
  }

  Status publish(Node node, Deadline deadline) override {
    if (!may_have_changes(context_.volume, node)) return 0;
    try {
      const FileInUse file = files_.use(node);
      return file ? publisher_.publish(*file, kWholeFile, deadline) : 0;
    } catch (const LogFull&) {
      return ENOSPC;
    } catch (const Failure&) {
      return EIO;
    }
  }

  Status publish_all(Deadline deadline) override {
    Status first_error = 0;
    for (const Node node : fs::list_kept(context_.volume)) {
      const Status error = publish(node, deadline);
      // A file whose home is lost fails by itself, and must not hold up the others.
      if (error != 0 && first_error == 0 && !context_.seats.is_lost(context_.leases.id_of(node).home()))
        first_error = error;
    }
    return first_error;
  }

  uint64_t drop_cache(uint64_t bytes) override { return evictor_.make_room(bytes, false); }

  Status locate(Node node, uint64_t offset, Deadline deadline, Whereabouts& result) override {
    result = {};
    offset = std::min(offset, fs::kMaxFileBytes - 1);
    const fs::Handle handle(context_.volume, node);
    const uint64_t size = handle.inode->size.get();
    try {
      if (const FileInUse file = files_.use(node)) {
        tell(*locator_.ask_home(*file, offset, deadline), result);
        return 0;
      }
    } catch (const Failure&) {
      return EIO;
    }
    result.end = result.size = size;
    if (offset < size) result.holdings.push_back({offset, size, context_.seats.own()});
    return handle.alive() ? 0 : ENOENT;
  }

  Counts counts() const override {
    return {context_.publications, context_.fetched_bytes, context_.served_bytes, context_.dropped_bytes};
  }

 private:
  template <typename Request, typename Handler>
  void serve(Method method, Handler handler) {
    services_.push_back(context_.seats.serve<Request>(method, handler));
  }

  Status carry_out(Inquiry& inquiry) {
    uint64_t* const numbers = inquiry.ask.numbers;
    const auto verb = ContentsVerb(inquiry.ask.verb);
    if (verb == ContentsVerb::kMakeRoom) {
      evictor_.make_room(std::max(numbers[0], context_.volume.size_bytes() / 16), true);
      return 0;
    }
    const FileInUse file = files_.use(inquiry.ask.node);
    if (!file) return EIO;
    const Deadline deadline = context_.patience();
    const ByteRange range = overlap({numbers[0], numbers[1]}, kWholeFile);
    switch (verb) {
      case ContentsVerb::kFetch: return fetch(file, range, deadline, numbers);
      case ContentsVerb::kPublish: return publisher_.publish(*file, range, deadline);
      case ContentsVerb::kAppend: return publisher_.get_token(*file, inquiry.call, deadline);
      case ContentsVerb::kResize: return reshape(*file, wire::Change::RESIZE, numbers, deadline);
      case ContentsVerb::kExtend: return reshape(*file, wire::Change::EXTEND, numbers, deadline);
      case ContentsVerb::kPunch: return reshape(*file, wire::Change::PUNCH, numbers, deadline);
      case ContentsVerb::kSeek: return locator_.seek(*file, numbers[0], numbers[1] != 0, deadline);
      case ContentsVerb::kMap: return watch(*file, range);
      default: return EINVAL;
    }
  }

  static void tell(const Window& window, Whereabouts& result) {
    result.size = window.standing.size;
    result.version = window.standing.version;
    result.end = std::min(window.range.end, result.size);
    for (const auto& [first, piece] : window.pieces.entries()) {
      std::vector<Holding>& holdings = result.holdings;
      if (!holdings.empty() && holdings.back().end == first && holdings.back().seat == piece.value.seat) {
        holdings.back().end = piece.end;
      } else {
        holdings.push_back({first, piece.end, piece.value.seat});
      }
    }
  }

  Status fetch(const FileInUse& file, ByteRange range, Deadline deadline, uint64_t* numbers) {
    if (is_empty(range)) return EINVAL;
    Fetcher::Ready ready;
    const Status error = fetcher_.fetch(file, range, deadline, ready);
    numbers[0] = ready.end;
    numbers[1] = ready.drops;
    return error;
  }

  Status reshape(File& file, wire::Change::Kind kind, const uint64_t* numbers, Deadline deadline) {
    wire::Change change;
    change.set_kind(kind);
    change.set_first(numbers[0]);
    change.set_end(numbers[1]);
    change.set_drops_set_id(numbers[2] == 0);
    if (const Status error = publisher_.reshape(file, change, deadline)) return error;
    if (kind == wire::Change::EXTEND) return 0;
    evictor_.clear_cut(file, {numbers[0], kind == wire::Change::PUNCH ? numbers[1] : fs::kMaxFileBytes},
                       deadline);
    return 0;
  }

  Status watch(File& file, ByteRange range) {
    OwnCopy copy(context_.volume, file.node);
    const std::lock_guard lock(file.mutex);
    file.pages.watch(copy, range);
    return 0;
  }

  void hear_of_cut(const wire::Part& cut, Deadline deadline) {
    const FileInUse file = files_.use(read(cut.file()));
    if (!file) return;
    files_.adopt(file->node, read(cut.standing()));
    evictor_.clear_cut(*file, overlap({cut.first(), cut.end()}, kWholeFile), deadline);
  }

  Context context_;
  Files files_{context_};
  Home home_{context_, files_};
  Locator locator_{context_, files_};
  Evictor evictor_{context_, files_, locator_};
  Fetcher fetcher_{context_, files_, locator_, evictor_};
  Publisher publisher_{context_, files_};
  std::vector<Service> services_;
};

}  // namespace
}  // namespace contents

std::unique_ptr<Contents> Contents::open(fs::Volume& volume, fs::Holder /*holder*/, LeaseLog& log,
                                         Seats& seats, Leases& leases) {
  return std::make_unique<contents::Parts>(volume, log, seats, leases);
}

}  // namespace headpond::services
