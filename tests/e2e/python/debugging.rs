//! Breakpoints, steps and values in Python, at the debugger's prompt.

use nix::sys::signal::Signal;

use crate::support::python::{DEBIAN, conda, releases};
use crate::support::*;

const FOLDER: &str = "tests/programs/python_debugged";

fn fetch(sandbox: &Sandbox, name: &str) -> String {
    sandbox.fetch(&format!("{FOLDER}/{name}.py"))
}

fn at(name: &str, mark: &str) -> String {
    format!(
        "{name}.py:{}",
        line_of(&format!("{FOLDER}/{name}.py"), mark)
    )
}

fn all_pythons() -> Vec<String> {
    [releases(), vec![conda("3.14t")]].concat()
}

fn one_rank_each(pythons: &[String], script: &str) -> String {
    let ranks = Vec::from_iter(pythons.iter().map(|it| format!("{it} {script}")));
    Mpi::OpenMpi4.job(1, &ranks.join(" : -n 1 "))
}

/// Each rank is another release, and all must give the same answers.
#[test]
fn every_release_stops_and_steps_alike() {
    let sandbox = Sandbox::new();
    let [script, ..] = ["main", "model", "late"].map(|name| fetch(&sandbox, name));
    let job = one_rank_each(&all_pythons(), &script);
    let stop = |name, mark| format!("ranks 0-7 at {} in ", at(name, mark));
    let set = |word, name, mark| format!("{word} {}", at(name, mark));
    // Names are qualified only from 3.11 on.
    let in_step = |mark| format!("ranks 2-7 at {} in Grid.step", at("model", mark));
    let steps: &[(&str, &str)] = &[
        ("next", &stop("main", "# first line")),
        (
            "break step if round == 1 and not more",
            &format!(
                "Breakpoint 1 at {} in Grid.step",
                at("model", "step begins")
            ),
        ),
        ("break model.py:999", "no code at line 999"),
        ("break model.py:nothing", "no function `nothing`"),
        ("break step if round ==", "ends too soon"),
        ("continue", &in_step("step begins")),
        (
            "info args",
            "self = [0-7] Grid(cells=[0, 1, 2])\nround = [0-7] 1\nscale = [0-7] 2\nmore = [0-7] ()\n",
        ),
        ("print own", "has no value yet"),
        ("next", &in_step("step returns")),
        ("info locals", "own = [0-7] 2\n"),
        (
            "up",
            &format!("[0-7] #1 at {} in main", at("main", "calls step")),
        ),
        (
            "print total, rank > 5",
            "[0-5] (4, False)\n[6-7] (4, True)\n",
        ),
        ("down", "#0"),
        ("finish", "Value returned = [0-7] 5\n"),
        (
            "bt",
            &format!("main  {}  8 ranks", at("main", "calls step")),
        ),
        ("next", &stop("main", "after step")),
        ("next", &stop("main", "# loop")),
        ("step", &stop("main", "calls step")),
        ("step", &in_step("step begins")),
        ("next", &in_step("step returns")),
        ("next", &stop("main", "after step")),
        ("until", &stop("main", "# comprehension")),
        ("step", &stop("main", "long statement")),
        // Neither the generator's later turns nor the statement's other lines count.
        ("break count_down", "in count_down"),
        (&set("break", "main", "long statement"), "in main"),
        ("continue", &stop("model", "generator begins")),
        (&set("tbreak", "main", "calls factorial"), "Temporary"),
        ("continue", &stop("main", "calls factorial")),
        ("advance factorial", &stop("model", "recurses")),
        ("tbreak factorial if n == 3", "Temporary breakpoint"),
        ("continue", &stop("model", "recurses")),
        ("next", &stop("model", "multiplies")),
        ("print n, rest", "[0-7] (3, 2)\n"),
        ("break model.work", &at("model", "in the thread")),
        (
            "continue",
            &format!(" at {} in work", at("model", "in the thread")),
        ),
        ("print amount", "[0-7] 67\n"),
        ("break twice", "pending"),
        (
            &set("break", "late", "no code here"),
            &at("late", "first statement"),
        ),
        ("continue", &stop("late", "first statement")),
        ("continue", &stop("late", "in twice")),
        ("print number == $rank and FACTOR", "[0-7] 2\n"),
        ("list twice", "def twice(number):"),
        (&set("clear", "late", "in twice"), "Deleted breakpoint"),
        (
            &format!(
                "dprintf {}, \"turn after %d\\n\", total - 2 * rank",
                at("main", "only statement")
            ),
            "Dprintf",
        ),
        (
            "continue",
            &format!("Uncaught ValueError: {}", stop("model", "# raises")),
        ),
        ("info break", "hit 32 times"),
    ];
    let batch = sandbox.debug_expecting(steps, &format!("-- {job}"));
    let output = batch.outcome.stdout;
    assert!(output.contains("turn after 67"), "{output}");
    assert!((0..8).all(|rank| output.contains(&format!("result {rank} {}\n", 67 + 2 * rank))));
}

