#include "services/sharing/locks/file_locks.h"

#include "services/sharing/contents/contents.h"
#include "services/sharing/locks/home.h"
#include "services/sharing/locks/locker.h"

namespace headpond::services {
namespace {

class BothSides : public FileLocks {
 public:
  BothSides(fs::Volume& volume, LeaseLog& log, Seats& seats, Leases& leases, Contents& contents)
      : volume_(volume),
        hints_(seats),
        locker_(volume, seats, leases,
                [&contents](fs::Node node, Deadline deadline) { return contents.publish(node, deadline); }),
        home_(volume, log, seats, leases, hints_) {}

  fs::Status answer(Inquiry& inquiry) override { return locker_.answer(inquiry); }

  void on_notice(fs::Node node, GlobalId id) override {
    if (fs::LockLeases::of(volume_, fs::Handle(volume_, node)).take_release())
      hints_.send(id.home(), locks::kReleased, id);
  }

  void on_end(fs::Node /*node*/, GlobalId id) override {
    locker_.forget(id);
    home_.forget(id);
  }

 private:
  fs::Volume& volume_;
  locks::Hints hints_;
  locks::Locker locker_;
  locks::Home home_;
};

}  // namespace

std::unique_ptr<FileLocks> FileLocks::open(fs::Volume& volume, fs::Holder /*holder*/, LeaseLog& log,
                                           Seats& seats, Leases& leases, Contents& contents) {
  return std::make_unique<BothSides>(volume, log, seats, leases, contents);
}

}  // namespace headpond::services
