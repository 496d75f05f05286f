#include "services/spread/broadcast.h"

#include <bit>
#include <deque>
#include <future>
#include <thread>

#include "services/base/failure.h"
#include "services/spread/packer.h"
#include "services/spread/unpacker.h"

namespace headpond::services {
namespace {

// A node's link carries each parcel out once for each branch.
constexpr size_t kFanOut = 2;
// Parcels on their way: enough to keep every level of the tallest tree busy. It bounds a node's memory.
constexpr size_t kMaxWindow = 16;
constexpr size_t kMaxReceptions = 64;
constexpr const char* kTooLate = "this node has stopped waiting for the broadcast";
constexpr auto kReminderPeriod = std::chrono::seconds(10);

}  // namespace

struct Broadcasts::Reception {
  struct Waiting {
    wire::Steps steps;
    Data data;
    size_t data_bytes;
  };

  void give_up(const std::string& why) {
    if (unpacker) tally.fail("cannot stage in: " + why);
    unpacker.reset();
    waiting.clear();
  }

  std::atomic<Clock::time_point> heard_at;
  std::atomic<bool> has_ended = false;
  Tally tally;

  std::mutex mutex;                  // For the rest.
  std::optional<Unpacker> unpacker;  // Until it has ended, or has been given up.
  bool is_at_start = false;
  uint64_t next = 0;
  std::map<uint64_t, Waiting> waiting;  // Parcels that have overtaken another.
};

// For one thread, and a second that tells the nodes that a slow source is still being read.
class Broadcasts::Sender {
 public:
  Sender(Broadcasts& owner, Nodes nodes, bool is_at_start)
      : owner_(owner),
        is_at_start_(is_at_start),
        window_(std::min<size_t>(std::bit_width(nodes.size()) + 2, kMaxWindow)),
        nodes_(std::move(nodes)),
        reminder_([this](const std::stop_token& stop) { remind(stop); }) {}

  void send(Packed packed) {
    if (on_their_way_.size() == window_) await_oldest();
    wire::Parcel parcel = parcel_for(wire::Parcel::CONTENTS);
    parcel.set_sequence(sent_++);
    parcel.set_steps(std::move(packed.steps));
    parcel.set_data_bytes(packed.data_bytes);
    on_their_way_.push_back(std::async(std::launch::async, [this, parcel = std::move(parcel),
                                                            data = Data(std::move(packed.data))]() mutable {
      parcel.set_checksum(checksum({data.get(), parcel.data_bytes()}));
      deliver(parcel, data);
    }));
  }

  wire::Report finish(const Receipts& receipts) {
    while (!on_their_way_.empty()) await_oldest();
    reminder_ = {};
    wire::Parcel end = parcel_for(wire::Parcel::END);
    end.set_sequence(sent_);
    end.mutable_receipts()->Assign(receipts.begin(), receipts.end());
    merge(owner_.deliver(end, nodes_, nullptr), report_);
    return report_;
  }

 private:
  wire::Parcel parcel_for(wire::Parcel::Kind kind) const {
    wire::Parcel parcel;
    parcel.set_kind(kind);
    parcel.set_token(token_);
    parcel.set_is_at_start(is_at_start_);
    return parcel;
  }

  void await_oldest() {
    on_their_way_.front().get();
    on_their_way_.pop_front();
  }

  // Until the end a report tells only of lost nodes, and several parcels may meet the same one.
  void deliver(const wire::Parcel& parcel, const Data& data) {
    std::unique_lock lock(mutex_);
    const Nodes nodes = nodes_;
    lock.unlock();
    const wire::Report report = owner_.deliver(parcel, nodes, data);
    lock.lock();
    for (int i = 0; i < report.lost_size(); ++i) {
      if (std::erase(nodes_, report.lost(i)) == 0) continue;
      wire::Report one;
      one.add_lost(report.lost(i));
      one.set_failures(1);
      if (i < report.lines_size()) one.add_lines(report.lines(i));
      merge(one, report_);
    }
  }

  void remind(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (!std::condition_variable_any().wait_for(lock, stop, kReminderPeriod,
                                                   [&] { return stop.stop_requested(); })) {
      try {
        deliver(parcel_for(wire::Parcel::STILL_HERE), nullptr);
      } catch (const std::exception&) {
        continue;  // The next parcel meets the same trouble, and can tell of it.
      }
    }
  }

