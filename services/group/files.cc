#include "services/group/files.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>

#include "services/base/descriptor.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {

void write_private_file(const std::string& path, const std::string& contents, bool replace) {
  std::string draft = parent_path(path) + "/.draft-XXXXXX";
  Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) fail_with_errno("cannot write " + shell_quote(path));
  errno = ENOSPC;  // If the write is short.
  bool done = write(file.get(), contents.data(), contents.size()) == static_cast<ssize_t>(contents.size());
  file.close();
  if (done && replace) {
    if (rename(draft.c_str(), path.c_str()) == 0) return;
    done = false;
  } else if (done) {
    done = link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST;
  }
  const int error = errno;
  unlink(draft.c_str());
  if (!done) fail_with_errno("cannot write " + shell_quote(path), error);
}

std::string read_secret(const std::string& path) {
  constexpr size_t kMaxSecretBytes = 4096;
  const std::string what = "cannot use the secret in " + shell_quote(path);
  const std::string advice = "\nMake one with: (umask 077; head -c 32 /dev/urandom | base64 >FILE)";
  struct stat found {};
  if (stat(path.c_str(), &found) != 0) throw Failure(what + ": " + error_text(errno) + advice, kExitUsage);
  if (!S_ISREG(found.st_mode)) throw Failure(what + ": it is not a regular file" + advice, kExitUsage);
  if ((found.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw Failure(what + ": other users have access to it" + advice, kExitUsage);
  }
  const std::optional<std::string> text = read_file(path, kMaxSecretBytes);
  if (!text) throw Failure(what + ": " + error_text(errno) + advice, kExitUsage);
  if (trim(*text).size() < kMinSecretBytes) {
    throw Failure(what + ": it has fewer than " + std::to_string(kMinSecretBytes) + " bytes" + advice,
                  kExitUsage);
  }
  return std::string(trim(*text));
}

std::string draw_secret() {
  std::array<char, 32> bytes{};
  if (uninterrupted([&] { return getrandom(bytes.data(), bytes.size(), 0); }) != std::ssize(bytes)) {
    fail_with_errno("cannot draw a secret");
  }
  return in_hexadecimal({bytes.data(), bytes.size()});
}

std::string in_hexadecimal(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) text.append({kDigits[byte / 16], kDigits[byte % 16]});
  return text;
}

}  // namespace headpond::services
