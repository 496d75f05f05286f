#include "services/sharing/seats/seating.h"

#include <algorithm>

#include "services/buffer/record.h"
#include "services/sharing/seats/roll_call.h"

namespace headpond::services {
namespace {

class BufferSeats final : public Seating {
 public:
  BufferSeats(LeaseLog& log, const Record& record)
      : patience_(record.replication.sync_timeout_seconds),
        places_(log),
        registry_(log, record, places_, [this] { on_news(); }),
        calls_(places_, registry_),
        roll_call_(log, record, places_, registry_, calls_) {
    record.group.is_wanted() ? on_news() : registry_.join(nullptr);
  }
  ~BufferSeats() override { halt(); }

  Seat wait_for_own(Deadline deadline) override { return calls_.wait_for_own(deadline); }
  Seat own() const override { return registry_.own(); }
  std::vector<Seat> all() const override {
    if (registry_.is_alone()) return {own()};
    std::vector<Seat> seats;
    for (uint32_t index = 0; index < places_.members(); ++index) {
      if (const Seat seat = places_.newest(index); seat != Seat::kNone) seats.push_back(seat);
    }
    return seats;
  }
  std::vector<Seat> living() const override { return registry_.is_alone() ? all() : places_.living(); }

  std::chrono::nanoseconds patience() const override { return patience_; }
  bool is_lost(Seat seat) const override { return seat != own() && places_.is_lost(seat); }
  bool is_stopping() const override { return calls_.is_stopping(); }
  Counts counts() const override { return calls_.counts(); }

  std::string call_bytes(Seat seat, Method method, std::string_view body,
                         const CallOptions& options) override {
    return calls_.call(seat, method, body, options);
  }
  Service serve_bytes(Method method, SeatHandler handler) override {
    return calls_.serve(method, std::move(handler));
  }

  void join(Group* group) override {
    registry_.join(group);
    if (group == nullptr) return;
    roll_call_.start();
    calls_.join(group);
  }
  void stop() override { halt(); }
  void leave() override {
    if (!calls_.is_fenced()) registry_.leave();
  }

  std::string name_of(Seat seat) const override { return registry_.node_of(seat); }

  void set_progress(Progress progress) override { roll_call_.set_progress(progress); }
  Progress progress() const override { return roll_call_.progress(); }
  void set_silence(std::chrono::seconds time) override { roll_call_.set_silence(time); }
  Outlook ask_around() override { return roll_call_.ask_around(); }
  Outlook watch(Deadline deadline, const std::function<bool(const Outlook&)>& is_enough) override {
    return roll_call_.watch(deadline, is_enough);
  }

  std::vector<Sitter> served_on(const std::vector<std::string>& nodes) const override {
    std::vector<Sitter> found;
    for (const Seat seat : places_.living()) {
      const std::string node = registry_.node_of(seat);
      if (seat != own() &&
          std::ranges::count(nodes, node) + std::ranges::count(nodes, registry_.host_of(seat)) > 0)
        found.push_back({seat, places_.get(seat).token(), node});
    }
    return found;
  }
  std::vector<Seat> followers(size_t count) const override {
    std::vector<Seat> seats = places_.living();
    std::ranges::rotate(seats, std::ranges::upper_bound(seats, own()));
    std::erase(seats, own());
    seats.resize(std::min(count, seats.size()));
    return seats;
  }
  void declare_lost(const std::vector<Seat>& seats) override {
    if (!calls_.is_fenced()) registry_.declare_lost(seats);
  }
  std::vector<std::string> lost_nodes() const override {
    std::vector<std::string> nodes;
    const seats::News news = places_.news();
    for (const seats::Place& place : news.places()) {
      const auto seat = static_cast<Seat>(place.seat());
      if (!place.lost() || (!place.spare() && places_.newest(places_.column_of(seat)) != Seat::kNone))
        continue;
      const std::string node = registry_.node_of(seat);
      if (!node.empty() && std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    }
    return nodes;
  }
  void fence() override {
    calls_.fence();
    roll_call_.wake();
  }
  bool is_fenced() const override { return calls_.is_fenced(); }
  void wait_for_fence() override { calls_.wait_for_fence(); }

 private:
  void on_news() {
    if (!registry_.is_alone() && registry_.is_replaced()) calls_.fence();
    calls_.wake();
    roll_call_.wake();
  }

  void halt() {
    calls_.stop();
    roll_call_.stop();
    registry_.stop();
  }

  const std::chrono::seconds patience_;
  Places places_;
  Registry registry_;
  SeatCalls calls_;
  RollCall roll_call_;
};

}  // namespace

std::unique_ptr<Seating> Seating::open(LeaseLog& log, const Record& record) {
  return std::make_unique<BufferSeats>(log, record);
}

}  // namespace headpond::services
