#include <deque>

#include "services/net/margo_operation.h"
#include "services/net/spans.h"
#include "services/net/wire.h"

namespace headpond::services {
namespace {

// Small enough to be copied on from the cache, while the next ones arrive.
constexpr uint64_t kBounceBytes = 1 << 20;
constexpr size_t kBouncesAtOnce = 3;
constexpr size_t kSpareBounces = 8;

void cancel(Operation& read) {
  const std::lock_guard lock(read.mutex);  // Mercury frees the id only after finish().
  if (!read.is_finished) HG_Bulk_cancel(read.id);
}

}  // namespace

template <typename Spans>
MargoBulk::Region MargoBulk::region_of(const Spans& spans, hg_uint8_t access) {
  std::vector<void*> starts;
  std::vector<hg_size_t> sizes;
  for (const auto& span : spans) {
    if (span.empty()) continue;
    starts.push_back(const_cast<char*>(span.data()));
    sizes.push_back(span.size());
  }
  hg_bulk_t region = HG_BULK_NULL;
  check_mercury(margo_bulk_create(margo_, starts.size(), starts.data(), sizes.data(), access, &region));
  return {region, margo_bulk_free};
}

Loan MargoBulk::lend(const ReadSpans& spans) {
  const Region region = region_of(spans, HG_BULK_READ_ONLY);
  std::string handle(HG_Bulk_get_serialize_size(region.get(), 0), '\0');
  check_mercury(HG_Bulk_serialize(handle.data(), handle.size(), 0, region.get()));
  const std::lock_guard lock(loans_mutex_);
  const uint64_t number = ++last_loan_;
  loans_[number] = spans;
  return {pack(number, handle), {nullptr, [this, number, region](void*) {
                                   const std::lock_guard again(loans_mutex_);
                                   loans_.erase(number);
                                 }}};
}

void MargoBulk::fetch_own(std::string_view token, uint64_t offset, const WriteSpans& into) {
  uint64_t number = 0;
  unpack(token, number);
  const std::shared_lock lock(loans_mutex_);
  const auto found = loans_.find(number);
  if (found == loans_.end()) fail_for_time();
  copy_spans(part_of(found->second, offset, size_of(into)), into);
}

Operation::Reference MargoBulk::begin_read(const std::shared_ptr<hg_addr>& peer, const Region& remote,
                                           uint64_t offset, const Region& local, uint64_t size) {
  const hg_cb_t finish = [](const hg_cb_info* info) {
    Operation::finish(info->arg, info->ret);
    return HG_SUCCESS;
  };
  // Margo's own call gives no way to cancel.
  return Operation::begin({peer, remote, local}, [&](void* held, hg_op_id_t* id) {
    return HG_Bulk_transfer(margo_get_context(margo_), finish, held, HG_BULK_PULL, peer.get(), remote.get(),
                            offset, local.get(), 0, size, id);
  });
}

void MargoBulk::fetch(const std::shared_ptr<hg_addr>& peer, std::string_view token, uint64_t offset,
                      const WriteSpans& into, const Patience& patience) {
  uint64_t number = 0;
  std::string_view handle;
  unpack(token, number, handle);
  hg_bulk_t theirs = HG_BULK_NULL;
  check_mercury(margo_bulk_deserialize(margo_, &theirs, handle.data(), handle.size()));
  const Region remote(theirs, margo_bulk_free);
  if (bounces_) return fetch_bouncing(peer, remote, offset, into, patience);

  const Operation::Reference read =
      begin_read(peer, remote, offset, region_of(into, HG_BULK_WRITE_ONLY), size_of(into));
  if (read->wait(patience)) return check_mercury(read->result);
  cancel(*read);
  read->wait({Deadline::max()});  // A fabric ends a read by itself when its peer is silent.
  fail_for_time();
}

std::shared_ptr<MargoBulk::Bounce> MargoBulk::take_bounce() {
  if (const std::lock_guard lock(spare_mutex_); !spare_.empty()) {
    std::shared_ptr<Bounce> bounce = std::move(spare_.back());
    spare_.pop_back();
    return bounce;
  }
  auto bounce = std::make_shared<Bounce>(Bounce{std::vector<char>(kBounceBytes)});
  bounce->region = region_of(WriteSpans{bounce->bytes}, HG_BULK_WRITE_ONLY);
  return bounce;
}

void MargoBulk::fetch_bouncing(const std::shared_ptr<hg_addr>& peer, const Region& remote, uint64_t offset,
                               const WriteSpans& into, const Patience& patience) {
  const uint64_t size = size_of(into);
  std::deque<std::pair<Operation::Reference, std::shared_ptr<Bounce>>> reads;
  const std::shared_ptr<void> cancelling(nullptr, [&](void*) {
    for (const auto& [read, bounce] : reads) cancel(*read);
  });
  for (uint64_t asked = 0, done = 0; done < size; done += kBounceBytes) {
    for (; asked < size && reads.size() < kBouncesAtOnce; asked += kBounceBytes) {
      const std::shared_ptr<Bounce> bounce = take_bounce();
      const Region local(bounce, bounce->region.get());  // So the read keeps the bytes too.
      reads.emplace_back(
          begin_read(peer, remote, offset + asked, local, std::min(kBounceBytes, size - asked)), bounce);
    }
    const auto [read, bounce] = reads.front();
    if (!read->wait(patience)) fail_for_time();
    check_mercury(read->result);
    copy_spans({{bounce->bytes.data(), kBounceBytes}}, part_of(into, done, kBounceBytes));
    reads.pop_front();
    if (const std::lock_guard lock(spare_mutex_); spare_.size() < kSpareBounces) spare_.push_back(bounce);
  }
}

}  // namespace headpond::services
