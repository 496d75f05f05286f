#include "services/spread/unpacker.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "services/base/system.h"
#include "services/spread/paths.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxWaitingFiles = 1024;

bool has_type_for(const wire::Step& step) {
  const mode_t type = step.facts().mode() & S_IFMT;
  switch (step.kind()) {
    case wire::Step::TREE:
    case wire::Step::DIRECTORY: return type == S_IFDIR;
    case wire::Step::FILE: return type == S_IFREG;
    case wire::Step::SPECIAL:
      return type == S_IFLNK || type == S_IFIFO || type == S_IFSOCK || type == S_IFCHR || type == S_IFBLK;
    default: return true;
  }
}

}  // namespace

struct Unpacker::File {
  File(Item its_item, std::string its_path) : item(std::move(its_item)), path(std::move(its_path)) {}

  const Item item;
  const std::string path;
  Draft draft{item};
  Store::Version version;
  Opened facts;
  Opened copy;
  uint64_t written_to = 0;
};

Opened Unpacker::Told::open_facts(const wire::Facts& facts) {
  return {*this, std::bit_cast<Handle>(new wire::Facts(facts))};
}

Status Unpacker::Told::close(Handle handle) {
  delete std::bit_cast<wire::Facts*>(handle);
  return 0;
}

Status Unpacker::Told::get_attributes(Handle handle, std::vector<Attribute>& attributes) {
  attributes = attributes_in(*std::bit_cast<wire::Facts*>(handle));
  return 0;
}

Status Unpacker::Told::read_link(Handle /*directory*/, Name /*name*/, std::string& target) {
  target = link_target;
  return target.find('\0') == std::string::npos ? 0 : EINVAL;
}

Unpacker::Unpacker(const TransferContext& model, Tally& tally)
    : context_{told_, model.to, tally, model.ledger, model.throttle, model.direction, model.identity} {}

Unpacker::~Unpacker() { end_route(); }

bool Unpacker::unpack(const wire::Steps& steps, std::span<const char> data) {
  const bool is_sound =
      std::ranges::all_of(steps.steps(), [&](const wire::Step& step) { return take(step, data); });
  publish();
  return is_sound;
}

bool Unpacker::take(const wire::Step& step, std::span<const char>& data) {
  if (!wire::Step::Kind_IsValid(step.kind()) || !has_type_for(step)) return false;
  if (step.kind() == wire::Step::DATA) {
    if (step.length() > data.size()) return false;
    const uint64_t size = file_ ? file_->version.attributes.st_size : 0;
    if (file_ && (step.offset() > size || step.length() > size - step.offset())) return false;
    if (file_) write(step.offset(), data.first(step.length()));
    data = data.subspan(step.length());
    return true;
  }
  if (step.kind() == wire::Step::WHOLE) {
    if (file_) complete_file();
    return true;
  }
  file_.reset();
  if (step.kind() == wire::Step::TREE || step.kind() == wire::Step::PLACE) {
    if (!is_buffer_path(step.path())) return false;
    begin_route(step);
    return true;
  }
  if (levels_.empty()) return true;  // The route has failed here.
  if (single_ ? !step.path().empty() : step.path() == "." || !is_buffer_path(step.path())) return false;
  std::optional<Item> item = item_at(step.path());
  if (!item) return true;  // So has its directory.
  const Store::Version version = version_in(step.facts());
  if (step.kind() == wire::Step::DIRECTORY) {
    make_directory(*item, step);
  } else if (step.kind() == wire::Step::FILE) {
    begin_file(std::move(*item), step);
  } else if (step.kind() == wire::Step::SPECIAL) {
    told_.link_target = step.facts().target();
    if (copy_special(*item, version)) note_made(step.path(), version);
  } else {
    if (!linkable_.contains(step.facts().target())) publish();
    if (linkable_.contains(step.facts().target())) {
      copy_as_link(*item, version, *top_.handle, step.facts().target());
    } else {
      item->fail("it is another name of a file that could not be copied");
    }
  }
  return true;
}

void Unpacker::begin_route(const wire::Step& step) {
  end_route();
  Store& to = context_.to;
  const bool is_tree = step.kind() == wire::Step::TREE;
  std::string destination = step.path();
  Status status = to.resolve(destination);
  if (status == 0 && !is_tree && destination == ".") status = EISDIR;
  const std::string path = is_tree ? destination : directory_of(destination);
  DirectoryPair::Side copy;
  if (status == 0) status = open_side(to, path, true, top_);
  if (status == 0) status = open_side(to, path, false, copy);
  if (status != 0) return context_.fail(step.source(), step.path(), status);

  std::optional<struct stat> attributes;
  if (is_tree) attributes = version_in(step.facts()).attributes;
  if (!is_tree) single_ = Route{base_name(step.source()), base_name(destination)};
  DirectoryPair::Side source{told_.open_facts(step.facts()),
                             is_tree ? step.source() : directory_of(step.source())};
  context_.verify = step.verify();
  syncer_.emplace(to, *top_.handle);
  levels_.push_back({".", std::make_shared<DirectoryPair>(context_, *syncer_, std::move(source),
                                                          std::move(copy), attributes)});
}

