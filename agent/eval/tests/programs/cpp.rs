//! The C++ library's containers.

use crate::support::{check, check_tree, in_frame};

const LINES: &str = r#"
    ages => std::map with 3 elements = {[1] = nan(0x8000000000000), [2] = 4, [3] = 1.5}
    none => std::map with 0 elements
    ages[3] + ages.at(2) + ages.size() + ages.count(9) => 8.5
    ages[7] => NoSuchKey
    *wild => Absent(Corrupt)
    ages.clear() => FunctionCall
    named["b"] => std::vector of length 2, capacity 2 = {1, 2}
    named.contains("c") => false
    wide => std::map with 1 element = {[120 'x'] = 2.5}
    pairs => std::map with 1 element = {[{first = 1, second = 2}] = 112 'p'}
    twins => std::multimap with 2 elements = {[1] = 2, [1] = 3}
    sum(many) + many.back() => 500499
    hashed => std::unordered_map with 1 element = {["k"] = 9}
    lonely => std::unordered_set with 1 element = {[0] = 5}
    chain => std::list with 2 elements = {[0] = 0.5, [1] = 1.5}
    forward => std::forward_list with 3 elements = {[0] = 4, [1] = 5, [2] = 6}
    queue.size() + queue[599] => 899
    minloc(queue) + count(queue > 0) => 299
    chain[2] => OutOfBounds { index: 2, lower: 0, upper: 1 }
    pile => std::stack wrapping: std::deque with 1 element = {8}
    some => std::optional<Base> = {[contained value] = {id = 1, hidden = 0}}
    nothing => std::optional<Base> [no contained value]
    some->id + (*some).id + !nothing => 3
    mixed => std::tuple containing = {[0] = 1, [1] = "two", [2] = 3.5}
    either[0] => "text"
    weights => std::valarray of length 3 = {1, 2, 4}
    weights * 2 => {2, 4, 8}
    maxval(points) => 4
    maxval(abs(waves)) => 5
    sum(waves) => 3 + 5i
    maxval(waves) => ComplexHasNoOrder
    count(mask) => 2
    sum(*shared) + shared->size() + size(mask) => 27
    weak->back() => 7
    cells[0].twice(2) => FunctionCall
    nans ages => 1: ages[1]
    nans points => 1: points[1][0]
    nans cells => 2: cells[0].hidden cells[1].hidden
    children named => named["a"] named["b"]
    children twins => twins.nth(0) twins.nth(1)
    members cells[0] => id hidden count
    ptype Cell => type = class Cell : public Base { public: double hidden; private: int count; public: int twice(int) const; }
"#;

fn containers_of(compiler: &str) {
    in_frame(compiler, "containers.cpp", |context| {
        check(LINES, context);
        let all = "ages named wide pairs twins many hashed chain queue pile some mixed either \
                   points mask cells shared";
        for name in all.split(' ') {
            assert!(check_tree(name, 2, context) > 0, "{name}");
        }
    })
    .unwrap();
}

#[test]
fn gccs_containers() {
    containers_of("g++ -std=c++17");
}

#[test]
fn clangs_containers() {
    containers_of("clang++ -std=c++17");
}
