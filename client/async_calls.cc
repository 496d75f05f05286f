// The kernel's two kinds of asynchronous I/O: AIO (libaio), which we serve, and io_uring, which FUSE does.
//
// An AIO request on a buffer file is carried out within io_submit, as tmpfs does. Its completion must still
// come from the kernel's ring, in turn with those of other files, so the kernel is given a proxy: a poll of
// the stand-in, which completes at once. That keeps waiting, eventfd and the ring's capacity as they were.
// The proxy's event is put right before the program sees it.
#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <ctime>
#include <utility>

#include "client/calls.h"
#include "client/gate.h"
#include "client/growth.h"
#include "client/open_file.h"
#include "client/rules.h"
#include "client/settings.h"
#include "client/stand_in.h"
#include "fs/description.h"

namespace headpond::client::calls {
namespace {

// What a context's id points at. Its events follow it.
struct Ring {
  uint32_t id, capacity;
  std::atomic<uint32_t> head, tail;
  uint32_t magic, features[2], header_bytes;

  static constexpr uint32_t kMagic = 0xa10a10a1;
  io_event* events() { return reinterpret_cast<io_event*>(this + 1); }
};

struct Proxy {
  iocb poll;  // First, since its address is what the event names.
  const iocb* original;
  std::atomic<long> result;
  aio_context_t context;  // 0 while it is free.
  Proxy* next_free;

  static constexpr long kUnfinished = LONG_MIN;
};

// All but find() require the process's mutex.
class Proxies {
 public:
  Proxy* take(aio_context_t context) {
    if (all_.load(std::memory_order_relaxed) == nullptr)
      all_.store(map_memory<Proxy>(kCapacity), std::memory_order_release);
    Proxy *all = all_.load(std::memory_order_relaxed), *proxy = free_;
    if (proxy != nullptr) {
      free_ = proxy->next_free;
    } else if (all != nullptr && used_ < kCapacity) {
      proxy = &all[used_++];
    } else {
      return nullptr;
    }
    proxy->context = context;
    proxy->result.store(Proxy::kUnfinished, std::memory_order_relaxed);
    return proxy;
  }

  void give_back(Proxy& proxy) {
    if (proxy.context == 0) return;
    proxy.context = 0;
    proxy.next_free = std::exchange(free_, &proxy);
  }

  void give_back_all(aio_context_t context) {
    for (Proxy& proxy : std::span(all_.load(std::memory_order_relaxed), used_)) {
      if (proxy.context == context && proxy.result.load(std::memory_order_relaxed) != Proxy::kUnfinished)
        give_back(proxy);
    }
  }

  Proxy* find(const io_event& event) const {
    Proxy* all = all_.load(std::memory_order_acquire);
    const uint64_t distance = event.obj - reinterpret_cast<uintptr_t>(all);
    return all != nullptr && distance < kCapacity * sizeof(Proxy) ? &all[distance / sizeof(Proxy)] : nullptr;
  }

  // Threads in io_getevents, which may be copying events out of a ring.
  unsigned collectors = 0;

 private:
  static constexpr size_t kCapacity = 1 << 18;  // Four times what Linux allows a whole machine by default.

