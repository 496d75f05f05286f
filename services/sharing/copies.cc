#include "services/sharing/copies.h"

#include <dirent.h>

namespace headpond::services {
namespace {

fs::Node open_root(fs::Volume& volume) {
  const fs::Result<fs::Node> root = fs::open_shared_tree(session_of(volume));
  if (root) return *root;
  if (root.error() == EEXIST) {
    throw Failure("cannot make the shared tree: the pool already has something named " +
                  std::string(fs::kSharedRootName) + "\nStart it without --shared, and rename that.");
  }
  fail_with_errno("cannot make the shared tree", root.error());
}

void set_times(leases::Times& to, fs::Times times) {
  to.set_modified(times.modified);
  to.set_changed(times.changed);
}

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= fs::kMaxNameBytes && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == name.npos;
}

}  // namespace

Copies::Copies(fs::Volume& volume) : volume_(volume), root_(open_root(volume)), reserve_(volume) {
  for (const fs::Node node : fs::list_kept(volume)) {
    if (node == root_ || fs::Handle(volume, node).inode->global_number.get() == fs::Inode::kMadeHere)
      continue;
    copies_[fs::global_id(volume, node)] = node;
    drop_if_unused(node);
  }
}

void Copies::set_root_home(Seat heir, bool has_root_names) {
  fs::sharing_of(volume_).root_heir.set(heir);
  has_root_names_ = has_root_names;
  root_home_ = heir;
}

size_t Copies::count() const {
  const std::lock_guard lock(mutex_);
  return copies_.size();
}

fs::Node Copies::find(GlobalId id) const {
  if (is_own(id)) return find_locked(id);
  const std::lock_guard lock(mutex_);
  return find_locked(id);
}

fs::Node Copies::find_locked(GlobalId id) const {
  if (id == fs::kSharedRootId) return root_;
  if (is_own(id)) return fs::find_own(volume_, id);
  const auto found = copies_.find(id);
  return found == copies_.end() ? fs::Node::kNone : found->second;
}

// Requires the mutex.
fs::Node Copies::find_or_make(GlobalId id, uint8_t type) {
  fs::Node node = find_locked(id);
  if (node != fs::Node::kNone || is_own(id)) return node;
  require(reserve_.with_room([&] {
    const fs::Result<fs::Node> made = fs::make_copy(session(), id, type);
    if (made) node = *made;
    return made.error();
  }));
  return copies_[id] = node;
}

// Requires the mutex. A copy that only stood for a name goes with it.
void Copies::drop_if_unused(fs::Node node) {
  if (node == fs::Node::kNone) return;
  const auto found = copies_.find(fs::global_id(volume_, node));
  if (found != copies_.end() && fs::discard(session(), found->second, false) == 0) copies_.erase(found);
}

void Copies::make_known(fs::Node node) { require(fs::make_known(session(), node)); }

fs::Status Copies::discard(fs::Node node, GlobalId id) {
  const std::lock_guard lock(mutex_);
  const fs::Status status = fs::discard(session(), node, true);
  if (status == 0) copies_.erase(id);
  return status;
}

leases::Name Copies::read_name(fs::Node directory, const std::string& name) const {
  leases::Name value;
  value.set_text(name);
  if (const auto found = fs::read_name(session(), directory, name)) {
    set_id(*value.mutable_inode(), found->id);
    value.set_type(found->type);
  }
  return value;
}

void Copies::read_names(fs::Node directory, NameList& names) const {
  for (const std::string& name : fs::list_names(session(), directory)) names.Add(read_name(directory, name));
}

leases::Name Copies::lost_name(const std::string& name, uint8_t type, uint64_t serial) {
  leases::Name value;
  value.set_text(name);
  value.set_type(type == DT_UNKNOWN ? uint8_t{DT_REG} : type);
  constexpr uint64_t kHighestBit = fs::kSharedRootNumber / 2;
  set_id(*value.mutable_inode(),
         {kHighestBit | (std::hash<std::string>()(name) ^ serial) % kHighestBit, serial});
  return value;
}

