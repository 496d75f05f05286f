// The frames between daemons, and their proof. docs/nodes.md has the layout.
#pragma once

#include <array>
#include <bit>
#include <optional>

#include "services/net/link.h"

struct hmac_ctx_st;

namespace headpond::services {

inline constexpr uint32_t kWireMark = 0x4e445048;  // "HPDN".
inline constexpr uint16_t kWireVersion = 1;

using Digest = std::array<char, 32>;

// Why a request was not believed. Such an answer has no proof itself, and says nothing more.
enum class Refusal : uint16_t { kNone, kMalformed, kVersion, kTooLarge, kNoProof };
const char* describe(Refusal refusal);

// `proven_bytes` of fields follow it, and then bulk data.
struct FrameHeader {
  uint32_t mark = kWireMark;
  uint16_t version = kWireVersion;
  Refusal refusal = Refusal::kNone;
  uint32_t proven_bytes = 0;
  uint32_t bulk_bytes = 0;
  Digest proof{};
};
static_assert(sizeof(FrameHeader) == 48 && std::endian::native == std::endian::little);

// Fields are 64-bit numbers, and strings behind their length.
inline void put_field(std::string& bytes, uint64_t number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}
inline void put_field(std::string& bytes, std::string_view text) {
  put_field(bytes, text.size());
  bytes += text;
}
template <typename... Fields>
std::string pack(const Fields&... fields) {
  std::string bytes;
  (put_field(bytes, fields), ...);
  return bytes;
}

// These throw a CallFailure if the bytes end too soon. Strings point into them.
void take_field(std::string_view& bytes, uint64_t& number);
void take_field(std::string_view& bytes, std::string_view& text);
template <typename... Fields>
void unpack(std::string_view bytes, Fields&... fields) {
  (take_field(bytes, fields), ...);
}

struct RequestFields {
  uint64_t method = 0;
  uint64_t session = 0;  // The sender's. A daemon draws one at random when it starts.
  uint64_t sequence = 0;
  uint64_t recipient_session = 0;
  std::string_view recipient;
  std::string_view sender;
  std::string_view sender_address;
  uint64_t sender_started_ns = 0;
  uint64_t time_left_us = 0;
  uint64_t readable_bytes = 0;
  uint64_t writable_bytes = 0;
  // The body, what is readable if that is little, and else a token for it. If they do not fit in a frame,
  // `lent_bytes` is their size, and a token and their digest stand in for them.
  uint64_t lent_bytes = 0;
  std::string_view contents;

  template <typename Visitor>
  auto visit(const Visitor& visitor) {
    return visitor(method, session, sequence, recipient_session, recipient, sender, sender_address,
                   sender_started_ns, time_left_us, readable_bytes, writable_bytes, lent_bytes, contents);
  }
};

// A reply's fields are one of these, the session of its sender, an exit status, and a body or a message.
enum class Outcome : uint8_t {
  kDone,
  kDelivered,  // The body was too long for a frame, and has come in a call of its own.
  kOtherSession,
  kOtherName,
  kRefused,
  kNoMethod,
  kFailed,
};

struct OpenedFrame {
  Refusal refusal = Refusal::kNone;
  Digest proof{};
  std::string fields;
  ReadSpans bulk;
};

// HMAC-SHA-256 with the job's secret. A reply's covers its request's, so it answers no other.
class Prover {
 public:
  explicit Prover(std::string_view secret);

  // `request` is nothing for a request itself.
  std::string seal(std::string_view fields, const ReadSpans& bulk,
                   const std::optional<Digest>& request) const;
  OpenedFrame open(const ReadSpans& frame, const std::optional<Digest>& request) const;
  Digest digest(std::string_view contents) const;
  Digest key_for(std::string_view purpose) const;

  static Digest proof_of(std::string_view frame);
  static std::string refuse(Refusal refusal);

 private:
  Digest prove(std::initializer_list<std::string_view> parts) const;
  Digest prove(const FrameHeader& header, std::string_view fields,
               const std::optional<Digest>& request) const;

  std::shared_ptr<hmac_ctx_st> keyed_;
};

inline std::string_view view_of(const Digest& digest) { return {digest.data(), digest.size()}; }

// The sequence numbers that one sender has used. Calls overtake each other, but not by this many.
class ReplayWindow {
 public:
  static constexpr uint64_t kSize = 1 << 15;

  bool admit(uint64_t sequence);

 private:
  uint64_t highest_ = 0;
  std::vector<bool> seen_ = std::vector<bool>(kSize);
};

}  // namespace headpond::services
