// A writer's side: it tells a file's home what this node has changed, and gets the right to append.
#pragma once

#include "services/net/workers.h"
#include "services/sharing/contents/files.h"
#include "services/sharing/contents/messages.h"

namespace headpond::services::contents {

// Any thread may use it. A call that fails throws.
class Publisher {
 public:
  Publisher(Context& context, Files& files) : context_(context), files_(files) {}
  void stop() { workers_.stop(); }

  // With the stores to mappings of `mapped`.
  Status publish(File& file, ByteRange mapped, Deadline deadline);
  // Returns at once, and tries for as long as it may help.
  void publish_later(const FileInUse& file);

  // `change` needs only its kind and its numbers.
  Status reshape(File& file, wire::Change change, Deadline deadline);

  Status get_token(File& file, AskingCall call, Deadline deadline);
  wire::Token give_token_up(const wire::Token& recall, Deadline deadline);

 private:
  template <typename Reply, typename Request>
  Reply ask_home(File& file, Method method, Request& request, Deadline deadline);
  Status send_all(File& file, OwnCopy& copy, Deadline deadline);
  void keep_publishing(File& file);

  Context& context_;
  Files& files_;
  Workers workers_;
};

}  // namespace headpond::services::contents
