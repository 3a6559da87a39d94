// Says that it is ready, and waits until its input ends.
#include <array>
#include <cmath>
#include <complex>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stack>
#include <string>
#include <tuple>
#include <unistd.h>
#include <unordered_map>
#include <unordered_set>
#include <valarray>
#include <variant>
#include <vector>

struct Base {
    int id = 1;
    double hidden = 0;
};
class Cell : public Base {
  public:
    double hidden = NAN;
    int twice(int n) const { return 2 * n + count; }

  private:
    int count = 3;
};

int main() {
    std::map<int, double> ages = {{3, 1.5}, {1, NAN}, {2, 4}}, none;
    std::map<std::string, std::vector<int>> named = {{"b", {1, 2}}, {"a", {}}};
    std::map<char, long double> wide = {{'x', 2.5}};
    std::map<std::pair<int, int>, char> pairs = {{{1, 2}, 'p'}};
    std::multimap<int, int> twins = {{1, 2}, {1, 3}};
    std::set<int> many;
    for (int i = 0; i < 1000; i++) many.insert(i * 7 % 1000);
    std::unordered_map<std::string, int> hashed = {{"k", 9}};
    std::unordered_set<long> lonely = {5};
    std::list<double> chain = {0.5, 1.5};
    std::forward_list<short> forward = {4, 5, 6};
    std::deque<int> queue;
    for (int i = 0; i < 300; i++) queue.push_back(i), queue.push_front(-i);
    std::stack<int> pile;
    pile.push(8);
    std::optional<Base> some = Base(), nothing;
    std::tuple<int, std::string, double> mixed = {1, "two", 3.5};
    std::variant<int, std::string> either = "text";
    std::valarray<float> weights = {1, 2, 4};
    std::vector<std::array<double, 2>> points = {{1, 2}, {NAN, 4}};
    std::vector<std::complex<double>> waves = {{3, 4}, {0, 1}};
    std::vector<bool> mask = {true, false, true};
    std::vector<Cell> cells(2);
    auto shared = std::make_shared<std::vector<int>>(3, 7);
    std::weak_ptr<std::vector<int>> weak = shared;
    std::vector<long> rubbish(16, 12345);
    auto *wild = reinterpret_cast<std::map<int, double> *>(rubbish.data());
    char letter = cells[0].twice(1);
    return write(1, "!", 1) + read(0, &letter, 1);
}
