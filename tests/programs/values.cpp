// Variables of every kind. A comment that begins with a question mark holds expressions, between
// semicolons, which are printed at the stop above it. After => comes a value that gdb lacks.
#include <array>
#include <complex>
#include <memory>
#include <mpi.h>
#include <string>
#include <vector>

#define KEEP __attribute__((noinline))

volatile int sink;
KEEP void use(const void *p) { __asm__ volatile("" : : "r"(p) : "memory"); }

namespace {
int concealed = 4;
}

namespace mesh {
int cells = 64;
constexpr double spacing = 0.125;
enum class Side : char { Left, Right };
enum Kind { Solid, Fluid };
namespace detail {
long depth = 3;
}

struct Named {
    int id = 7;
    static int made;
};
int Named::made = 2;

struct Shared {
    int common = 11;
};
struct Shape : virtual Shared {
    virtual double area() const { return 0; }
    virtual ~Shape() {}
    float weight = 1.5f;
};
struct Empty {};

template <class T> struct Span {
    T low, high;
};

struct Box : Named, Empty, Span<double> {
    Side side = Side::Right;
    static const int corners = 8;

    KEEP double width(const double &margin) const {
        double result = high - low + margin;
        use(&result), use(this), use(&margin);
        sink = corners; // STOP 2
        // ? result; margin; margin * 2; low; this->high; *this; id; made; side; cells; detail::depth
        // ? corners; Fluid; &margin == 0
        return result;
    }
};

struct Circle : Shape {
    double radius = 2;
    double area() const override { return 3 * radius * radius; }
};
} // namespace mesh

namespace tuning {
int block = 32;
}
using namespace tuning;

struct Particle {
    double mass;
    std::string name;
    std::vector<int> links;
};

KEEP std::vector<double> ramp(int n) {
    std::vector<double> values;
    for (int i = 0; i < n; i++) values.push_back(i * 0.5);
    return values;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    mesh::Box box;
    box.low = 1, box.high = 3.5;
    mesh::Circle circle;
    mesh::Shape *shape = &circle;
    mesh::Kind kind = mesh::Fluid;
    std::vector<double> field = ramp(5), none, &alias = field;
    std::vector<int> zeros(1000);
    std::vector<bool> mask = {true, false, true};
    std::vector<std::vector<int>> rows = {{1, 2}, {3}};
    std::string name = "solver", empty, essay(50, 'z');
    std::vector<std::string> names = {"a", "one that is too long to lie inside"};
    std::vector<Particle> particles = {{1.5, "p", {4, 5}}};
    std::array<int, 3> fixed = {7, 8, 9};
    std::complex<double> phase(1, -2);
    std::unique_ptr<mesh::Named> owner(new mesh::Named);
    std::shared_ptr<double> shared = std::make_shared<double>(2.5);
    int count = 12, &same = count;
    bool ready = true;
    wchar_t wide[4] = L"wé";
    const void *all[] = {&box, &shape, &kind, &alias, &none, &zeros, &mask, &rows, &name, &empty,
        &essay, &names, &particles, &fixed, &phase, &owner, &shared, &same, &ready, &wide,
        &concealed, &block, &mesh::spacing};
    use(all);
    auto add = [&count, ready](int more) KEEP {
        use(&more);
        sink = more; // STOP 3
        // ? more; count + 0; ready
        return count + more + ready;
    };
    sink = 0; // STOP 1
    // ? box; box.id; box.side; circle; *shape; shape; shape->common; circle.weight; kind; same; ready
    // ? mesh::cells; mesh::detail::depth; mesh::Named::made; concealed; block; mesh::Side::Left
    // ? box.side == mesh::Side::Right; count > 3; !ready; true; same + 1; (mesh::Kind)0; wide
    // ? static_cast<double>(count) / 8; *(mesh::Circle *)shape; (mesh::Named)box; ((mesh::Span<double> *)&box)->high
    // ? sizeof(mesh::Named)
    // ? field; none; alias; zeros; mask; rows; fixed; phase; owner
    // ? name => "solver"; empty => ""; essay => 'z' <repeats 50 times>; name == "solver" => true
    // ? names => std::vector of length 2, capacity 2 = {"a", "one that is too long to lie inside"}
    // ? particles[0] => {mass = 1.5, name = "p", links = std::vector of length 2, capacity 2 = {4, 5}}
    // ? names[1].size() => 34; field[1:2] => {0.5, 1}; shared.get() != nullptr => true
    // ? field[3]; field.size(); none.empty(); rows[0][1]; fixed[1]
    // ? field.back(); field[1]@2; *owner; owner->id; *shared; mask[2]; alias[4]; &field[1] - &field[0]
    sink = box.width(0.25) + shape->area();
    sink = add(sink);
    MPI_Finalize();
}
