#include "services/sharing/contents/locator.h"

#include "services/sharing/contents/messages.h"

namespace headpond::services::contents {
namespace {

constexpr uint64_t kWindowBytes = 256 << 20;
constexpr size_t kMaxKeptPieces = 65536, kMaxKeptWindows = 256;  // Of one file.

bool holds(const Window& window, uint64_t offset, uint64_t version) {
  return window.standing.version >= version && window.range.first <= offset && offset < window.range.end;
}

void keep(File& file, const std::shared_ptr<const Window>& window) {
  const std::lock_guard lock(file.reading);
  file.windows.push_front(window);
  size_t pieces = 0, windows = 0;
  file.windows.remove_if([&](const std::shared_ptr<const Window>& kept) {
    pieces += kept->pieces.entries().size();
    return kept->standing.version < window->standing.version || pieces > kMaxKeptPieces ||
           ++windows > kMaxKeptWindows;
  });
}

}  // namespace

Ranges holes_of(const Window& window, ByteRange range) {
  Ranges holes;
  window.pieces.subtract(overlap(range, window.range), holes, [](const Origin&) { return true; });
  return holes;
}

void Locator::install(Node node, std::string_view description) {
  files_.adopt(node, read(parse_message<wire::Map>(description).standing()));
  OwnCopy(context_.volume, node).note_lease();
  const std::lock_guard lock(mutex_);
  description_of(node).node = node;
  description_of(node).map = description;
}

std::shared_ptr<const Window> Locator::find(File& file, uint64_t offset, uint64_t version) {
  {
    const std::lock_guard lock(file.reading);
    for (const std::shared_ptr<const Window>& window : file.windows) {
      if (holds(*window, offset, version)) return window;
    }
  }
  const std::lock_guard lock(mutex_);
  Description& description = description_of(file.node);
  if (description.node != file.node) return nullptr;
  description.node = Node::kNone;
  auto window = std::make_shared<const Window>(read(parse_message<wire::Map>(description.map)));
  keep(file, window);
  return holds(*window, offset, version) ? window : nullptr;
}

std::shared_ptr<const Window> Locator::window_at(File& file, uint64_t offset, Deadline deadline) {
  auto window = find(file, offset, OwnCopy(context_.volume, file.node).version());
  return window ? window : ask_home(file, offset, deadline);
}

std::shared_ptr<const Window> Locator::ask_home(File& file, uint64_t offset, Deadline deadline) {
  wire::Part part;
  write(file.id, *part.mutable_file());
  part.set_first(offset);
  part.set_end(offset + kWindowBytes);
  const auto map =
      context_.seats.call<wire::Map>(file.id.home(), kLocate, part, files_.options(file, deadline));
  if (map.error() != 0)
    fail_with_errno("the home of a shared file cannot say where its bytes are", map.error());
  auto window = std::make_shared<const Window>(read(map));
  if (!holds(*window, offset, 0)) refuse_message();
  files_.adopt(file.node, window->standing);
  keep(file, window);
  return window;
}

Status Locator::seek(File& file, uint64_t& offset, bool data, Deadline deadline) {
  OwnCopy copy(context_.volume, file.node);
  if (offset >= copy.size()) return ENXIO;
  if (const std::lock_guard lock(file.mutex); !file.pages.empty()) file.pages.collect(copy, kWholeFile);
  while (offset < copy.size()) {
    // First, since what is published meanwhile is then in the map.
    const ByteRange own = copy.next_unpublished(offset);
    const std::shared_ptr<const Window> window = window_at(file, offset, deadline);
    ByteRange next{window->range.end, window->range.end};
    window->pieces.for_each({offset, window->range.end}, [&](ByteRange part, const Origin& /*origin*/) {
      next = part;
      return false;
    });
    if (own.first < next.first) next = own;
    if ((next.first <= offset) == data) return 0;
    offset = data ? next.first : next.end;
  }
  offset = copy.size();
  return data ? ENXIO : 0;
}

}  // namespace headpond::services::contents