/// Python itself says what each should give. Those with `np:` need NumPy.
const EXPRESSIONS: &str = r#"count
rest
options
text
text[1:4] + "\t"
len(text), text == "wörld", "ö" in text
numbers
numbers[-2], numbers[::-2], numbers[7:]
nested
nested[2]["a"], nested[0] < [1, 3], nested[1] + (4,)
real, -real * 1e20, real // 0.125, -real % 0.125
large, large >> 90, -7 // 2, -7 % 3, 7 / 2, 2**-1, ~count
1 < count <= 5 != 6, not numbers, count and None, 0 or "b", 1 if rest else 2
others[:4]
others[0] * 2j, others[3][-1], 5 in others[2], list(others[4]), others[1][2]
SETTINGS
SETTINGS[1, 2], SETTINGS[3][1] is None, "steps" not in SETTINGS, SETTINGS.get(4, -1)
shrunk, len(shrunk), list(shrunk.keys())
list(ordered.items()), colour
cell.depth, cell.kind, cell.place, cell.place.y, slotted.value, Cell.kind
sum(numbers), min(numbers), max(count, 2), abs(-count), any(numbers), sum(buffer)
math.isnan(real), math.sqrt(count + 4), int(-real * 10), float(count)
np:u
np:u[1, ::-1]
np:u[..., 2] * 2 - 1
np:u.T[1:3]
np:u[u > 3]
np:u[2][-1]
np:u.shape, u.size, u.ndim, len(u)
np:u.sum()
np:np.abs(u).argmin()
np:np.count_nonzero((u > 0) & ~(u > 4))
np:np.linalg.norm(u[0, 1:3])
np:u[0] @ u[1]
np:ints // 2
np:ints % -4
np:ints / 2
np:single + 1
np:small + small
np:small * 2 - 1
np:-small
np:~small
np:small + ints
np:small > -1
np:small @ small
np:(small > 9) + (small > 9)
np:(small > 9) + 1
np:ints + ints.T * 2**30
np:thirds * ints
np:np.isnan(field).any()
np:field.max()
np:np.nansum(field)"#;

