// The Margo back end: one RPC, whose arguments are frames that fit Mercury's eager messages.
//
// One thread is Argobots' only execution stream: it makes progress, and takes requests in. Handlers run on
// ordinary threads, since they take the volume's locks and block in the kernel.
#include <mercury_core.h>
#include <netdb.h>
#include <poll.h>

#include <csignal>
#include <future>
#include <optional>

#include "services/base/descriptor.h"
#include "services/net/margo_operation.h"
#include "services/net/workers.h"

namespace headpond::services {
namespace {

using Kind = CallFailure::Kind;

constexpr size_t kMessageBytes = kInlineBytes + 4096;  // Shared memory has a page, whatever is asked.
constexpr size_t kMargoHeaderBytes = 64;
constexpr auto kFirstCheck = std::chrono::milliseconds(100);

// Margo would spin for 10 ms after each request, on a core that is the application's.
constexpr const char* kConfiguration =
    R"({"use_progress_thread": false, "rpc_thread_count": 0, "progress_spindown_msec": 0, "handle_cache_size": 16})";

hg_return_t code_frame(hg_proc_t proc, void* argument) {
  auto& frame = *static_cast<std::string*>(argument);
  if (hg_proc_get_op(proc) == HG_FREE) return HG_SUCCESS;
  auto size = static_cast<uint32_t>(frame.size());
  if (const hg_return_t result = hg_proc_uint32_t(proc, &size); result != HG_SUCCESS) return result;
  if (size > hg_proc_get_size_left(proc)) return HG_OVERFLOW;
  frame.resize(size);
  return hg_proc_memcpy(proc, frame.data(), size);
}

Received received_from(std::shared_ptr<std::string> frame) { return {{*frame}, std::move(frame)}; }

// Whether a connection to HOST:PORT is refused. False if that is still not known when patience ends.
bool refuses_connection(const std::string& place, const Patience& patience) {
  const size_t colon = place.rfind(':');
  const std::string host = place.starts_with('[') ? place.substr(1, colon - 2) : place.substr(0, colon);
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), place.substr(colon + 1).c_str(), &wanted, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const Descriptor probe(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!probe || connect(probe.get(), found->ai_addr, found->ai_addrlen) == 0) return false;
  if (errno != EINPROGRESS) return true;
  for (pollfd state{probe.get(), POLLOUT, 0}; poll(&state, 1, 10) <= 0;) {
    if (patience.has_ended()) return false;
  }
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(probe.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error != 0;
}

class MargoLink final : public Link {
 public:
  MargoLink(const std::string& protocol, const std::string& host, uint16_t port)
      : is_local_(protocol == "sm" || protocol == "na+sm"),
        is_tcp_(protocol.find("tcp") != std::string::npos || protocol.find("sockets") != std::string::npos) {
    const bool has_ports = is_tcp_ || protocol.find("verbs") != std::string::npos;
    const std::string place = has_ports ? protocol + "://" + host_and_port(host, port) : protocol;
    std::promise<void> opened;
    stream_ = std::thread([&, place] {
      open(place);
      const bool works = margo_ != MARGO_INSTANCE_NULL;
      opened.set_value();
      if (works) run();
    });
    opened.get_future().wait();
    if (has_ports) scheme_ = address_.substr(0, address_.find("://"));
  }

  ~MargoLink() override {
    peers_.clear();
    bulk_.reset();
    if (margo_ != MARGO_INSTANCE_NULL) ABT_eventual_set(closing_, nullptr, 0);
    stream_.join();
  }

  void start(Receiver receiver) override {
    receiver_ = std::move(receiver);
    is_started_ = true;
  }
  void stop() override { workers_.stop(); }

  std::string address() const override { return address_; }
  std::string address_of(const std::string& host, uint16_t port) const override {
    return scheme_.empty() ? "" : scheme_ + "://" + host_and_port(host, port);
  }
  size_t max_frame_bytes() const override { return max_frame_bytes_; }

