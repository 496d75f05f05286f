// C++ streams and std::filesystem. One stream is open from before main until after it.
#include <filesystem>
#include <fstream>
#include <iostream>

namespace fs = std::filesystem;

struct Journal {
  std::ofstream stream{"journal", std::ios::app};
  ~Journal() { stream << "closed after main\n"; }
} journal;

int main() {
  fs::create_directories("run/output");
  std::ofstream("run/output/field", std::ios::binary) << std::string(100000, 'x');
  std::fstream("run/output/field").seekp(50000) << " middle ";
  fs::create_directory_symlink("output", "run/latest");
  fs::copy("run", "saved", fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  fs::resize_file("saved/latest/field", 50004);
  std::string word;
  std::ifstream("saved/output/field").seekg(-3, std::ios::end) >> word;
  std::cout << word << ' ' << fs::relative("saved/latest/field") << ' ' << fs::remove_all("run") << '\n';
}