#[test]
fn a_joined_rank_of_any_release_gives_the_values_that_python_gives() {
    let sandbox = Sandbox::new();
    let script = fetch(&sandbox, "values");
    std::fs::write(sandbox.path("expressions"), EXPRESSIONS).unwrap();
    let with_numpy = cache("mpi4py/bin/python").display().to_string();
    let pythons = [vec![with_numpy], all_pythons()].concat();
    let mut job = sandbox.start(&one_rank_each(&pythons, &script));
    job.await_ranks(pythons.len());
    let expected = sandbox.must("cat expected.0");
    let mut steps = Vec::new();
    for (expression, value) in EXPRESSIONS.lines().zip(expected.lines()) {
        steps.push(match expression.strip_prefix("np:") {
            Some(rest) => (format!("print {rest}"), format!("[0] {value}\n")),
            None => (format!("print {expression}"), format!("[0-8] {value}\n")),
        });
    }
    assert_eq!(steps.len(), EXPRESSIONS.lines().count());
    let others = [
        (
            "print cell",
            "[0-8] Cell(depth=7, place=Point(x=1, y=-2.5))\n",
        ),
        (
            "print slotted, circle",
            "[0-8] (Slotted(value=4), [1, [...]])\n",
        ),
        (
            "print wait, os, Cell",
            "[0-8] (<function wait>, <module 'os'>, <class 'Cell'>)\n",
        ),
        ("print/x numbers[:2]", "[0-8] [0x3, -0x1]\n"),
        ("print field", "at field[17, 15]"),
        ("set print elements 2", ""),
        (
            "print numbers, buffer",
            "[0-8] ([3, -1, ...], array([1.0, 2.5]))\n",
        ),
        (
            "print ints",
            "[0] array([7, -7, ...]) <shape [3], minimum -7 at [1],",
        ),
        ("set print elements 200", ""),
        ("whatis u", "type = ndarray of float64, shape (3, 4)"),
        ("print maxval(field), maxloc(field)", "[0] (1.0, (0, 0))\n"),
        ("print maxloc(u)", "[0] (2, 3)\n"),
        ("set var buffer[1] *= 2", ""),
        ("print buffer", "[0-8] array([1.0, 5.0])\n"),
        ("set var count = 2", "only one element of an array"),
        ("print cell.area", "Cell.area is a property"),
        ("print cell.nothing", "no attribute \"nothing\""),
        (
            "print shown(1)",
            "Calls of functions such as `shown` are not supported",
        ),
        ("x/4g numbers", "only in compiled code"),
        ("print numbers[5]", "5"),
        ("print SETTINGS['x']", "no key 'x'"),
        ("print text + 1", "cannot apply `+` to str and int"),
        ("focus where RANK in ('1', '4') and cell.depth", "1,4"),
        ("focus all", ""),
        ("up", "in <module>"),
        ("print count", "No symbol \"count\""),
        ("info locals", "SETTINGS = [0-8] {'name': 'heat',"),
        ("down", "in wait"),
        (
            "break wait",
            "need a job that `whyhang debug -- COMMAND` has started",
        ),
        ("next", "need a job that"),
    ];
    let steps = steps
        .iter()
        .map(|(command, answer)| (&**command, &**answer));
    sandbox.debug_expecting(
        &Vec::from_iter(steps.chain(others)),
        &format!("--attach {}", job.process()),
    );
}

#[test]
fn the_trace_function_goes_after_a_detach_or_a_killed_agent() {
    let sandbox = Sandbox::new();
    let job = Mpi::OpenMpi4.job(2, &format!("{DEBIAN} {}", fetch(&sandbox, "untraced")));
    for is_killed in [false, true] {
        sandbox.must("rm -f stop");
        let mut debugger = sandbox.start(&format!("whyhang debug -- {job}"));
        debugger.type_in("break step if round == 3\ncontinue\n");
        debugger.await_line("Breakpoint 1: ranks 0-1");
        if is_killed {
            debugger.type_in("dprintf step, \"round %d\\n\", round\ncontinue\n");
            debugger.await_line("round 20");
            let agent = eventually(|| match sandbox.processes_named("whyhang-agent")[..] {
                [only] => Ok(only),
                ref all => Err(format!("the agents are {all:?}")),
            });
            agent.signal(Signal::SIGKILL);
        }
        sandbox.must("touch stop");
        debugger.close_input();
        let output = debugger.finish().stdout;
        let is_whole =
            |rank| output.contains(&format!("rank {rank} is whole, and was traced: True"));
        assert!(is_whole(0) && is_whole(1), "{output}");
    }
}
