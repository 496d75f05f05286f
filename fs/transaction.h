// A change to several words, of the pool and of auxiliary state, that happens whole or not at all, whether
// the thread is killed or the power fails.
#pragma once

#include "fs/allocator.h"

namespace headpond::fs {

// A change as its caller meant it, apart from how it is stored.
struct Change {
  Operation operation;
  Node node;
  Node directory = Node::kNone;
  std::string_view name;
  Node to_directory = Node::kNone;
  std::string_view to_name;
  uint64_t offset = 0;
  uint64_t length = 0;
};

// Stores are staged in the session's slot, and are not visible before commit(), not even to this thread.
// Every staged word must be guarded by a lock that is held until commit() returns, since a repairer stores it
// again. Fresh storage is written directly, and flushed by the caller. A session has one transaction at a
// time.
class Transaction {
 public:
  explicit Transaction(Session& session) : session_(session), slot_(session.slot()) {}
  Transaction(const Transaction&) = delete;
  ~Transaction() {
    if (slot_.fresh.count.get() != 0) [[unlikely]] {
      free_storage(session_, slot_.fresh);
    }
  }

  Session& session() const { return session_; }
  Volume& volume() const { return session_.volume(); }

  // kNone if there is no room. Freed again unless the transaction commits.
  Offset allocate(Class of) { return offset_of(allocate_storage(session_, of)); }

  // Freed once the transaction has committed.
  void retire(Offset offset, Class of) {
    if (retired_ >= std::size(slot_.retired.items)) __builtin_trap();
    slot_.retired.items[retired_++].set(allocation(offset, of));
  }
  void retire(Extent extent) {
    // A place in the spill file is listed by its length, with no class.
    if (extent.is_cold()) return retire(Offset{level_bytes(extent.level())}, Class::kNone);
    retire(extent.offset(), extent.storage());
  }
  void retire(Line line, Class of) { retire(volume().offset_of(line), of); }

  template <typename T>
  void set(Shared<T>& word, std::type_identity_t<T> value) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    const Store store{raw(volume().offset_of(&word)) | (sizeof(T) == 4 ? 1 : 0), std::bit_cast<Bits>(value)};
    if (store.target < volume().size_bytes()) {
      if (core_stores_ >= Intent::kCapacity) __builtin_trap();
      session_.intent().stores[core_stores_++] = store;
    } else {
      if (state_stores_ >= Slot::kStoreCapacity) __builtin_trap();
      slot_.stores[state_stores_++] = store;
    }
  }

  // Once for each word in a transaction.
  template <typename T>
  void add(Shared<T>& word, int64_t amount) {
    set(word, word.get() + static_cast<T>(amount));
  }

  // For a step that changes nothing that a user can see in the files. Durable on return.
  void commit() { commit(false); }

  // The same, and a file pool has the stores on its device before what they retire can be used again.
  void commit_written_back() { commit(true); }

  // For the step that makes a change visible. Every change comes through here once, while its locks are held.
  void commit(const Change& change) {
    count(slot_.operations[raw(change.operation)]);
    // Bytes and times that were changed in place are durable on return. A store brings its own fence.
    if (core_stores_ == 0) volume().media().fence();
    commit();
  }

  // Finishes the transaction that a slot was left with, if it had committed, and otherwise undoes it.
  static void recover(Session& session);

 private:
  void commit(bool write_back);
  static void apply(Session& session, unsigned core_stores, unsigned state_stores);
  static void finish(Session& session);

  Session& session_;
  Slot& slot_;
  unsigned core_stores_ = 0;
  unsigned state_stores_ = 0;
  unsigned retired_ = 0;
};

// As Volume::write_back, for a part of the pool.
Status write_back_range(const Volume& volume, Offset offset, uint64_t bytes);

// Makes one staged store, and returns its address.
inline void* make_store(char* base, const Store& store) {
  void* address = base + (store.target & ~uint64_t{1});
  if ((store.target & 1) != 0) {
    static_cast<Shared<uint32_t>*>(address)->set(static_cast<uint32_t>(store.value));
  } else {
    static_cast<Shared<uint64_t>*>(address)->set(store.value);
  }
  return address;
}

}  // namespace headpond::fs
