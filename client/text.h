// Putting text together and taking it apart, with no allocation.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace headpond::client {

// Always ends in a zero byte. What does not fit is dropped, and remembered.
template <size_t kCapacity>
class Text {
 public:
  Text() { bytes_[0] = '\0'; }
  template <typename... Parts>
  explicit Text(const Parts&... parts) : Text() {
    (add(parts), ...);
  }

  Text& add(std::string_view part) {
    if (part.size() >= kCapacity - size_) {
      overflowed_ = true;
    } else if (!part.empty()) {
      std::memmove(bytes_ + size_, part.data(), part.size());
      size_ += part.size();
      bytes_[size_] = '\0';
    }
    return *this;
  }

  Text& add(uint64_t number, int base = 10) {
    char digits[24];
    return add({digits, std::to_chars(digits, digits + sizeof digits, number, base).ptr});
  }

  void clear() {
    bytes_[size_ = 0] = '\0';
    overflowed_ = false;
  }

  bool overflowed() const { return overflowed_; }
  const char* c_str() const { return bytes_; }
  std::string_view view() const { return {bytes_, size_}; }

 private:
  size_t size_ = 0;
  bool overflowed_ = false;
  char bytes_[kCapacity];
};

// Removes `prefix` from the front of `text`, if it is there.
inline bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (text.size() < prefix.size() || std::memcmp(text.data(), prefix.data(), prefix.size()) != 0)
    return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Removes a number from the front of `text`, if there is one.
template <typename Number>
std::optional<Number> take_number(std::string_view& text, int base = 10) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

// What comes before a path's last slash, and what comes after it.
inline std::string_view directory_part(std::string_view path) {
  const size_t slash = path.rfind('/');
  return {path.data(), slash == std::string_view::npos ? 0 : slash};
}

inline std::string_view last_component(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

}  // namespace headpond::client
