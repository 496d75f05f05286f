// What the two halves of the Margo back end share.
#pragma once

#include <margo.h>

#include <condition_variable>
#include <map>
#include <shared_mutex>

#include "services/net/link.h"

namespace headpond::services {

inline void check_mercury(hg_return_t result) {
  if (result == HG_SUCCESS) return;
  throw CallFailure(CallFailure::Kind::kUnreachable,
                    std::string("Mercury reports ") + HG_Error_to_string(result));
}

// Something that Mercury finishes on its own thread. Whoever began it may stop waiting: Mercury holds a
// reference until it calls back, and that keeps what the operation uses.
struct Operation {
  using Reference = std::shared_ptr<Operation>;

  std::mutex mutex;
  std::condition_variable finished;
  bool is_finished = false;
  hg_return_t result = HG_SUCCESS;
  hg_op_id_t id = HG_OP_ID_NULL;  // Of a bulk transfer, until it is finished.
  std::vector<std::shared_ptr<void>> kept;

  // `start` passes its argument to finish(), unless it fails.
  template <typename Start>
  static Reference begin(std::vector<std::shared_ptr<void>> kept, const Start& start) {
    auto operation = std::make_shared<Operation>();
    operation->kept = std::move(kept);
    auto* held = new Reference(operation);
    const hg_return_t result = start(held, &operation->id);
    if (result != HG_SUCCESS) delete held;
    check_mercury(result);
    return operation;
  }

  static void finish(void* held, hg_return_t result) {
    const std::unique_ptr<Reference> reference(static_cast<Reference*>(held));
    Operation& operation = **reference;
    {
      const std::lock_guard lock(operation.mutex);
      operation.is_finished = true;
      operation.result = result;
    }
    operation.finished.notify_all();
  }

  // Returns whether it has finished.
  bool wait(const Patience& patience) {
    for (;;) {
      std::unique_lock lock(mutex);
      if (finished.wait_until(lock, patience.next_look(), [&] { return is_finished; })) return true;
      lock.unlock();
      if (patience.has_ended()) return false;
    }
  }
};

// Bulk transfers. Each registers its own spans and no more.
class MargoBulk {
 public:
  // With `bounces`, fetches land in buffers of our own first. That is for a provider that cannot take a read
  // back once it has asked for it, and would store the bytes whenever a cut-off peer sent them after all.
  MargoBulk(margo_instance_id margo, bool bounces) : margo_(margo), bounces_(bounces) {}

  Loan lend(const ReadSpans& spans);
  void fetch(const std::shared_ptr<hg_addr>& peer, std::string_view token, uint64_t offset,
             const WriteSpans& into, const Patience& patience);
  // Mercury would copy from its own process without a look at whether the loan still stands.
  void fetch_own(std::string_view token, uint64_t offset, const WriteSpans& into);

 private:
  using Region = std::shared_ptr<hg_bulk>;
  struct Bounce {
    std::vector<char> bytes;
    Region region;
  };

  template <typename Spans>
  Region region_of(const Spans& spans, hg_uint8_t access);
  Operation::Reference begin_read(const std::shared_ptr<hg_addr>& peer, const Region& remote, uint64_t offset,
                                  const Region& local, uint64_t size);
  void fetch_bouncing(const std::shared_ptr<hg_addr>& peer, const Region& remote, uint64_t offset,
                      const WriteSpans& into, const Patience& patience);
  std::shared_ptr<Bounce> take_bounce();

  margo_instance_id margo_;
  const bool bounces_;
  std::shared_mutex loans_mutex_;
  std::map<uint64_t, ReadSpans> loans_;
  uint64_t last_loan_ = 0;
  std::mutex spare_mutex_;
  std::vector<std::shared_ptr<Bounce>> spare_;
};

}  // namespace headpond::services
