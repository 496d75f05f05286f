#include "fs/testing/damage.h"

#include <filesystem>

#include "fs/check.h"
#include "fs/pool_file.h"
#include "fs/testing/scenarios.h"
#include "fs/xattr.h"

namespace headpond::fs::testing {
namespace {

enum class Damage : uint8_t {
  kZero,
  kOverwrite,
  kFlipBit,
  kAddLittle,
  kCopyWord,
  kCopyLine,
  kSetByte,
  kSetClass,
  kAddIntent,
  kRare,  // Damage to a whole block or to the whole pool, which would hide the rest if it were common.
  kCount,
};

template <typename T>
T take(std::span<const uint8_t> step, size_t offset) {
  T value;
  std::memcpy(&value, &step[offset], sizeof(value));
  return value;
}

}  // namespace

DamageTrial::DamageTrial() {
  TestVolume test;
  Volume& volume = test.volume();
  {
    User user(volume);
    populate(user);
  }
  const uint64_t storage = raw(storage_offset(volume.layout().slot_count, volume.size_bytes()));
  for (uint64_t chunk = 0; chunk < volume.size_bytes(); chunk += kChunkBytes) {
    if ((volume.backing(chunk / kChunkBytes).get() & kBacked) == 0) continue;
    image_.write(chunk, {volume.pool_base() + chunk, kChunkBytes});
    for (uint64_t offset = std::max(chunk, kBlockBytes); offset < chunk + kChunkBytes; offset += 8) {
      const Class of = volume.block_class(offset / kBlockBytes).get();
      const bool metadata = offset < storage || (of != Class::kNone && of <= Class::kTiny64);
      if (metadata && volume.at<uint64_t>(Offset{offset}) != 0) words_.push_back(offset);
    }
  }
}

void DamageTrial::spoil(char* pool, std::span<const uint8_t> step) {
  const uint64_t target = words_[take<uint16_t>(step, 2) % words_.size()];
  const auto value = take<uint64_t>(step, 4);
  const uint64_t source = words_[value % words_.size()];
  const auto word_at = [pool](uint64_t offset) -> uint64_t& {
    return *reinterpret_cast<uint64_t*>(pool + offset);
  };
  uint64_t& word = word_at(target);
  auto& superblock = *reinterpret_cast<Superblock*>(pool);
  constexpr uint32_t kIntents = 512;
  switch (Damage(step[0] % raw(Damage::kCount))) {
    case Damage::kZero: word = 0; return;
    case Damage::kOverwrite: word = value; return;
    case Damage::kFlipBit: word ^= uint64_t{1} << value % 64; return;
    case Damage::kAddLittle: word += static_cast<int8_t>(value); return;
    case Damage::kCopyWord: word = word_at(source); return;
    case Damage::kCopyLine:
      std::memmove(pool + round_down(target, kLineBytes), pool + round_down(source, kLineBytes), kLineBytes);
      return;
    case Damage::kSetByte: pool[target + step[1] % kLineBytes] = static_cast<char>(value); return;
    case Damage::kSetClass:
      pool[raw(class_table_offset(kIntents)) + (step[1] < 32 ? target / kBlockBytes : value % 128)] =
          static_cast<char>(step[1] % 16);
      return;
    case Damage::kAddIntent: {
      Intent& intent = reinterpret_cast<Intent*>(pool + raw(kIntentsOffset))[step[1] % 4];
      intent.stores[0] = {target + step[1] / 4 % 8, word_at(source)};
      intent.count.set(1 + (step[1] < 224 ? 0 : value % 20));
      return;
    }
    default: break;
  }
  if (step[1] < 24) {
    std::memmove(pool + round_down(target, kBlockBytes), pool + round_down(source, kBlockBytes), kBlockBytes);
  } else if (step[1] < 48) {
    pattern(kBlockBytes, value).copy(pool + round_down(target, kBlockBytes), kBlockBytes);
  } else if (step[1] < 72) {
    std::memset(pool + round_down(target, kBlockBytes), static_cast<int>(value & 1) * 0xff, kBlockBytes);
  } else if (step[1] < 96) {
    pool[value % sizeof(Superblock)] = static_cast<char>(value >> 56);
    if (step[1] >= 76) superblock.checksum = superblock_checksum(superblock);
  } else if (step[1] < 100) {
    cut_at_ = 1 + (value % kMinPoolBytes >> (value >> 60));
  }
}

std::string faults_in_use(Volume& volume) {
  if (std::string fault = faults_of(volume); !fault.empty()) return fault;
  User user(volume);
  const std::function<void(const std::string&)> visit = [&](const std::string& path) {
    const struct stat status = user.stat(path);
    if (S_ISDIR(status.st_mode)) {
      for (const std::string& name : user.list(path)) visit(std::string(path).append("/").append(name));
    } else if (S_ISREG(status.st_mode)) {
      const Description file = *user.open(path, O_RDWR);
      user.read(file, 100'000, 0);
      (void)user.write(file, "more", std::min<int64_t>(status.st_size, INT64_MAX - 4));
      user.close(file);
    }
    char bytes[kMaxPathBytes];
    (void)read_link(user.session, *user.find(path), bytes);
    (void)list_xattrs(user.session, user.who, *user.find(path), bytes);
    set_xattr(user.session, user.who, *user.find(path), "trusted.more", "value", 0);
  };
  visit("");
  user.empty_out();
  user.put("new", pattern(20'000));
  return user.get("new") == pattern(20'000) ? faults_of(volume) : "a new file does not hold its bytes";
}

std::string DamageTrial::run(std::span<const uint8_t> recipe) {
  char* bytes = image_.restore();
  cut_at_ = kMinPoolBytes;
  for (; recipe.size() >= kStepBytes; recipe = recipe.subspan(kStepBytes)) spoil(bytes, recipe);
  std::filesystem::resize_file(path_, cut_at_);

  const PoolOptions options{path_, scratch_ / "state"};
  std::string error;
  const CheckReport found = check(path_, false);
  if (!found.refusal.empty() || found.problem_count != 0) {
    if (Pool::open(options, error) != nullptr) return "a pool that does not check clean was opened";
    const CheckReport repair = check(path_, true);
    if (repair.refusal != found.refusal) return "checking and repairing disagree: " + repair.refusal;
    ++(found.refusal.empty() ? repaired : refused);
    if (!found.refusal.empty()) return "";
    if (!repair.repaired) return "the repair failed: " + repair.problems.back();
    if (check(path_, false).problem_count != 0) return "the repaired pool does not check clean";
  }
  const std::unique_ptr<Pool> pool = Pool::open(options, error);
  return pool == nullptr ? "a pool that checks clean was refused: " + error : faults_in_use(pool->volume());
}

}  // namespace headpond::fs::testing
