// The receiving end of a broadcast: makes the items that its steps describe.
#pragma once

#include <set>

#include "services/spread/facts.h"
#include "services/staging/draft.h"

namespace headpond::services {

// For one thread at a time. As in any transfer, an item gets its name only when it is whole and synced, and
// one that fails does not stop the others.
class Unpacker {
 public:
  // Takes the destination and the rest from `model`.
  Unpacker(const TransferContext& model, Tally& tally);
  ~Unpacker();  // Drops a file that is not whole, and gives the directories their attributes.

  // False if the steps are malformed. It must not be called again then.
  bool unpack(const wire::Steps& steps, std::span<const char> data);

 private:
  // Stands for the source: a handle is a wire::Facts.
  class Told : public EmptyStore {
   public:
    Opened open_facts(const wire::Facts& facts);
    Status close(Handle handle) override;
    Status get_attributes(Handle handle, std::vector<Attribute>& attributes) override;
    Status read_link(Handle directory, Name name, std::string& target) override;

    std::string link_target;
  };
  struct Level {
    std::string path;  // From the top.
    std::shared_ptr<DirectoryPair> directory;
  };
  struct File;

  bool take(const wire::Step& step, std::span<const char>& data);
  void begin_route(const wire::Step& step);
  void end_route();
  std::optional<Item> item_at(const std::string& path);
  void make_directory(const Item& item, const wire::Step& step);
  void begin_file(Item item, const wire::Step& step);
  void write(uint64_t offset, std::span<const char> bytes);
  void complete_file();
  void fail_file(Status status);
  void publish();
  void note_made(const std::string& path, const Store::Version& version);

  Told told_;
  TransferContext context_;
  DirectoryPair::Side top_;
  std::optional<DirectorySyncer> syncer_;
  std::optional<Route> single_;  // The names of a route that is one item.
  std::vector<Level> levels_;
  std::set<std::string> linkable_;  // What has been made, and has more names.
  std::unique_ptr<File> file_;
  std::vector<std::unique_ptr<File>> whole_;  // To be synced and named.
};

}  // namespace headpond::services
