#include "fs/checkpoint.h"

#include <libpmem.h>
#include <sys/mman.h>

#include <filesystem>

#include "fs/pool_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headpond::fs {
namespace {

constexpr uint64_t kCheckpointMagic = 0x504b'4345'4843'5048;  // "HPCHECKP"

struct CheckpointHeader {
  uint64_t magic;
  uint32_t version;
  uint32_t block_count;
  uint64_t checksum;  // XXH3-64 of all that follows the header.
};
static_assert(sizeof(CheckpointHeader) == 24);

uint64_t contents_offset(uint64_t block_count) {
  return round_up(sizeof(CheckpointHeader) + block_count * sizeof(uint32_t), kBlockBytes);
}

Status write_checkpoint(int descriptor, const Metadata& metadata) {
  const std::vector<uint32_t>& blocks = metadata.blocks();
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  uint64_t position = sizeof(CheckpointHeader);
  const auto append = [&](std::string_view bytes) {
    XXH3_64bits_update(&hash, bytes.data(), bytes.size());
    position += bytes.size();
    return os::write_all(descriptor, bytes, position - bytes.size());
  };
  std::string list(reinterpret_cast<const char*>(blocks.data()), blocks.size() * sizeof(uint32_t));
  list.resize(contents_offset(blocks.size()) - position);
  Status error = append(list);
  for (size_t first = 0, end = 0; error == 0 && first < blocks.size(); first = end) {
    while (end < blocks.size() && blocks[end] - blocks[first] == end - first) ++end;
    error = append({metadata.base() + blocks[first] * kBlockBytes, (end - first) * kBlockBytes});
  }
  const CheckpointHeader header{kCheckpointMagic, kCheckpointVersion, static_cast<uint32_t>(blocks.size()),
                                XXH3_64bits_digest(&hash)};
  if (error == 0)
    error = os::write_all(descriptor, {reinterpret_cast<const char*>(&header), sizeof(header)}, 0);
  return error != 0 ? error : fsync(descriptor) == 0 ? 0 : errno;
}

}  // namespace

std::string Checkpoint::store(const std::string& path, const Metadata& metadata) {
  const std::string draft = path + ".new";
  ::unlink(draft.c_str());
  const os::File file(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  Status error = file.error() != 0 ? file.error() : write_checkpoint(file.descriptor(), metadata);
  if (error == 0 && ::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    ::unlink(draft.c_str());
    return cannot("store the checkpoint", path, error) + ". Make room there, and try again";
  }
  const os::File directory((std::filesystem::path(path).parent_path() / ".").c_str(), O_RDONLY);
  error = directory.error() != 0 ? directory.error() : fsync(directory.descriptor()) == 0 ? 0 : errno;
  return error == 0 ? "" : cannot("write back the directory of", path, error);
}

Checkpoint::~Checkpoint() {
  if (!file_.empty()) munmap(file_.data(), file_.size());
}

std::string Checkpoint::load(const std::string& path) {
  const os::File file(path.c_str(), O_RDONLY);
  if (file.error() != 0) return cannot("open the checkpoint", path, file.error());
  std::string damaged =
      "the checkpoint " + path +
      " is damaged, so the volume cannot be verified. Restore it from a copy, or destroy the buffer";
  const off_t bytes = lseek(file.descriptor(), 0, SEEK_END);
  if (bytes < static_cast<off_t>(sizeof(CheckpointHeader))) return damaged;
  void* memory = mmap(nullptr, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, file.descriptor(), 0);
  if (memory == MAP_FAILED) return cannot("map the checkpoint", path, errno);
  file_ = {static_cast<char*>(memory), static_cast<size_t>(bytes)};

  const auto& header = *static_cast<const CheckpointHeader*>(memory);
  std::string newer =
      "the checkpoint " + path +
      " has a newer format than this Headpond knows, and was left as it is. Use a newer Headpond";
  if (header.magic == kCheckpointMagic && header.version > kCheckpointVersion) return newer;
  const std::span rest = file_.subspan(sizeof(header));
  if (header.magic != kCheckpointMagic || header.block_count == 0 ||
      file_.size() != contents_offset(header.block_count) + header.block_count * kBlockBytes ||
      header.checksum != XXH3_64bits(rest.data(), rest.size())) {
    return damaged;
  }
  blocks_ = {reinterpret_cast<const uint32_t*>(rest.data()), header.block_count};
  contents_ = file_.data() + contents_offset(header.block_count);
  const Superblock& own = superblock();
  return own.version > kFormatVersion || (own.required_features | own.added_features.get()) != 0 ? newer : "";
}

const char* Checkpoint::find(uint32_t block) const {
  const auto found = std::ranges::lower_bound(blocks_, block);
  return found == blocks_.end() || *found != block ? nullptr
                                                   : contents_ + (found - blocks_.begin()) * kBlockBytes;
}

bool Checkpoint::holds_inodes(uint32_t block) const {
  const uint64_t place = raw(class_table_offset(superblock().intent_count)) + block;
  const char* classes = find(static_cast<uint32_t>(place / kBlockBytes));
  return classes != nullptr && Class(classes[place % kBlockBytes]) == Class::kInode;
}

const Inode* Checkpoint::find(InodeId id) const {
  const auto block = static_cast<uint32_t>(raw(offset_of(id)) / kBlockBytes);
  if (!holds_inodes(block)) return nullptr;
  const auto* inode = reinterpret_cast<const Inode*>(find(block) + raw(offset_of(id)) % kBlockBytes);
  return inode->mode.get() == 0 ? nullptr : inode;
}

void Checkpoint::for_each_inode(Callback<void(const Inode&)> visit) const {
  for (const uint32_t block : blocks_) {
    if (!holds_inodes(block)) continue;
    for (const Inode& inode :
         std::span(reinterpret_cast<const Inode*>(find(block)), kBlockBytes / sizeof(Inode))) {
      if (inode.mode.get() != 0) visit(inode);
    }
  }
}

void Checkpoint::restore(char* pool) const {
  // Each block is durable before the next, so an intent's stores are before it is cleared.
  const auto put_back = [&](uint32_t block) {
    char* place = pool + block * kBlockBytes;
    if (const char* bytes = find(block); bytes == nullptr) {
      if (!is_zero_block(place)) pmem_memset_persist(place, 0, kBlockBytes);
    } else if (std::memcmp(place, bytes, kBlockBytes) != 0) {
      pmem_memcpy_persist(place, bytes, kBlockBytes);
    }
  };
  const auto storage = static_cast<uint32_t>(
      raw(storage_offset(superblock().intent_count, superblock().pool_bytes)) / kBlockBytes);
  for (const uint32_t block : blocks_) {
    if (block >= storage) put_back(block);
  }
  for (uint32_t block = storage; block > 0; --block) put_back(block - 1);
}

}  // namespace headpond::fs