void Unpacker::end_route() {
  file_.reset();
  publish();
  const std::string source = levels_.empty() ? "" : levels_[0].directory->source.path;
  while (!levels_.empty()) levels_.pop_back();
  if (const Status status = syncer_ ? context_.to.sync_all(*top_.handle) : 0)
    context_.fail(source, top_.path, status);
  syncer_.reset();
  single_.reset();
  linkable_.clear();
  top_ = {};
}

// Items come depth first, so the directories that do not lead to this one are finished.
std::optional<Item> Unpacker::item_at(const std::string& path) {
  if (single_) return Item{levels_[0].directory, single_->source, single_->destination};
  const std::string parent = directory_of(path);
  while (levels_.size() > 1 && !is_within(parent, levels_.back().path)) levels_.pop_back();
  if (levels_.back().path != parent) return std::nullopt;
  const std::string name = base_name(path);
  return Item{levels_.back().directory, name, name};
}

void Unpacker::make_directory(const Item& item, const wire::Step& step) {
  Store& to = context_.to;
  const Status made = to.make_node(item.destination_directory(), item.destination_name, S_IFDIR | S_IRWXU, 0);
  if (made != 0 && made != EEXIST) return item.fail(made);
  const auto copy = to.open(item.destination_directory(), item.destination_name, O_RDONLY | O_DIRECTORY, 0);
  if (!copy) return item.fail(copy.error() == ELOOP ? ENOTDIR : copy.error());
  levels_.push_back(
      {step.path(),
       std::make_shared<DirectoryPair>(
           context_, *syncer_, DirectoryPair::Side{told_.open_facts(step.facts()), item.source_path()},
           DirectoryPair::Side{{to, *copy}, item.destination_path()}, version_in(step.facts()).attributes)});
}

void Unpacker::begin_file(Item item, const wire::Step& step) {
  file_ = std::make_unique<File>(std::move(item), step.path());
  file_->version = version_in(step.facts());
  file_->facts = told_.open_facts(step.facts());
  const Status status = file_->draft.make([&](const std::string& name) {
    const auto copy =
        context_.to.open(file_->item.destination_directory(), name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (copy) file_->copy = Opened(context_.to, *copy);
    return copy.error();
  });
  if (status != 0) fail_file(status);
}

void Unpacker::write(uint64_t offset, std::span<const char> bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const Result<size_t> written = context_.to.write(*file_->copy, bytes.subspan(done), offset + done);
    if (!written || *written == 0) return fail_file(written ? ENOSPC : written.error());
    done += *written;
  }
  file_->written_to = offset + bytes.size();
  if (!context_.verify) return;
  std::string back(bytes.size(), '\0');
  if (read_exactly(context_.to, *file_->copy, back, offset) != 0 || !std::ranges::equal(back, bytes)) {
    file_->item.fail("what was written reads back with another checksum");
    file_.reset();
  }
}

void Unpacker::complete_file() {
  const struct stat& attributes = file_->version.attributes;
  const auto size = static_cast<uint64_t>(attributes.st_size);
  Status status = file_->written_to < size ? context_.to.truncate(*file_->copy, size) : 0;
  if (status == 0) status = copy_metadata(context_, *file_->facts, attributes, *file_->copy);
  if (status != 0) return fail_file(status);
  whole_.push_back(std::move(file_));
  if (whole_.size() == kMaxWaitingFiles) publish();
}

void Unpacker::fail_file(Status status) {
  file_->item.fail(status);
  file_.reset();
}

void Unpacker::publish() {
  const Status synced = whole_.empty() ? 0 : context_.to.sync_all(*top_.handle);
  for (const std::unique_ptr<File>& file : whole_) {
    file->copy.close();
    if (synced != 0) {
      file->item.fail(synced);
    } else if (file->draft.publish(file->version)) {
      note_made(file->path, file->version);
    }
  }
  whole_.clear();
}

void Unpacker::note_made(const std::string& path, const Store::Version& version) {
  if (version.attributes.st_nlink > 1) linkable_.insert(path);
}

}  // namespace headpond::services
