// The gRPC back end: one unary method, whose messages are frames. It uses gRPC's core, which needs no
// generated code and no second protobuf runtime in the daemon.
//
// gRPC may hold on to what it sends after a call has been cancelled, so it is never given a caller's memory.
#include <grpc/byte_buffer.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/time.h>
#include <malloc.h>

#include <array>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "services/net/link.h"

namespace headpond::services {
namespace {

constexpr const char* kMethodPath = "/headpond.Node/Call";
constexpr size_t kSpareThreads = 4;
constexpr auto kIdleTime = std::chrono::seconds(5);
constexpr size_t kMemoryQuotaBytes = 512 << 20;

gpr_timespec forever() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

gpr_timespec time_of(Deadline deadline) {
  const std::chrono::nanoseconds left = deadline - std::chrono::steady_clock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

grpc_arg argument(const char* key, int value) {
  return {GRPC_ARG_INTEGER, const_cast<char*>(key), {.integer = value}};
}

std::string_view view_of(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

using Buffer = std::shared_ptr<grpc_byte_buffer>;

Buffer buffer_of(std::string frame) {
  auto* kept = new std::string(std::move(frame));
  grpc_slice slice = grpc_slice_new_with_user_data(
      kept->data(), kept->size(), [](void* text) { delete static_cast<std::string*>(text); }, kept);
  Buffer buffer(grpc_raw_byte_buffer_create(&slice, 1), grpc_byte_buffer_destroy);
  grpc_slice_unref(slice);
  return buffer;
}

// Takes the buffer, which may be null.
Received received_from(grpc_byte_buffer* buffer) {
  if (buffer == nullptr) return {};
  Received received{.owner = Buffer(buffer, grpc_byte_buffer_destroy)};
  const grpc_slice_buffer& slices = buffer->data.raw.slice_buffer;
  received.pieces.reserve(slices.count);
  for (const grpc_slice& slice : std::span(slices.slices, slices.count))
    received.pieces.push_back(view_of(slice));
  return received;
}

struct Metadata : grpc_metadata_array {
  Metadata() : grpc_metadata_array{} {}
  Metadata(const Metadata&) = delete;
  ~Metadata() { grpc_metadata_array_destroy(this); }
};

// A call to this server, from when it is asked for until its answer has left. It is its own tag.
struct Arrival {
  enum class Stage { kAwaited, kAwaitedStray, kAnswered } stage;
  grpc_call* call = nullptr;
  gpr_timespec deadline{};
  Metadata metadata;
  grpc_call_details details{};
  grpc_byte_buffer* request = nullptr;
  Buffer reply;
  int cancelled = 0;

  ~Arrival() {
    if (stage == Stage::kAwaitedStray) grpc_call_details_destroy(&details);
    if (request != nullptr) grpc_byte_buffer_destroy(request);
    if (call != nullptr) grpc_call_unref(call);
  }
};

class GrpcLink final : public Link {
 public:
  GrpcLink(const std::string& host, uint16_t port) {
    grpc_resource_quota* quota = grpc_resource_quota_create("headpond");
    grpc_resource_quota_resize(quota, kMemoryQuotaBytes);
    std::array arguments = {
        argument(GRPC_ARG_ALLOW_REUSEPORT, 0),  // Or two daemons could share a port.
        argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxFrameBytes),
        argument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 2 * kMaxHandlerThreads),
        argument(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        argument(GRPC_ARG_ENABLE_CHANNELZ, 0),
        grpc_arg{GRPC_ARG_POINTER,
                 const_cast<char*>(GRPC_ARG_RESOURCE_QUOTA),
                 {.pointer = {quota, grpc_resource_quota_arg_vtable()}}}};
    const grpc_channel_args list{arguments.size(), arguments.data()};
    server_ = grpc_server_create(&list, nullptr);
    grpc_resource_quota_unref(quota);
    grpc_server_register_completion_queue(server_, queue_, nullptr);
    method_ = grpc_server_register_method(server_, kMethodPath, nullptr,
                                          GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER, 0);
    grpc_server_credentials* plain = grpc_insecure_server_credentials_create();
    const int bound = grpc_server_add_http2_port(server_, host_and_port(host, port).c_str(), plain);
    grpc_server_credentials_release(plain);
    if (bound > 0) address_ = GrpcLink::address_of(host, bound);
  }

  ~GrpcLink() override {
    grpc_server_destroy(server_);
    grpc_completion_queue_shutdown(queue_);
    while (next(forever()).type != GRPC_QUEUE_SHUTDOWN) {
    }
    grpc_completion_queue_destroy(queue_);
  }

  void start(Receiver receiver) override {
    receiver_ = std::move(receiver);
    grpc_server_start(server_);
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < kSpareThreads; ++i) await(Arrival::Stage::kAwaited);
    await(Arrival::Stage::kAwaitedStray);
    add_thread();
  }

  void stop() override {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    grpc_server_shutdown_and_notify(server_, queue_, this);
    grpc_server_cancel_all_calls(server_);
    changed_.wait(lock, [&] { return is_shut_down_ && arrivals_ == 0; });
    grpc_completion_queue_shutdown(queue_);
    changed_.wait(lock, [&] { return threads_ == 0; });
  }

  std::string address() const override { return address_; }
  std::string address_of(const std::string& host, uint16_t port) const override {
    return "grpc://" + host_and_port(host, port);
  }
  size_t max_frame_bytes() const override { return kMaxFrameBytes; }

  Received exchange(const std::string& address, std::string frame, const Patience& patience) override {
    const Channel channel = channel_to(address);
    grpc_completion_queue* queue = grpc_completion_queue_create_for_pluck(nullptr);
    grpc_call* call =
        grpc_channel_create_call(channel.get(), nullptr, GRPC_PROPAGATE_DEFAULTS, queue,
                                 grpc_slice_from_static_string(kMethodPath), nullptr, forever(), nullptr);
    const Buffer request = buffer_of(std::move(frame));
    Metadata first, last;
    grpc_byte_buffer* reply = nullptr;
    grpc_status_code status = GRPC_STATUS_UNKNOWN;
    grpc_slice details = grpc_empty_slice();
    std::array<grpc_op, 6> steps{{{GRPC_OP_SEND_INITIAL_METADATA},
                                  {GRPC_OP_SEND_MESSAGE},
                                  {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
                                  {GRPC_OP_RECV_INITIAL_METADATA},
                                  {GRPC_OP_RECV_MESSAGE},
                                  {GRPC_OP_RECV_STATUS_ON_CLIENT}}};
    steps[1].data.send_message.send_message = request.get();
    steps[3].data.recv_initial_metadata.recv_initial_metadata = &first;
    steps[4].data.recv_message.recv_message = &reply;
    steps[5].data.recv_status_on_client = {&last, &status, &details, nullptr};
    const bool in_time =
        grpc_call_start_batch(call, steps.data(), steps.size(), call, nullptr) != GRPC_CALL_OK ||
        finish(call, queue, patience);

    const std::string why(view_of(details));
    Received received = received_from(reply);
    grpc_slice_unref(details);
    grpc_call_unref(call);
    grpc_completion_queue_destroy(queue);
    if (status == GRPC_STATUS_OK) return received;
    // A new connection owes nothing to the back-off of gRPC or of TCP, so a peer is reached once it is back.
    forget(address, channel);
    if (!in_time) fail_for_time();
    throw CallFailure(status == GRPC_STATUS_RESOURCE_EXHAUSTED ? CallFailure::Kind::kRefused
                                                               : CallFailure::Kind::kUnreachable,
                      why.find("Connection refused") != std::string::npos ? "nothing listens there" : why);
  }

 private:
  using Channel = std::shared_ptr<grpc_channel>;

  // Returns whether it ended by itself.
  static bool finish(grpc_call* call, grpc_completion_queue* queue, const Patience& patience) {
    while (grpc_completion_queue_pluck(queue, call, time_of(patience.next_look()), nullptr).type ==
           GRPC_QUEUE_TIMEOUT) {
      if (!patience.has_ended()) continue;
      grpc_call_cancel(call, nullptr);
      grpc_completion_queue_pluck(queue, call, forever(), nullptr);
      return false;
    }
    return true;
  }

  Channel channel_to(const std::string& address) {
    constexpr std::string_view kScheme = "grpc://";
    if (!address.starts_with(kScheme)) {
      throw CallFailure(CallFailure::Kind::kRefused,
                        "it uses another transport\nGive every node the same --transport.");
    }
    const std::lock_guard lock(channels_mutex_);
    Channel& channel = channels_[address];
    if (channel) return channel;
    std::array arguments = {argument(GRPC_ARG_ENABLE_HTTP_PROXY, 0), argument(GRPC_ARG_ENABLE_RETRIES, 0),
                            argument(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
                            argument(GRPC_ARG_ENABLE_CHANNELZ, 0),
                            argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kMaxFrameBytes)};
    const grpc_channel_args list{arguments.size(), arguments.data()};
    const std::string place = address.substr(kScheme.size());
    grpc_channel_credentials* plain = grpc_insecure_credentials_create();
    channel.reset(
        grpc_channel_create(((place.starts_with('[') ? "ipv6:" : "ipv4:") + place).c_str(), plain, &list),
        grpc_channel_destroy);
    grpc_channel_credentials_release(plain);
    return channel;
  }

  void forget(const std::string& address, const Channel& channel) {
    const std::lock_guard lock(channels_mutex_);
    const auto found = channels_.find(address);
    if (found != channels_.end() && found->second == channel) channels_.erase(found);
  }

  grpc_event next(gpr_timespec deadline) { return grpc_completion_queue_next(queue_, deadline, nullptr); }

  // These two require the mutex.

  void await(Arrival::Stage stage) {
    if (is_stopping_) return;
    ++arrivals_;
    auto* arrival = new Arrival{stage};
    if (stage == Arrival::Stage::kAwaited) {
      grpc_server_request_registered_call(server_, method_, &arrival->call, &arrival->deadline,
                                          &arrival->metadata, &arrival->request, queue_, queue_, arrival);
    } else {
      grpc_call_details_init(&arrival->details);
      grpc_server_request_call(server_, &arrival->call, &arrival->details, &arrival->metadata, queue_, queue_,
                               arrival);
    }
  }

  void add_thread() {
    try {
      std::thread([this] { work(); }).detach();
      ++threads_;
    } catch (const std::system_error&) {
      if (threads_ == 0) throw;  // Else requests wait for those that there are.
    }
  }

  // The thread that finds a request runs it, and sees to it that another is looking for the next.
  void work() {
    for (;;) {
      const grpc_event event = next(time_of(deadline_in(kIdleTime)));
      std::unique_lock lock(mutex_);
      if (event.type == GRPC_QUEUE_SHUTDOWN || (event.type == GRPC_QUEUE_TIMEOUT && threads_ - busy_ > 2)) {
        --threads_;
        return changed_.notify_all();
      }
      if (event.type == GRPC_QUEUE_TIMEOUT) continue;
      if (event.tag == this) {
        is_shut_down_ = true;
      } else {
        advance(static_cast<Arrival*>(event.tag), event.success != 0, lock);
      }
      if (is_stopping_) changed_.notify_all();
    }
  }

  void advance(Arrival* arrival, bool succeeded, std::unique_lock<std::mutex>& lock) {
    if (arrival->stage != Arrival::Stage::kAnswered) await(arrival->stage);
    if (succeeded && arrival->stage == Arrival::Stage::kAwaited) {
      if (++busy_ == threads_ && threads_ < kMaxHandlerThreads) add_thread();
      lock.unlock();
      const bool is_leaving = answer(*arrival);
      lock.lock();
      --busy_;
      if (is_leaving) return;
    } else if (succeeded && arrival->stage == Arrival::Stage::kAwaitedStray) {
      grpc_call_cancel_with_status(arrival->call, GRPC_STATUS_UNIMPLEMENTED, "no such method", nullptr);
    }
    delete arrival;
    --arrivals_;
  }

  bool answer(Arrival& arrival) {
    arrival.reply = buffer_of(receiver_(received_from(std::exchange(arrival.request, nullptr))));
    arrival.stage = Arrival::Stage::kAnswered;
    std::array<grpc_op, 4> steps{{{GRPC_OP_SEND_INITIAL_METADATA},
                                  {GRPC_OP_SEND_MESSAGE},
                                  {GRPC_OP_SEND_STATUS_FROM_SERVER},
                                  {GRPC_OP_RECV_CLOSE_ON_SERVER}}};
    steps[1].data.send_message.send_message = arrival.reply.get();
    steps[2].data.send_status_from_server = {0, nullptr, GRPC_STATUS_OK, nullptr};
    steps[3].data.recv_close_on_server.cancelled = &arrival.cancelled;
    return grpc_call_start_batch(arrival.call, steps.data(), steps.size(), &arrival, nullptr) == GRPC_CALL_OK;
  }

  grpc_completion_queue* const queue_ = grpc_completion_queue_create_for_next(nullptr);
  grpc_server* server_ = nullptr;
  void* method_ = nullptr;
  std::string address_;
  Receiver receiver_;

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t threads_ = 0;
  size_t busy_ = 0;
  size_t arrivals_ = 0;
  bool is_stopping_ = false;
  bool is_shut_down_ = false;

  std::mutex channels_mutex_;
  std::map<std::string, Channel> channels_;
};

}  // namespace

std::unique_ptr<Link> open_link(const TransportOptions& options, uint16_t port) {
  static std::once_flag once;
  std::call_once(once, [] {
    // Each MiB of bulk data gets buffers of its own. Given back to the kernel, they would halve its speed.
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    grpc_init();
  });
  auto link = std::make_unique<GrpcLink>(options.host, port);
  if (link->address().empty()) return nullptr;
  return link;
}

}  // namespace headpond::services