  Received exchange(const std::string& address, std::string frame, const Patience& patience) override {
    return with_peer(address, patience, [&](const Address& peer, const Patience& watchful) {
      hg_handle_t made = HG_HANDLE_NULL;
      check_mercury(margo_create(margo_, peer.get(), rpc_, &made));
      const std::shared_ptr<hg_handle> handle(made, margo_destroy);
      const Operation::Reference call = Operation::begin({handle}, [&](void* held, hg_op_id_t*) {
        return margo_provider_cforward_timed(MARGO_DEFAULT_PROVIDER_ID, made, &frame, 0, Operation::finish,
                                             held);
      });
      if (!call->wait(watchful)) {
        HG_Cancel(made);
        fail_for_time();
      }
      check_mercury(call->result);
      auto reply = std::make_shared<std::string>();
      check_mercury(margo_get_output(made, reply.get()));
      margo_free_output(made, reply.get());
      return received_from(std::move(reply));
    });
  }

  Loan lend(const ReadSpans& spans) override { return bulk_->lend(spans); }

  void fetch(const std::string& address, std::string_view token, uint64_t offset, const WriteSpans& into,
             const Patience& patience) override {
    if (address == address_) return bulk_->fetch_own(token, offset, into);
    with_peer(address, patience, [&](const Address& peer, const Patience& watchful) {
      bulk_->fetch(peer, token, offset, into, watchful);
      return Received{};
    });
  }

  // On the execution stream, so it only passes the request on.
  void take_in(hg_handle_t arrived) {
    const std::shared_ptr<hg_handle> handle(arrived, margo_destroy);
    auto frame = std::make_shared<std::string>();
    if (margo_get_input(arrived, frame.get()) == HG_SUCCESS) margo_free_input(arrived, frame.get());
    const auto respond = [handle](std::string reply) {
      margo_crespond(
          handle.get(), &reply, [](void*, hg_return_t) {}, nullptr);
    };
    if (!is_started_ || !workers_.add([this, frame, respond] { respond(receiver_(received_from(frame))); })) {
      respond("");
    }
  }

 private:
  using Address = std::shared_ptr<hg_addr>;

  void open(const std::string& place);

  void run() {
    ABT_eventual_wait(closing_, nullptr);
    ABT_eventual_free(&closing_);
    margo_finalize(margo_);
  }

  // Mercury says nothing of a peer that has died, and spins while it tries to connect. So we look ourselves.
  bool is_gone(const std::string& address, const Patience& patience) const {
    const std::string place = address.substr(address.find("://") + 3);
    if (is_local_) return kill(std::max(std::atoi(place.c_str()), 1), 0) != 0 && errno == ESRCH;
    return is_tcp_ && refuses_connection(place, patience);
  }

  [[noreturn]] static void fail_as_gone() { throw CallFailure(Kind::kUnreachable, "nothing listens there"); }

  Address look_up(const std::string& address, const Patience& patience) {
    {
      const std::lock_guard lock(peers_mutex_);
      if (const auto found = peers_.find(address); found != peers_.end()) return found->second;
    }
    if (!address.starts_with(address_.substr(0, address_.find("://") + 3))) {
      throw CallFailure(Kind::kRefused, "it uses another transport\nGive every node the same --transport.");
    }
    if (is_gone(address, patience)) fail_as_gone();
    if (patience.has_ended()) fail_for_time();
    hg_addr_t found = HG_ADDR_NULL;
    check_mercury(margo_addr_lookup(margo_, address.c_str(), &found));
    const Address peer(found, [margo = margo_](hg_addr_t old) { margo_addr_free(margo, old); });
    const std::lock_guard lock(peers_mutex_);
    return peers_[address] = peer;
  }