void Copies::put_name(fs::Node directory, const leases::Name& name) {
  if (!is_name(name.text())) throw LeaseRefusal{EIO};
  const GlobalId id = to_id(name.inode());
  if (const auto here = fs::read_name(session(), directory, name.text())) {
    if (name.has_inode() && here->id == id) return;
    withdraw(directory, name.text());
  }
  if (!name.has_inode()) return;
  const std::lock_guard lock(mutex_);
  const auto put = [&](GlobalId inode) {
    const fs::Node node = find_or_make(inode, name.type());
    const fs::Status status =
        reserve_.with_room([&] { return fs::put_entry(session(), directory, name.text(), node); });
    if (status != 0) drop_if_unused(node);
    return status;
  };
  fs::Status status = put(id);
  // A lost node took part of a change with it.
  if (status == ENOENT || status == EEXIST)
    status = put(to_id(lost_name(name.text(), name.type(), id.life).inode()));
  require(status);
}

void Copies::withdraw(fs::Node directory, const std::string& name) {
  const std::lock_guard lock(mutex_);
  drop_if_unused(fs::withdraw_entry(session(), directory, name));
}

void Copies::set_right(fs::Node directory, std::string_view name, Right right) {
  const std::lock_guard lock(rights_mutex_);
  fs::NameTables(volume_, directory, name).set_right(right);
  if (right != Right::kWrite) fs::sharing_of(volume_).recalls.fetch_add(1);
}

void Copies::clear_rights() {
  const std::lock_guard lock(rights_mutex_);
  for (fs::Shared<uint64_t>& right : fs::NameTables::rights_of(volume_)) right.set(0);
  fs::sharing_of(volume_).recalls.fetch_add(1);
}

void Copies::read_attributes(fs::Node node, leases::Attributes& attributes) const {
  fs::LeasedAttributes own;
  require(fs::read_attributes(session(), node, own));
  attributes.set_mode(own.mode);
  attributes.set_links(own.links);
  attributes.set_uid(own.uid);
  attributes.set_gid(own.gid);
  attributes.set_device(own.device);
  attributes.set_accessed(own.accessed);
  attributes.set_born(own.born);
  set_times(*attributes.mutable_times(), own.times);
  attributes.set_target(std::move(own.target));
  attributes.set_xattrs(std::move(own.xattrs));
  const fs::Handle parent(volume_, own.parent);
  if (!parent.alive() || !fs::is_shared(parent)) return;
  const GlobalId id = fs::global_id(volume_, own.parent);
  if (parent.alive()) set_id(*attributes.mutable_parent(), id);
}

void Copies::put_attributes(fs::Node node, const leases::Attributes& attributes) {
  fs::LeasedAttributes own{.mode = attributes.mode(),
                           .links = attributes.links(),
                           .uid = attributes.uid(),
                           .gid = attributes.gid(),
                           .device = attributes.device(),
                           .accessed = attributes.accessed(),
                           .born = attributes.born(),
                           .times = to_times(attributes.times()),
                           .target = attributes.target(),
                           .xattrs = attributes.xattrs()};
  if (attributes.has_parent()) {
    const GlobalId id = to_id(attributes.parent());
    const std::lock_guard lock(mutex_);
    own.parent = find_or_make(id, DT_DIR);
    if (!is_own(id)) make_known(own.parent);  // So that it lasts.
  }
  require(reserve_.with_room([&] { return fs::put_attributes(session(), node, own); }));
}

uint32_t Copies::read_summary(fs::Node directory, leases::Times& times) const {
  fs::LeasedAttributes own;
  require(fs::read_attributes(session(), directory, own));
  set_times(times, own.times);
  return std::max(own.links, 2U) - 2;
}

}  // namespace headpond::services
