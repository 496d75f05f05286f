#include "client/descriptor_table.h"

#include <ctime>

#include "client/stand_in.h"

namespace headpond::client {
namespace {

// Calls are short as a rule, but one write may take seconds.
void back_off(unsigned round) {
  constexpr unsigned kSpins = 200, kYields = 50;
  if (round < kSpins) return __builtin_ia32_pause();
  const timespec nap{0, 50'000};
  round < kSpins + kYields ? raw_syscall(SYS_sched_yield) : raw_syscall(SYS_nanosleep, &nap, nullptr);
}

}  // namespace

// A user announces itself and then reads the state; withdraw() does the reverse. One of them sees the other.
DescriptorTable::Slot* DescriptorTable::use_among_threads(int number) {
  for (unsigned round = 0;; ++round) {
    const State seen = state(number);
    if (seen == State::kForeign || seen == State::kSpare) return nullptr;
    if (seen == State::kOpen) {
      Slot& slot = slots_[number];
      slot.users.fetch_add(1, std::memory_order_seq_cst);
      if (slot.state.load(std::memory_order_seq_cst) == State::kOpen) return &slot;
      slot.users.fetch_sub(1, std::memory_order_relaxed);
    }
    back_off(round);
  }
}

void DescriptorTable::wait_for_users(Slot& slot) {
  slot.state.store(State::kChanging, std::memory_order_seq_cst);
  for (unsigned round = 0; slot.users.load(std::memory_order_seq_cst) != 0; ++round) back_off(round);
}

fs::Status DescriptorTable::make_lowest_spare() {
  if (spare_count_.load(std::memory_order_relaxed) == spares_.size()) release_spares();
  // Copying a placeholder is cheaper than opening one, and the last one made is likely to be there still.
  const int last = static_cast<int>(taken_below_.load(std::memory_order_relaxed)) - 1;
  const Entry* model = find(last);
  const long number = model != nullptr && model->stand_in == StandIn::kPlaceholder
                          ? raw_syscall(SYS_fcntl, last, F_DUPFD_CLOEXEC, 0)
                          : open_placeholder();
  if (number == -EMFILE && has_spares()) {  // Nothing at all is free, so the lowest spare is right.
    taken_below_.store(lowest_spare_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return 0;
  }
  if (number < 0) return static_cast<fs::Status>(-number);
  if (!make_room(static_cast<int>(number))) {
    raw_syscall(SYS_close, number);
    return EMFILE;
  }
  taken_below_.store(number + 1, std::memory_order_relaxed);
  keep_spare(static_cast<int>(number));
  return 0;
}

bool DescriptorTable::make_room(int number) {
  if (number < 0 || number >= kMaxDescriptors) return false;
  if (slots_ == nullptr) {
    slots_ = map_memory<Slot>(kMaxDescriptors);
    if (slots_ == nullptr) return false;
    raw_syscall(SYS_madvise, slots_, kMaxDescriptors * sizeof(Slot), MADV_NOHUGEPAGE);
  }
  if (static_cast<unsigned>(number) >= limit_.load(std::memory_order_relaxed))
    limit_.store(number + 1, std::memory_order_release);
  return true;
}

void DescriptorTable::close_in_kernel(int number) {
  forget(number);  // First: once it is closed, another thread may be given the number.
  raw_syscall(SYS_close, number);
  note_closed(number);
}

void DescriptorTable::release_spares() {
  for (unsigned count = spare_count_.load(std::memory_order_relaxed); count > 0; --count) {
    set_spare_count(count - 1);
    close_in_kernel(spares_[count - 1]);
  }
}

void DescriptorTable::reset_after_fork() {
  mutex_.reset();
  for (Slot& slot : std::span(slots_, limit_.load(std::memory_order_relaxed))) {
    if (slot.users.load(std::memory_order_relaxed) != 0) slot.users.store(0, std::memory_order_relaxed);
    if (slot.state.load(std::memory_order_relaxed) == State::kChanging)
      slot.state.store(State::kForeign, std::memory_order_relaxed);
  }
}

void DescriptorTable::discard() {
  for (std::atomic<unsigned>* count : {&limit_, &taken_below_, &spare_count_, &open_count_})
    count->store(0, std::memory_order_relaxed);
  unmap_memory(slots_, kMaxDescriptors);
  slots_ = nullptr;
  mutex_.reset();
}

}  // namespace headpond::client
