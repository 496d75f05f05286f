#include "services/site/custody.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/grant/grant.h"
#include "services/persistent/terms.h"
#include "services/site/claims.h"
#include "services/site/device.h"
#include "services/site/kept.h"

namespace headpond::services {
namespace {

std::string grant_of(const std::string& pool_path) {
  return "persistent-" + base_name(parent_path(pool_path));
}

bool copy_data(int from, int to, off_t size) {
  for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
    const off_t end = lseek(from, at, SEEK_HOLE);
    if (end < 0 || lseek(to, at, SEEK_SET) < 0) return false;
    while (at < end) {
      if (sendfile(to, from, &at, end - at) <= 0) return false;
    }
  }
  return errno == ENXIO && ftruncate(to, size) == 0 && fsync(to) == 0;
}

// Its last owner may have linked it elsewhere. The bytes move to a new file, and those names keep an empty
// one.
void shed_links(const std::string& path) {
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode) || found.st_nlink == 1) return;
  const std::string draft = path + ".new";
  const Descriptor from(open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  const Descriptor to(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  const Descriptor directory(open(parent_path(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (from && to && copy_data(from.get(), to.get(), found.st_size) &&
      rename(draft.c_str(), path.c_str()) == 0) {
    if (fsync(directory.get()) == 0) std::ignore = ftruncate(from.get(), 0);
    return;
  }
  // A link gives no more rights than the pool's own name, so the buffer stays usable.
  tell_user(fmt::format("cannot part {} from its other links: {}", shell_quote(path), error_text(errno)));
  unlink(draft.c_str());
}

// While root owns it, nobody can put back what is removed.
void give_file(const std::string& path, uid_t uid, gid_t gid, mode_t mode) {
  const char* file = path.c_str();
  const bool is_bare =
      lchown(file, 0, 0) == 0 &&
      (lremovexattr(file, "system.posix_acl_access") == 0 || errno == ENODATA || errno == EOPNOTSUPP) &&
      chmod(file, 0600) == 0;
  if (is_bare) shed_links(path);
  if (!is_bare || lchown(file, uid, gid) != 0 || chmod(file, mode) != 0)
    fail_with_errno("cannot hand over " + shell_quote(path));
}

}  // namespace

Account verifier_account(const Site& site) {
  const passwd* account = getpwnam(site.verifier_account.c_str());
  if (account != nullptr && account->pw_uid != 0 && account->pw_gid != 0)
    return {account->pw_name, account->pw_uid, account->pw_gid};
  throw Failure(
      fmt::format("the verifier's account {} {}\n"
                  "An administrator has to make one that has no rights, and name it as verifier-account.",
                  shell_quote(site.verifier_account),
                  account == nullptr ? "does not exist" : "has root's user or group"));
}

Occupant tenant_of(const Slot& slot) {
  return {.id = fmt::format("{}/{}", slot.job, slot.name),
          .description = fmt::format("job {}", slot.job),
          .uid = static_cast<uid_t>(slot.uid),
          .groups = groups_of(slot.user, slot.gid),
          .since = seconds_now()};
}

Custody::Custody(const Site& site, const SitePool& pool)
    : site_(site), pool_(pool), directory_(pool.path + "/" + kStoreName), store_(directory_, *this) {}

std::vector<Entry> Custody::entries() const {
  std::vector<Entry> entries;
  if (!is_roots_directory(pool_.path) || !is_roots_directory(directory_)) return entries;
  for (const std::string& name : store_.names()) carry_on_after([&] { entries.push_back(store_.get(name)); });
  return entries;
}

// A job's directory in /run goes with its epilog, with a collection that finds it ended, or with a reboot.
bool Custody::is_alive(const Occupant& tenant) {
  const size_t slash = tenant.id.find('/');
  const std::string directory = run_directory(parse_number(tenant.id.substr(0, slash)));
  return access((directory + "/record").c_str(), F_OK) == 0 &&
         Slot::read(directory).name == tenant.id.substr(slash + 1);
}

void Custody::give(const std::string& path, Party party, const Entry& entry) {
  const Account verifier = verifier_account(site_);
  const uid_t writer = entry.writer ? entry.writer->uid : 0;
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0) fail_with_errno("cannot find " + shell_quote(path));
  if (S_ISLNK(found.st_mode)) {
    attach_device(pool_.device);
    if (party == Party::kWriter) return give_grant(grant_of(path), {writer, verifier.gid, true});
    return give_grant(grant_of(path), party == Party::kReaders ? Grantee::readers(std::nullopt, entry.group)
                                                               : Grantee::writer(verifier.uid));
  }
  switch (party) {
    case Party::kVerifier: return give_file(path, verifier.uid, 0, S_ISDIR(found.st_mode) ? 0700 : 0600);
    case Party::kWriter: return give_file(path, writer, verifier.gid, 0640);
    case Party::kWriterAlone: return give_file(path, writer, 0, 0600);
    case Party::kReaders: return give_file(path, 0, entry.group, 0440);
  }
}

void Custody::make_pool(const std::string& path, const Entry& entry) {
  if (pool_.device.empty()) return Custodian::make_pool(path, entry);
  make_pool_on_device(pool_.device, grant_of(path), entry.size_bytes, path);
}

void Custody::remove_pool(const std::string& path) {
  if (!pool_.device.empty()) remove_pool_on_device(pool_.device, grant_of(path), path);
}

VerifierOutcome Custody::run_verifier(const std::vector<std::string>& arguments) {
  const Outcome outcome = run_as(verifier_account(site_), arguments, site_.drain_seconds);
  if (outcome.late)
    throw Failure("the verifier took more than the site's drain-deadline of " +
                  format_duration(site_.drain_seconds));
  return {outcome.status, outcome.output};
}

}  // namespace headpond::services
