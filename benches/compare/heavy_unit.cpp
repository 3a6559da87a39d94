// One unit with much debug information. It exports nothing, so it can be linked many times over.
#include <functional>
#include <map>
#include <regex>
#include <string>
#include <vector>

std::vector<std::function<int(int)>> &stages();

namespace {
int stage(int next) {
  std::map<std::string, std::vector<double>> fields{{"density", {1.0}}};
  if (next < 0)
    return std::regex_match(fields.begin()->first, std::regex("d.*"));
  // Every tenth copy is on the stack, and the last stage hangs.
  int last = stages().size() - 1;
  return stages()[std::min(next, last)](next + 10) + fields.size();
}

const bool registered = (stages().push_back(stage), true);
} // namespace
