// Which descriptor numbers are ours, and the description behind each.
//
// The kernel holds every one of these numbers open, with a stand-in (see stand_in.h). A spare is a
// placeholder that the program has closed and the kernel has not, so that the next open makes no system call.
#pragma once

#include <array>
#include <atomic>

#include "client/mutex.h"
#include "fs/types.h"

namespace headpond::client {

enum class StandIn : uint8_t {
  kPlaceholder,  // Always close-on-exec in the kernel. The others have the program's flag.
  kLabel,
  kMountFile,
  kTwin,
};

struct Entry {
  fs::Description description;  // The entry owns one reference.
  StandIn stand_in;
  bool close_on_exec;
};

class DescriptorTable {
 public:
  static constexpr int kMaxDescriptors = 1 << 20;

  enum class State : uint8_t { kForeign, kSpare, kOpen, kChanging };

  struct Slot {
    std::atomic<uint32_t> users;  // Threads that are inside a call on it.
    std::atomic<State> state;
    Entry entry;
  };

  // These take no lock.

  State state(int number) const {
    if (static_cast<unsigned>(number) >= limit_.load(std::memory_order_acquire)) return State::kForeign;
    return slots_[number].state.load(std::memory_order_relaxed);
  }
  bool knows(int number) const { return state(number) != State::kForeign; }
  int limit() const { return static_cast<int>(limit_.load(std::memory_order_relaxed)); }
  bool has_spares() const { return spare_count_.load(std::memory_order_relaxed) != 0; }
  bool has_open() const { return open_count_.load(std::memory_order_relaxed) != 0; }

  // The kernel is about to close this number.
  void note_closed(unsigned number) {
    if (number < taken_below_.load(std::memory_order_relaxed))
      taken_below_.store(number, std::memory_order_relaxed);
  }

  // Keeps an open entry as it is until finish_use, or returns null. Do not take the mutex meanwhile.
  Slot* use(int number) {
    if (!single_threaded()) return use_among_threads(number);
    return state(number) == State::kOpen ? &slots_[number] : nullptr;
  }
  static void finish_use(Slot& slot) {
    if (!single_threaded()) slot.users.fetch_sub(1, std::memory_order_release);
  }

  // Whether add() can do without the kernel.
  bool has_lowest_spare() const {
    return has_spares() &&
           lowest_spare_.load(std::memory_order_relaxed) < taken_below_.load(std::memory_order_relaxed);
  }

  // The rest require this.
  Mutex& mutex() { return mutex_; }

  Entry* find(int number) { return state(number) == State::kOpen ? &slots_[number].entry : nullptr; }

  template <typename Visit>
  void for_each(const Visit& visit) {
    for (int number = 0; number < limit(); ++number) {
      if (Entry* entry = find(number)) visit(number, *entry);
    }
  }

  // Makes the lowest free number a spare.
  fs::Status make_lowest_spare();

  // Gives a description the lowest free number. Returns that, or a negative errno.
  long add(fs::Description description, bool close_on_exec) {
    if (!has_lowest_spare()) {
      if (const fs::Status status = make_lowest_spare()) return -status;
    }
    const int number = static_cast<int>(lowest_spare_.load(std::memory_order_relaxed));
    set_spare_count(spare_count_.load(std::memory_order_relaxed) - 1);
    put(number, {description, StandIn::kPlaceholder, close_on_exec});
    return number;
  }

  // Whether put() can take this number.
  bool make_room(int number);

  // For a number that is foreign or withdrawn, and that the kernel holds with the entry's stand-in.
  void put(int number, const Entry& entry) {
    slots_[number].entry = entry;
    slots_[number].state.store(State::kOpen, std::memory_order_release);
    open_count_.store(open_count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  // Takes an open entry out, once no thread uses it. Follow with put(), vacate() or forget().
  Entry withdraw(int number) {
    if (!single_threaded()) wait_for_users(slots_[number]);
    open_count_.store(open_count_.load(std::memory_order_relaxed) - 1, std::memory_order_relaxed);
    return slots_[number].entry;
  }

  // Closes a withdrawn number, or keeps it as a spare.
  void vacate(int number, StandIn stand_in) {
    unsigned place = spare_count_.load(std::memory_order_relaxed);
    if (stand_in != StandIn::kPlaceholder || place >= spares_.size() - 1) return close_in_kernel(number);
    keep_spare(number);
  }

  // The kernel's descriptor is no longer ours.
  void forget(int number) { slots_[number].state.store(State::kForeign, std::memory_order_release); }

  void release_spares();

  // In a forked child.
  void reset_after_fork();

  // Gives back the table's memory, and leaves the kernel's descriptors alone.
  void discard();

 private:
  Slot* use_among_threads(int number);
  static void wait_for_users(Slot& slot);
  void close_in_kernel(int number);

  void keep_spare(int number) {
    const unsigned count = spare_count_.load(std::memory_order_relaxed);
    unsigned place = count;
    for (; place > 0 && spares_[place - 1] < number; --place) spares_[place] = spares_[place - 1];
    spares_[place] = number;
    set_spare_count(count + 1);
    slots_[number].state.store(State::kSpare, std::memory_order_release);
  }

  void set_spare_count(unsigned count) {
    if (count > 0) lowest_spare_.store(spares_[count - 1], std::memory_order_relaxed);
    spare_count_.store(count, std::memory_order_relaxed);
  }

  // What every call reads comes first, and is apart from what open and close write.
  Slot* slots_ = nullptr;
  std::atomic<unsigned> limit_{0};  // No number from here on is ours.

  alignas(64) Mutex mutex_;
  // Every lower number is open in the kernel, so the lowest spare below it is the lowest free number.
  std::atomic<unsigned> taken_below_{0};
  std::atomic<unsigned> lowest_spare_{0};
  std::atomic<unsigned> spare_count_{0};
  std::atomic<unsigned> open_count_{0};
  std::array<int, 9> spares_{};  // Descending. The last place is for make_lowest_spare().
};

}  // namespace headpond::client
