#include "services/persistent/entry.h"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/persistent/terms.h"

namespace headpond::services {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kStateNames = {"verified", "unverified", "damaged", "rolling-back"};

std::string text_of(const Json& value) { return value.dump(2, ' ', false, Json::error_handler_t::replace); }

// An id may hold a path, and JSON only UTF-8.
std::string escape(const std::string& bytes) {
  std::string text;
  for (const unsigned char c : bytes)
    text += c >= 0x80 || c == '%' ? fmt::format("%{:02x}", c) : std::string(1, static_cast<char>(c));
  return text;
}

std::string unescape(const std::string& text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool escaped = text[i] == '%';
    bytes += escaped ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
    if (escaped) i += 2;
  }
  return bytes;
}

Json stored(const Occupant& tenant) {
  return {{"id", escape(tenant.id)},
          {"description", tenant.description},
          {"uid", tenant.uid},
          {"groups", tenant.groups},
          {"since", tenant.since}};
}

Occupant tenant_in(const Json& value) {
  return {unescape(value.at("id")), value.at("description"), value.at("uid"), value.at("groups"),
          value.at("since")};
}

Json shown(const Occupant& tenant) {
  return {{"holder", tenant.description}, {"user", user_name(tenant.uid)}, {"since", tenant.since}};
}

EntryState state_named(const std::string& name) {
  for (size_t i = 0; i < kStateNames.size(); ++i) {
    if (name == kStateNames[i]) return static_cast<EntryState>(i);
  }
  throw std::invalid_argument("its state is unknown");
}

Entry entry_in(const Json& value) {
  Entry entry{.name = value.at("name"),
              .owner = value.at("owner"),
              .group = value.at("group"),
              .size_bytes = value.at("size_bytes"),
              .created = value.at("created"),
              .expires = value.at("expires"),
              .state = state_named(value.at("state")),
              .verified = value.at("verified")};
  if (!value.at("writer").is_null()) entry.writer = tenant_in(value.at("writer"));
  for (const Json& reader : value.at("readers")) entry.readers.push_back(tenant_in(reader));
  for (const Json& one : value.at("damage"))
    entry.damage.push_back({one.at("file"), unescape(one.at("tenant")), one.at("uid"), one.at("found")});
  if (entry.writer.has_value() == (entry.state == EntryState::kVerified))
    throw std::invalid_argument("its state and its writer disagree");
  return entry;
}

}  // namespace

const char* name_of(EntryState state) { return kStateNames.at(static_cast<size_t>(state)); }

std::string encode_entry(const Entry& entry) {
  Json value = {{"version", kEntryVersion},       {"name", entry.name},
                {"owner", entry.owner},           {"group", entry.group},
                {"size_bytes", entry.size_bytes}, {"created", entry.created},
                {"expires", entry.expires},       {"state", name_of(entry.state)},
                {"verified", entry.verified},     {"writer", entry.writer ? stored(*entry.writer) : Json()},
                {"readers", Json::array()},       {"damage", Json::array()}};
  for (const Occupant& reader : entry.readers) value["readers"].push_back(stored(reader));
  for (const auto& [file, tenant, uid, found] : entry.damage)
    value["damage"].push_back({{"file", file}, {"tenant", escape(tenant)}, {"uid", uid}, {"found", found}});
  return text_of(value) + "\n";
}

Entry decode_entry(const std::string& text, const std::string& path) {
  int64_t version = 0;
  try {
    const Json value = Json::parse(text);
    version = value.at("version");
    if (version <= kEntryVersion) return entry_in(value);
  } catch (const std::exception& error) {
    throw Failure(fmt::format(
        "{} is not the record of a persistent buffer: {}\n"
        "Nothing was changed. Restore it, or move the pool out of that directory and remove the rest.",
        shell_quote(path), error.what()));
  }
  throw Failure(
      fmt::format("{} has version {}, and this Headpond knows only {}\n"
                  "Nothing was changed. Use the newer Headpond that wrote it.",
                  shell_quote(path), version, kEntryVersion));
}

std::string entry_as_json(const Entry& entry, const std::string& directory) {
  Json value = {{"name", entry.name},
                {"owner", user_name(entry.owner)},
                {"group", group_name(entry.group)},
                {"size_bytes", entry.size_bytes},
                {"created", entry.created},
                {"expires", entry.expires == kNever ? Json() : Json(entry.expires)},
                {"state", name_of(entry.state)},
                {"verified", entry.verified},
                {"pool", directory + "/pool"},
                {"writer", entry.writer ? shown(*entry.writer) : Json()},
                {"readers", Json::array()},
                {"damaged", Json::array()}};
  for (const Occupant& reader : entry.readers) value["readers"].push_back(shown(reader));
  for (const Damage& one : entry.damage) {
    value["damaged"].push_back(
        {{"pool", directory + "/" + one.file}, {"user", user_name(one.uid)}, {"found", one.found}});
  }
  return text_of(value);
}

}  // namespace headpond::services