  Received with_peer(const std::string& address, const Patience& patience,
                     const std::function<Received(const Address&, const Patience&)>& action) {
    const Address peer = look_up(address, patience);
    const Deadline start = std::chrono::steady_clock::now();
    Deadline next_check = start + kFirstCheck;
    bool has_gone = false;
    const auto gives_up = [&] {
      if (const Deadline now = std::chrono::steady_clock::now(); now >= next_check) {
        next_check = now + std::min<Deadline::duration>(now - start, std::chrono::seconds(2));
        has_gone = is_gone(address, {now});
      }
      return has_gone || patience.has_ended();
    };
    try {
      return action(peer, {patience.deadline, gives_up});
    } catch (const CallFailure&) {
      // To free an address closes its connection, which would lose other calls' replies.
      if (!has_gone && !is_gone(address, {deadline_in({})})) throw;
      const std::lock_guard lock(peers_mutex_);
      peers_.erase(address);
      fail_as_gone();
    }
  }

  const bool is_local_;
  const bool is_tcp_;
  std::string scheme_;  // Empty if addresses are not made of a host and a port.
  std::string address_;
  size_t max_frame_bytes_ = 0;
  margo_instance_id margo_ = MARGO_INSTANCE_NULL;
  hg_id_t rpc_ = 0;
  ABT_eventual closing_ = ABT_EVENTUAL_NULL;
  std::optional<MargoBulk> bulk_;
  std::thread stream_;

  Receiver receiver_;
  std::atomic<bool> is_started_ = false;
  Workers workers_;

  std::mutex peers_mutex_;
  std::map<std::string, Address> peers_;
};

void take_request(hg_handle_t handle) {
  void* link = margo_registered_data(margo_hg_handle_get_instance(handle), margo_get_info(handle)->id);
  static_cast<MargoLink*>(link)->take_in(handle);
}
DEFINE_MARGO_RPC_HANDLER(take_request)

void MargoLink::open(const std::string& place) {
  // Halves the memory that libfabric sets aside, which is the application's loss.
  if (is_tcp_) setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 0);
  hg_init_info mercury = HG_INIT_INFO_INITIALIZER;
  mercury.na_init_info.max_unexpected_size = mercury.na_init_info.max_expected_size = kMessageBytes;
  if (place.find('[') != std::string::npos) mercury.na_init_info.addr_format = NA_ADDR_IPV6;
  mercury.request_post_init = mercury.request_post_incr = 64;
  const margo_init_info wanted{.json_config = kConfiguration, .hg_init_info = &mercury};
  margo_ = margo_init_ext(place.c_str(), MARGO_SERVER_MODE, &wanted);
  if (margo_ == MARGO_INSTANCE_NULL) return;

  // It would write a line for each retry to a peer that is not reading, and so fill the log.
  if (std::getenv("HG_LOG_LEVEL") == nullptr) HG_Set_log_level("none");

  // Else Mercury fetches as much as a request claims to have, before anyone has seen its proof.
  hg_class_t* mercury_class = margo_get_class(margo_);
  HG_Core_set_more_data_callback(
      mercury_class->core_class, [](hg_core_handle_t, hg_op_t, auto) { return HG_OVERFLOW; },
      [](hg_core_handle_t) {});
  max_frame_bytes_ =
      std::min(HG_Class_get_input_eager_size(mercury_class), HG_Class_get_output_eager_size(mercury_class)) -
      kMargoHeaderBytes;
  rpc_ = margo_provider_register_name(margo_, "headpond_call", code_frame, code_frame,
                                      _handler_for_take_request, MARGO_DEFAULT_PROVIDER_ID, ABT_POOL_NULL);
  margo_register_data(margo_, rpc_, this, nullptr);
  ABT_eventual_create(0, &closing_);
  bulk_.emplace(margo_, is_tcp_);

  hg_addr_t self = HG_ADDR_NULL;
  std::string text(512, '\0');
  hg_size_t size = text.size();
  if (margo_addr_self(margo_, &self) != HG_SUCCESS) return;
  if (margo_addr_to_string(margo_, text.data(), &size, self) == HG_SUCCESS)
    address_ = text.substr(0, text.find('\0'));
  margo_addr_free(margo_, self);
}

}  // namespace

std::unique_ptr<Link> open_link(const TransportOptions& options, uint16_t port) {
  auto link = std::make_unique<MargoLink>(options.transport.substr(options.transport.find(':') + 1),
                                          options.host, port);
  if (link->address().empty()) return nullptr;
  return link;
}

}  // namespace headpond::services
