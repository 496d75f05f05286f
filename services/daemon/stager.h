// Runs a buffer's transfers. Those in the background are written down, and a new daemon takes them up again.
#pragma once

#include <map>

#include "services/buffer/home.h"
#include "services/buffer/protocol.h"
#include "services/daemon/transfer.h"

namespace headpond::services {

// The one who asked for something.
struct Caller {
  std::function<bool()> has_gone = [] { return false; };
  std::function<void(const TransferStatus&)> show_progress;  // May be empty.
  std::function<bool()> will_resume = [] { return true; };   // Asked once it has gone.
};

// Any thread may use it. A transfer's id that names none throws a Failure.
class Stager {
 public:
  // For a buffer in a group, which also works for the job's other nodes.
  using MakeSpread = std::function<std::unique_ptr<Spread>(Spread::Means)>;

  // `is_first` says that no daemon has served the buffer before.
  Stager(fs::Volume& volume, fs::Holder holder, Home home, const Record& record, bool is_first, Meter& meter,
         const MakeSpread& make_spread = {}, const std::optional<SharedStaging::Tree>& tree = {});

  // Waits for the transfer, and cancels it if the caller goes. Adds its outcome to the reply, and returns the
  // routes out that failed.
  std::vector<Route> run(Order order, const Caller& caller, Reply& reply, Spread::Work work = {});

  TransferStatus start(Order order, Spread::Work work = {});
  // With no ids: all in the background whose end nobody has heard of. A watch is awaited for one pass.
  void wait(std::vector<uint64_t> ids, const Caller& caller, Reply& reply);
  void cancel(const std::vector<uint64_t>& ids, Reply& reply);
  // With no ids: all that are under way, and the last of those that ended in the background.
  std::vector<TransferStatus> statuses(const std::vector<uint64_t>& ids) const;
  std::vector<TransferStatus> running() const;

  // Before the buffer goes. Ends the watches and what comes in, and waits for what goes out. Then it copies
  // what was watched, and what failed and was not saved since. Returns the routes that are still not staged
  // out. Unless `with_shared`, the shared tree's watches go on, and its debts stay.
  std::vector<Route> conclude(bool with_shared, const Caller& caller, Reply& reply);
  // Drops what is saved from the debts of the transfers that had ended when `next_id()` gave `since`.
  void forgive(const std::function<bool(const Route&)>& is_saved, uint64_t since);
  uint64_t next_id() const;

  void cancel_all();  // Also those that have yet to start. Returns when they have ended.
  bool is_shared(const Route& route_out) const;  // Also through a link.
  bool buffer_has(const std::string& path);
  // The same, or the path is in a shared tree that is not empty, to which any node may have written.
  bool may_have_data_for(const std::string& path);

  // This buffer in the marks of what it delivers, and the lost ones whose deliveries it may replace.
  const std::string& node_mark() const { return job_.node; }
  void succeed(const std::vector<std::string>& marks);

 private:
  static constexpr ptrdiff_t kMaxAtOnce = 4;  // In the background, apart from watches.
  static constexpr size_t kMaxRemembered = 256;

  struct Entry : SavedTransfer {
    std::shared_ptr<Transfer> transfer;  // Until it has ended, and may be a little longer.
    bool in_background = false;
    uint64_t ended_after =
        0;  // The newest transfer at its end. Only a later one has seen all that it missed.
    bool on_all_nodes = false;
  };

  void run_for_peer(Order order, Spread::Work work, const Spread::Watcher& watcher);
  void launch(uint64_t id, Entry& entry, Spread::Work work = {});
  void note_end(uint64_t id);
  void save();
  TransferStatus await(uint64_t id, const Caller& caller);
  std::shared_ptr<Transfer> transfer_of(uint64_t id) const;

  const Home home_;
  const std::unique_ptr<Store> host_;
  const std::unique_ptr<Store> volume_;
  Ledger ledger_;
  Throttle throttle_;
  std::mutex predecessors_mutex_;
  std::vector<std::string> predecessors_;
  const JobNode job_;
  Transfer::Means means_;
  std::counting_semaphore<> turns_{kMaxAtOnce};

  mutable std::mutex mutex_;  // For the rest.
  std::map<uint64_t, Entry> entries_;
  uint64_t last_id_ = 0;
  bool cancelled_ = false;
  std::unique_ptr<SharedStaging> shared_;  // Last, since their threads use all the rest.
  std::unique_ptr<Spread> spread_;
};

}  // namespace headpond::services
