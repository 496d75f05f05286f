// Runs some work at the end of a scope, however that is left.
#pragma once

namespace headpond::fs {

template <typename Work>
struct Finally {
  Work work;
  ~Finally() { work(); }
};
template <typename Work>
Finally(Work) -> Finally<Work>;

}  // namespace headpond::fs