  Broadcasts& owner_;
  const bool is_at_start_;
  const uint64_t token_ = make_token();
  const size_t window_;
  uint64_t sent_ = 0;
  std::mutex mutex_;  // For the next two.
  Nodes nodes_;
  wire::Report report_;
  std::deque<std::future<void>> on_their_way_;
  std::jthread reminder_;
};

Broadcasts::Broadcasts(Links& links, const TransferContext& model, std::function<void()> on_begin)
    : links_(links), model_(model), on_begin_(std::move(on_begin)) {}

Broadcasts::~Broadcasts() = default;

wire::Report Broadcasts::send(const TransferContext& context, const std::vector<Route>& routes, Nodes nodes,
                              const Receipts& receipts) {
  Sender sender(*this, std::move(nodes), !receipts.empty());
  EmptyStore elsewhere;  // Each node follows the links in its own destination.
  pack_routes(context.between(context.from, elsewhere), routes,
              [&](Packed packed) { sender.send(std::move(packed)); });
  const bool was_read = context.tally.totals().failed == 0 && !context.tally.cancelled;
  return sender.finish(was_read ? receipts : Receipts());
}

Broadcasts::Receipts Broadcasts::wait_for_receipts(Clock::duration time) {
  std::unique_lock lock(mutex_);
  has_receipts_.wait_for(lock, time, [&] { return !receipts_.empty(); });
  return receipts_;
}

void Broadcasts::end_start() {
  expects_start_ = false;
  std::unique_lock lock(mutex_);
  const auto receptions = receptions_;
  lock.unlock();
  for (const auto& [token, reception] : receptions) {
    const std::lock_guard of_one(reception->mutex);
    if (reception->is_at_start) reception->give_up(kTooLate);
  }
}

wire::Report Broadcasts::receive(const wire::Parcel& parcel, Incoming& incoming) {
  const Nodes below = checked_nodes(links_, parcel.below());
  if (parcel.data_bytes() > kMaxParcelBytes || !wire::Parcel::Kind_IsValid(parcel.kind()))
    throw Failure("the parcel is malformed");
  Data data;
  if (parcel.data_bytes() > 0) {
    data = std::make_unique_for_overwrite<char[]>(parcel.data_bytes());
    const std::span<char> bytes(data.get(), parcel.data_bytes());
    incoming.pull(0, {bytes});
    if (checksum(bytes) != parcel.checksum())
      throw Failure("what arrived has another checksum than what was sent");
  }
  return deliver(parcel, below, data);
}

wire::Report Broadcasts::deliver(const wire::Parcel& parcel, const Nodes& below, const Data& data) {
  ReadSpans bytes;
  if (parcel.data_bytes() > 0) bytes.emplace_back(data.get(), parcel.data_bytes());
  const auto send = [&](uint32_t node, const NodeList& its_below, std::chrono::milliseconds patience) {
    wire::Parcel passed = parcel;
    *passed.mutable_below() = its_below;
    return links_.call<wire::Report>(node, kParcelMethod, passed,
                                     {.deadline = deadline_in(patience), .readable = bytes});
  };
  return pass_down(links_, below, kFanOut, send, [&] { return take(parcel, data); });
}

// Whoever brings the next parcel also unpacks those that were waiting for it.
wire::Report Broadcasts::take(const wire::Parcel& parcel, const Data& data) {
  const std::shared_ptr<Reception> shared = reception_for(parcel.token());
  Reception& reception = *shared;
  wire::Report report;
  if (parcel.kind() == wire::Parcel::STILL_HERE) return report;
  wire::Steps steps;
  const bool is_sound = steps.ParseFromString(parcel.steps());

  const std::lock_guard lock(reception.mutex);
  const uint64_t sequence = parcel.sequence();
  const bool ends = parcel.kind() == wire::Parcel::END;
  reception.is_at_start = parcel.is_at_start();
  if (reception.is_at_start && !expects_start_) reception.give_up(kTooLate);
  if (!is_sound) reception.give_up("the broadcast is malformed");
  if (sequence > reception.next + (ends ? 0 : kMaxWindow))
    reception.give_up("this node has missed a part of the broadcast");
  if (ends) {
    reception.unpacker.reset();
    reception.has_ended = true;
    add_failures(links_, reception.tally.totals().failed, reception.tally.failures(), report);
    if (report.failures() == 0 && !parcel.receipts().empty()) {
      const std::lock_guard of_all(mutex_);
      receipts_.assign(parcel.receipts().begin(), parcel.receipts().end());
      has_receipts_.notify_all();
    }
  }
  if (!reception.unpacker || sequence < reception.next) return report;
  reception.waiting[sequence] = {std::move(steps), data, parcel.data_bytes()};
  while (auto found = reception.waiting.extract(reception.next)) {
    const Reception::Waiting& one = found.mapped();
    ++reception.next;
    if (!reception.unpacker->unpack(one.steps, {one.data.get(), one.data_bytes}))
      reception.give_up("the broadcast is malformed");
  }
  return report;
}

std::shared_ptr<Broadcasts::Reception> Broadcasts::reception_for(uint64_t token) {
  const std::lock_guard lock(mutex_);
  if (!receptions_.contains(token)) {
    const auto is_under_way = [](const auto& entry) { return !entry.second->has_ended; };
    if (std::ranges::count_if(receptions_, is_under_way) >= static_cast<ptrdiff_t>(kMaxReceptions))
      throw Failure("too many broadcasts are arriving at once");
    const auto reception = std::make_shared<Reception>();
    reception->unpacker.emplace(model_, reception->tally);
    receptions_[token] = reception;
    on_begin_();
  }
  const std::shared_ptr<Reception>& reception = receptions_[token];
  reception->heard_at = Clock::now();
  return reception;
}

void Broadcasts::forget_older_than(Clock::time_point time) {
  const std::lock_guard lock(mutex_);
  std::erase_if(receptions_, [&](const auto& entry) { return entry.second->heard_at.load() < time; });
}

}  // namespace headpond::services
