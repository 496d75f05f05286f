#include <fcntl.h>

#include <cstring>
#include <memory>
#include <vector>

#include "fs/attributes.h"
#include "fs/bridge.h"
#include "fs/description.h"
#include "services/fuse/call.h"

namespace headpond::services {
namespace {

// The kernel's __FMODE_EXEC, which it leaves in the flags of a file that it opens for execve.
constexpr int kOpenForExec = 0x20;
constexpr int kFlagsToPass = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DIRECT | O_NOATIME | O_TRUNC;

// Answers an open, or with `created` a create.
void reply_opened(const Call& call, fs::Result<fs::Description> description, fuse_file_info* info,
                  bool created) {
  if (!description) return call.reply(description.error());
  auto file = std::make_unique<OpenFile>(*description, call.system.holder, info->flags);
  info->fh = reinterpret_cast<uint64_t>(file.get());
  // Preloaded processes change files behind the kernel's back, so it must cache nothing.
  info->direct_io = 1;
  int unsent = 0;
  if (created) {
    fuse_entry_param entry{};
    if (const fs::Status status = call.describe(fs::node_of(call.session, *description), entry)) {
      file->close(call.session);
      return call.reply(status);
    }
    unsent = fuse_reply_create(call.request, &entry, info);
  } else {
    unsent = fuse_reply_open(call.request, info);
  }
  if (unsent != 0) return file->close(call.session);
  std::ignore = file.release();  // Until close_file.
}

// `permitted`: the right to open it is not in question. Even so the caller's own rights are tried first,
// because a file that is opened with privilege keeps its set-id bits when it is written.
fs::Result<fs::Description> open_as_caller(const Call& call, fs::Node start, std::string_view name, int flags,
                                           mode_t mode, bool permitted) {
  const auto attempt = [&](bool privileged) {
    fs::Credentials who = call.who;
    who.privileged = privileged;
    fs::Path path(start, name);
    return fs::open(call.session, who, call.system.holder, path, flags, mode);
  };
  const fs::Result<fs::Description> opened = attempt(call.who.uid == 0);
  return permitted && (opened.error() == EACCES || opened.error() == EPERM) ? attempt(true) : opened;
}

void open_file(fuse_req_t request, fuse_ino_t id, fuse_file_info* info) {
  const Call call(request);
  const fs::Node node = call.node(id);
  bool permitted = call.system.hand_overs.take(call.thread(), node) || call.who.privileged;
  if ((info->flags & kOpenForExec) != 0) {
    if (const fs::Status status = fs::access(call.session, call.who, node, X_OK)) return call.reply(status);
    permitted = true;  // It need not be readable.
  }
  const auto opened = open_as_caller(call, node, "", info->flags & kFlagsToPass, 0, permitted);
  call.end_lookup();
  // The name was removed or replaced after the kernel looked it up, so let it look again.
  if (opened.error() == ENOENT) return call.reply(ESTALE);
  reply_opened(call, opened, info, false);
}

void create_nameless_file(const Call& call, fs::Node directory, mode_t mode, fuse_file_info* info) {
  const int flags = (info->flags & (kFlagsToPass | O_EXCL)) | O_TMPFILE;
  reply_opened(call, open_as_caller(call, directory, "", flags, mode, call.who.privileged), info, true);
}

void create_file(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  const Call call(request);
  mode &= ALLPERMS;
  if ((info->flags & O_TMPFILE) == O_TMPFILE)
    return create_nameless_file(call, call.node(parent), mode, info);
  const int flags = (info->flags & kFlagsToPass) | O_CREAT | O_NOFOLLOW;
  const auto made = open_as_caller(call, call.node(parent), name, flags | O_EXCL, mode, call.who.privileged);
  if (made.error() != EEXIST || (info->flags & O_EXCL) != 0) return reply_opened(call, made, info, true);
  // The name has appeared since the kernel looked, so the kernel has checked nothing about it.
  const auto found = open_as_caller(call, call.node(parent), name, flags, mode, false);
  if (found.error() == EACCES || found.error() == ELOOP) return call.reply(ESTALE);
  reply_opened(call, found, info, true);
}

void close_file(fuse_req_t request, fuse_ino_t /*id*/, fuse_file_info* info) {
  const Call call(request);
  std::unique_ptr<OpenFile>(&open_file_of(info))->close(call.session);
  call.reply(0);
}

void read_bytes(fuse_req_t request, fuse_ino_t /*id*/, size_t size, off_t offset, fuse_file_info* info) {
  const Call call(request);
  thread_local std::vector<char> bytes;
  if (bytes.size() < size) bytes.resize(size);
  const iovec buffer{bytes.data(), size};
  OpenFile& file = open_file_of(info);
  // With no lock owner the kernel is filling the pages of a private mapping, which moves no offset.
  const fs::Result<size_t> count = info->lock_owner == 0
                                       ? fs::read(call.session, *file.use(), {&buffer, 1}, offset)
                                       : file.read(call.session, buffer, offset, call.thread());
  if (!count) return call.reply(count.error());
  fuse_reply_buf(request, bytes.data(), *count);
}

void write_bytes(fuse_req_t request, fuse_ino_t /*id*/, const char* bytes, size_t size, off_t offset,
                 fuse_file_info* info) {
  const Call call(request);
  const iovec buffer{const_cast<char*>(bytes), size};
  const auto write = [&] {
    return open_file_of(info).write(call.session, buffer, offset, call.thread(), info->flags);
  };
  fs::Result<size_t> count = write();
  if (count.error() == ENOSPC) {
    call.system.closings.wait();
    call.system.recent_lookups.release_all(call.session);
    count = write();
  }
  if (!count) return call.reply(count.error());
  fuse_reply_write(request, *count);
}

void flush(fuse_req_t request, fuse_ino_t /*id*/, fuse_file_info* info) {
  const Call call(request);
  call.reply(open_file_of(info).flush(call.session, info->lock_owner));
}

void sync_file(fuse_req_t request, fuse_ino_t /*id*/, int /*data_only*/, fuse_file_info* info) {
  const Call call(request);
  const fs::Status status = fs::sync(call.session, *open_file_of(info).use());
  call.reply(status);
}

void allocate(fuse_req_t request, fuse_ino_t /*id*/, int mode, off_t offset, off_t length,
              fuse_file_info* info) {
  const Call call(request);
  const fs::Status status = fs::allocate(call.session, *open_file_of(info).use(), mode, offset, length);
  call.reply(status);
}

void seek(fuse_req_t request, fuse_ino_t /*id*/, off_t offset, int whence, fuse_file_info* info) {
  const Call call(request);
  const fs::Result<uint64_t> found = open_file_of(info).seek(call.session, offset, whence);
  if (!found) return call.reply(found.error());
  fuse_reply_lseek(request, static_cast<off_t>(*found));
}

void control(fuse_req_t request, fuse_ino_t /*id*/, unsigned command, void* /*address*/, fuse_file_info* info,
             unsigned /*flags*/, const void* input, size_t input_size, size_t /*output_size*/) {
  const Call call(request);
  fs::Description description{};
  if (command == fs::kGetDescription && call.from_owner()) {
    description = open_file_of(info).share();
    fuse_reply_ioctl(request, 0, &description, sizeof description);
  } else if (command == fs::kSetDescription && input_size == sizeof description && call.from_owner()) {
    std::memcpy(&description, input, sizeof description);
    if (const fs::Status status = open_file_of(info).replace(call.session, description))
      return call.reply(status);
    fuse_reply_ioctl(request, 0, nullptr, 0);
  } else {
    call.reply(ENOTTY);
  }
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = operations.opendir = open_file;
  operations.create = create_file;
  operations.release = operations.releasedir = close_file;
  operations.read = read_bytes;
  operations.write = write_bytes;
  operations.flush = flush;
  operations.fsync = operations.fsyncdir = sync_file;
  operations.fallocate = allocate;
  operations.lseek = seek;
  operations.ioctl = control;
}

}  // namespace headpond::services
