#include "services/net/wire.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "services/net/spans.h"

namespace headpond::services {
namespace {

std::string_view bytes_of(const FrameHeader& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

std::string_view take(std::string_view& bytes, uint64_t size) {
  if (size > bytes.size()) throw CallFailure(CallFailure::Kind::kRefused, describe(Refusal::kMalformed));
  const std::string_view taken = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return taken;
}

void require(bool worked) {
  if (!worked) throw Failure("OpenSSL cannot compute HMAC-SHA-256");
}

}  // namespace

const char* describe(Refusal refusal) {
  switch (refusal) {
    case Refusal::kVersion: return "the protocol's versions differ\nRun the same Headpond on every node.";
    case Refusal::kTooLarge: return "the message is too large";
    case Refusal::kNoProof:
      return "the message has no proof that it belongs to the job\nGive every node the same secret.";
    default: return "the message is malformed";
  }
}

void take_field(std::string_view& bytes, uint64_t& number) {
  std::memcpy(&number, take(bytes, sizeof number).data(), sizeof number);
}

void take_field(std::string_view& bytes, std::string_view& text) {
  uint64_t size = 0;
  take_field(bytes, size);
  text = take(bytes, size);
}

Prover::Prover(std::string_view secret) : keyed_(HMAC_CTX_new(), HMAC_CTX_free) {
  require(keyed_ && HMAC_Init_ex(keyed_.get(), secret.data(), static_cast<int>(secret.size()), EVP_sha256(),
                                 nullptr) == 1);
}

Digest Prover::prove(std::initializer_list<std::string_view> parts) const {
  const std::unique_ptr<HMAC_CTX, void (*)(HMAC_CTX*)> context(HMAC_CTX_new(), HMAC_CTX_free);
  require(context && HMAC_CTX_copy(context.get(), keyed_.get()) == 1);
  for (const std::string_view part : parts) {
    require(HMAC_Update(context.get(), reinterpret_cast<const unsigned char*>(part.data()), part.size()) ==
            1);
  }
  Digest proof;
  require(HMAC_Final(context.get(), reinterpret_cast<unsigned char*>(proof.data()), nullptr) == 1);
  return proof;
}

// The first letter keeps the uses apart.
Digest Prover::prove(const FrameHeader& header, std::string_view fields,
                     const std::optional<Digest>& request) const {
  const std::string_view head = bytes_of(header).substr(0, offsetof(FrameHeader, proof));
  return request ? prove({"A", view_of(*request), head, fields}) : prove({"Q", head, fields});
}

Digest Prover::digest(std::string_view contents) const { return prove({"C", contents}); }

Digest Prover::key_for(std::string_view purpose) const { return prove({"K", purpose}); }

std::string Prover::seal(std::string_view fields, const ReadSpans& bulk,
                         const std::optional<Digest>& request) const {
  FrameHeader header{.proven_bytes = static_cast<uint32_t>(fields.size()),
                     .bulk_bytes = static_cast<uint32_t>(size_of(bulk))};
  header.proof = prove(header, fields, request);
  std::string frame;
  frame.reserve(sizeof header + fields.size() + header.bulk_bytes);
  append_spans(frame.append(bytes_of(header)).append(fields), bulk);
  return frame;
}

OpenedFrame Prover::open(const ReadSpans& frame, const std::optional<Digest>& request) const {
  const uint64_t size = size_of(frame);
  FrameHeader header;
  if (size < sizeof header) return {Refusal::kMalformed};
  copy_spans(frame, {{reinterpret_cast<char*>(&header), sizeof header}});
  if (header.mark != kWireMark) return {Refusal::kMalformed};
  if (header.version != kWireVersion) return {Refusal::kVersion};
  if (header.refusal != Refusal::kNone) return {request ? header.refusal : Refusal::kMalformed};
  const uint64_t claimed = sizeof header + uint64_t{header.proven_bytes} + header.bulk_bytes;
  if (std::max(size, claimed) > kMaxFrameBytes) return {Refusal::kTooLarge};
  if (size != claimed) return {Refusal::kMalformed};

  OpenedFrame opened{.bulk = part_of(frame, size - header.bulk_bytes, header.bulk_bytes)};
  append_spans(opened.fields, part_of(frame, sizeof header, header.proven_bytes));
  opened.proof = prove(header, opened.fields, request);
  if (CRYPTO_memcmp(opened.proof.data(), header.proof.data(), sizeof(Digest)) != 0)
    return {Refusal::kNoProof};
  return opened;
}

Digest Prover::proof_of(std::string_view frame) {
  Digest proof;
  frame.copy(proof.data(), proof.size(), offsetof(FrameHeader, proof));
  return proof;
}

std::string Prover::refuse(Refusal refusal) { return std::string(bytes_of({.refusal = refusal})); }

bool ReplayWindow::admit(uint64_t sequence) {
  if (sequence > highest_) {
    for (uint64_t n = std::min(sequence - highest_, kSize); n > 0; --n)
      seen_[(sequence - n + 1) % kSize] = false;
    highest_ = sequence;
  }
  if (highest_ - sequence >= kSize || seen_[sequence % kSize]) return false;
  seen_[sequence % kSize] = true;
  return true;
}

}  // namespace headpond::services