  std::atomic<Proxy*> all_{nullptr};
  Proxy* free_ = nullptr;
  size_t used_ = 0;
};

constinit Proxies proxies;

void put_right(io_event& event, const Proxy& proxy) {
  event.obj = reinterpret_cast<uintptr_t>(proxy.original);
  event.res = proxy.result.load(std::memory_order_acquire);
}

// For programs that read the ring themselves. The newest event is nearly always the one.
void finish_in_ring(Ring& ring, Proxy& proxy, long result) {
  const Locked locked(process.mutex);
  proxy.result.store(result, std::memory_order_release);
  if (proxies.collectors != 0) return;
  const uint32_t head = ring.head.load(std::memory_order_acquire);
  uint32_t index = ring.tail.load(std::memory_order_acquire);
  for (uint32_t left = ring.capacity; index != head && left > 0; --left) {
    index = (index == 0 ? ring.capacity : index) - 1;
    if (proxies.find(ring.events()[index]) != &proxy) continue;
    put_right(ring.events()[index], proxy);
    return proxies.give_back(proxy);
  }
}

// Linux reports these faults from io_submit, and all others in the event.
long check_request(const iocb& block, fs::Description description) {
  const int operation = block.aio_lio_opcode;
  if (is_path_only(description)) return -EBADF;
  if (operation == IOCB_CMD_FSYNC || operation == IOCB_CMD_FDSYNC) {
    const bool bare = block.aio_buf == 0 && block.aio_offset == 0 && block.aio_nbytes == 0;
    return bare && block.aio_rw_flags == 0 ? 0 : -EINVAL;
  }
  const bool reads = operation == IOCB_CMD_PREAD || operation == IOCB_CMD_PREADV;
  const bool is_vector = operation == IOCB_CMD_PREADV || operation == IOCB_CMD_PWRITEV;
  if (!reads && !is_vector && operation != IOCB_CMD_PWRITE) return -EINVAL;
  if (!(reads ? is_readable(description) : is_writable(description))) return -EBADF;
  const bool valid = S_ISREG(fs::type_of(self.session, description)) && block.aio_offset >= 0 &&
                     block.aio_nbytes <= (is_vector ? IOV_MAX : SSIZE_MAX);
  return valid ? 0 : -EINVAL;
}

long carry_out(const iocb& block) {
  const iovec one{reinterpret_cast<void*>(block.aio_buf), block.aio_nbytes};
  hook::Call call{SYS_fsync, {block.aio_fildes, reinterpret_cast<long>(&one), 1, block.aio_offset, 0}};
  call.args[5] = block.aio_rw_flags;
  const int operation = block.aio_lio_opcode;
  if (operation == IOCB_CMD_PREAD || operation == IOCB_CMD_PREADV) call.number = SYS_preadv2;
  if (operation == IOCB_CMD_PWRITE || operation == IOCB_CMD_PWRITEV) call.number = SYS_pwritev2;
  if (operation == IOCB_CMD_PREADV || operation == IOCB_CMD_PWRITEV) {
    call.args[1] = static_cast<long>(block.aio_buf);
    call.args[2] = static_cast<long>(block.aio_nbytes);
  }
  const long result = serve_within(call, kRules[call.number]);
  return result == kPassOn ? -EBADF : result;  // Another thread has closed it.
}

// The proxy goes first, so that a request which the kernel has no room for is not carried out.
long submit_ours(aio_context_t context, const iocb* original, const iocb& block) {
  // Without its magic number, other threads that would read the ring themselves call io_getevents.
  Ring& ring = *user_pointer(reinterpret_cast<Ring*>(context));
  if (ring.magic == Ring::kMagic) ring.magic = 0;

  Proxy* proxy = [&] {
    const Locked locked(process.mutex);
    return proxies.take(context);
  }();
  if (proxy == nullptr) return -EAGAIN;
  proxy->original = original;
  iocb* poll = &(proxy->poll = block);
  poll->aio_lio_opcode = IOCB_CMD_POLL;
  poll->aio_buf = POLLIN;
  poll->aio_nbytes = poll->aio_offset = poll->aio_rw_flags = 0;
  const long submitted = raw_syscall(SYS_io_submit, context, 1, &poll);
  if (submitted == 1) {
    finish_in_ring(ring, *proxy, carry_out(block));
  } else {
    const Locked locked(process.mutex);
    proxies.give_back(*proxy);
  }
  return submitted;
}

// Submits the one request that the call's list begins with.
long submit_one(const Request& request) {
  const auto context = request.argument<aio_context_t>(0);
  const iocb* original = *request.argument<const iocb* const*>(2);
  const iocb block = *user_pointer(original);
  const int number = static_cast<int>(block.aio_fildes);
  if (!descriptors().knows(number)) return call_kernel_inside(request.call);
  const bool polls = block.aio_lio_opcode == IOCB_CMD_POLL;
  const long status = with_description(
      number, [&](fs::Description description) { return polls ? 0 : check_request(block, description); });
  if (status != 0) return status == kPassOn ? -EBADF : status;
  if (polls) return call_kernel_inside(request.call);

  const long result = submit_ours(context, original, block);
  // Before Linux 4.18 AIO cannot poll.
  if (result != -EINVAL || !settings.mounted || lend_to_kernel(number) != 0) return result;
  return call_kernel_inside(request.call);
}

void count_collector(int change) {
  const Locked locked(process.mutex);
  proxies.collectors += change;
}

}  // namespace

long submit_async(const Request& request) {
  static constexpr Rule kSubmitOne{submit_one};
  const long count = request.argument<long>(1);
  if (request.argument<aio_context_t>(0) == 0 || count <= 0) return kPassOn;
  const std::span blocks = request.array<const iocb* const>(2, count);
  const auto is_ours = [](const iocb* block) {
    return block != nullptr && descriptors().knows(static_cast<int>(user_pointer(block)->aio_fildes));
  };
  if (std::ranges::none_of(blocks, is_ours)) return kPassOn;
  for (long index = 0; index < count; ++index) {
    const hook::Call one{SYS_io_submit, {request.call.args[0], 1, reinterpret_cast<long>(&blocks[index])}};
    const long result = serve_within(one, kSubmitOne);
    if (result != 1) return index > 0 ? index : result;
  }
  return count;
}

// Every wait comes here, since it may end with a request that another thread has yet to submit.
long collect_async(const Request& request) {
  count_collector(1);
  const long count = call_kernel_outside(request.call);
  count_collector(-1);
  for (io_event& event : std::span(request.argument<io_event*>(3), std::max(count, 0L))) {
    Proxy* proxy = proxies.find(event);
    if (proxy == nullptr) continue;
    const timespec nap{0, 20'000};
    while (proxy->result.load(std::memory_order_acquire) == Proxy::kUnfinished)
      raw_syscall(SYS_nanosleep, &nap, nullptr);
    put_right(event, *proxy);
    const Locked locked(process.mutex);
    proxies.give_back(*proxy);
  }
  return count;
}

long destroy_async(const Request& request) {
  const long result = call_kernel_outside(request.call);
  const Locked locked(process.mutex);
  if (result == 0) proxies.give_back_all(request.argument<aio_context_t>(0));
  return result;
}

// Requests on a ring make no call that we could see, so from now on the kernel needs every file.
long set_up_ring(const Request& /*request*/) {
  if (!settings.mounted) return kPassOn;
  process.uses_ring.store(true, std::memory_order_relaxed);
  decide_on_watching_growth();
  DescriptorTable& table = descriptors();
  if (!table.has_open() || connect() != 0) return kPassOn;
  const Locked locked(table.mutex());
  table.for_each(put_twin);
  return kPassOn;
}

}  // namespace headpond::client::calls
