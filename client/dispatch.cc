// Every hooked call comes here. Most are not ours, and leave again after a few loads.
#include "client/fork.h"
#include "client/gate.h"
#include "client/location.h"
#include "client/mappings.h"
#include "client/rules.h"
#include "client/signals.h"

namespace headpond::client {
namespace {

[[gnu::always_inline]] inline bool may_be_ours(const hook::Call& call, Operand operand,
                                               const Context& context) {
  const int descriptor = operand.descriptor < 0 ? AT_FDCWD : static_cast<int>(call.args[operand.descriptor]);
  if (operand.path < 0) return context.descriptors.knows(descriptor);

  const char* text = reinterpret_cast<const char*>(call.args[operand.path]);
  if (!can_read(text)) return context.descriptors.knows(descriptor);
  if (text[0] == '/') return skip_mount(text) != nullptr || may_be_process_link(text);
  if (descriptor != AT_FDCWD) return context.descriptors.knows(descriptor);
  if (context.directory_node.load(std::memory_order_relaxed) != fs::Node::kNone) return true;
  const uint32_t way = context.way_to_mount.load(std::memory_order_relaxed);
  return way != 0 && (way == Context::kUndiscovered || skip_way_to_mount(text, way) != nullptr);
}

[[gnu::always_inline]] inline bool needs_handler(const hook::Call& call, const Rule& rule, Context& context) {
  if (may_be_ours(call, rule.first, context)) return true;
  if (rule.second.exists() && may_be_ours(call, rule.second, context)) return true;
  if (rule.traits == 0) return false;

  DescriptorTable& table = context.descriptors;
  if ((rule.traits & Rule::kCloses) != 0) table.note_closed(call.args[0]);
  if ((rule.traits & Rule::kAlways) != 0) return true;
  if ((rule.traits & Rule::kMakesDescriptor) != 0) return table.has_spares();
  if ((rule.traits & Rule::kSeesSpares) != 0) return table.has_spares() || table.has_open();
  if ((rule.traits & Rule::kTouchesMemory) == 0) return false;
  // A shared mapping of a file that is open through FUSE is ours to make too.
  if (call.number == SYS_mmap && (call.args[3] & (MAP_SHARED | MAP_ANONYMOUS)) == MAP_SHARED) return true;
  return mappings.may_overlap(call.args[0], call.args[1]);
}

// Without FUSE any path may enter the buffer through a link, and only the kernel's answer will tell. Asking
// from here, with no more frames around the system call, keeps that cheap. Returns whether the answer stands.
[[gnu::always_inline]] inline bool kernel_has_last_word(hook::Call& call, const Rule& rule) {
  call.result = call_kernel(call);
  return !met_mount_file(Request(call, rule), call.result);
}

}  // namespace

hook::Verdict dispatch(hook::Call& call) {
  if (static_cast<unsigned long>(call.number) >= kCallCount) return hook::Verdict::kPass;
  const Rule& rule = kRules[call.number];
  if (rule.handler == nullptr) return hook::Verdict::kPass;
  do {
    if (self.vfork_parent != 0) [[unlikely]]
      follow_vfork();
    // What the volume asks of the kernel comes back here, through libc.
    if (self.frame != nullptr) return hook::Verdict::kPass;
    if (!needs_handler(call, rule, context())) {
      if (settings.mounted || rule.first.path < 0) return hook::Verdict::kPass;
      if (kernel_has_last_word(call, rule)) return hook::Verdict::kDone;
    }
    call.result = serve(call, rule);
  } while (call.result == kRestart);
  return call.result == kPassOn ? hook::Verdict::kPass : hook::Verdict::kDone;
}

long dispatch_directly(const hook::Call& call, const Rule& rule) {
  if (!process.hooked) return kPassOn;
  if (self.vfork_parent != 0) follow_vfork();
  long result = kRestart;
  while (result == kRestart)
    result = self.frame == nullptr && needs_handler(call, rule, context()) ? serve(call, rule) : kPassOn;
  return result;
}

}  // namespace headpond::client
