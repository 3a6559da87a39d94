use whyhang_model::{BranchKind, ModuleId};

use super::*;

/// The function of each line, as the test's sources lay them out.
fn function_at(source: &str, number: usize) -> &str {
    let rows = Vec::from_iter(source.lines().take(number));
    let outermost = rows.iter().rfind(|row| !row.starts_with(' ')).unwrap();
    let name = outermost
        .strip_prefix("def ")
        .and_then(|it| it.split('(').next());
    name.unwrap_or(scopes::MODULE)
}

fn lines_with(source: &str, mark: char) -> Vec<usize> {
    let marked = |row: &str| row.split_once('#').is_some_and(|it| it.1.contains(mark));
    let rows = source.lines().zip(1..);
    rows.filter(|it| marked(it.0)).map(|it| it.1).collect()
}

/// The lines whose comments have `mark`. Callers stand below their callees.
fn path(source: &str, mark: char) -> CallPath {
    let frames = lines_with(source, mark).into_iter().rev();
    let address = |line| CodeAddress {
        module: ModuleId(1),
        offset: line as u64,
    };
    CallPath(frames.map(address).collect())
}

fn find(source: &str, divergence: &Divergence) -> Option<PythonBranches> {
    let frame = |address: &CodeAddress| {
        Some(ScriptLine {
            function: function_at(source, address.offset as usize).into(),
            path: "a.py".into(),
            number: address.offset as u32,
            first: None,
            home: None,
        })
    };
    PythonBranches::find(divergence, frame, |_| Some(source.to_owned()))
}

/// Comments mark the last common call with L, the odd one with O, and the usual one with U.
fn parting(source: &str) -> Option<PythonBranches> {
    let divergence = Divergence::Paths {
        last_common: Some(path(source, 'L')).filter(|it| !it.0.is_empty()),
        odd: path(source, 'O'),
        usual: path(source, 'U'),
    };
    find(source, &divergence)
}

fn names(found: &PythonBranches, role: VariableRole) -> String {
    let first = &found.branches[0].line;
    let variables = found.variables.iter().map(|it| &it.variable);
    let wanted = variables
        .filter(|it| it.role == role && (role != VariableRole::Operand || it.line == *first));
    Vec::from_iter(wanted.map(|it| &*it.name)).join(" ")
}

/// The first branch must be the line that is marked with `!`.
#[track_caller]
fn assert_decides(kind: BranchKind, operands: &str, source: &str) {
    for source in [
        source.to_owned(),
        source.replace('\n', "\r\n").replace("  ", " \t"),
    ] {
        let found = parting(&source).unwrap();
        let first = &found.branches[0];
        let expected = (lines_with(&source, '!')[0], kind);
        assert_eq!((first.line.line as usize, first.kind), expected);
        assert_eq!(names(&found, VariableRole::Operand), operands);
    }
}

#[test]
fn a_loop_is_left_at_the_condition_above_its_break() {
    let source = "for step in range(steps):
  total = comm.allreduce(1) # LU
  if verbose: print(total)
  if (self.error < opts.tol and  # !
      step > 2):
    break
comm.Barrier() # O";
    let operands = "self.error opts.tol step";
    assert_decides(BranchKind::LoopExit, operands, source);
    assert_decides(BranchKind::LoopExit, operands, &source.replace("LU", "U"));
    // mpi4py finalizes when the script has ended.
    let unfinished = source.replace("comm.Barrier() # O", "");
    assert_decides(BranchKind::LoopExit, operands, &unfinished);
    let swapped = source.replace("# O", "# U").replace("LU", "LO");
    assert_decides(BranchKind::LoopRepeat, operands, &swapped);
}

#[test]
fn the_head_of_a_loop_decides_if_nothing_else_does() {
    for (head, operands) in [
        ("while abs(error) > tol", "error tol"),
        ("for n, cell in enumerate(mesh.cells)", "mesh.cells"),
        ("for n in range(len(cells))", "len(cells)"),
        ("async for n in range(counts[me])", "counts[me] me"),
    ] {
        let source = format!("{head}: # !\n  comm.Bcast(x) # LU\nelse:\n  comm.Barrier() # O");
        assert_decides(BranchKind::LoopExit, operands, &source);
    }
}

#[test]
fn a_skip_is_found_in_a_function_that_has_returned() {
    let source = "def sweep(cells):
  '''if this:
 were code'''
  if cells is None: cells = []
  if not cells: # !
    return
  comm.allreduce(1) # U
for step in range(9):
  comm.bcast(0) # LO
  sweep(cells) # U";
    assert_decides(BranchKind::Condition, "cells", source);
    let found = parting(source).unwrap();
    assert_eq!(names(&found, VariableRole::LoopCounter), "step");
    assert!(found.variables[0].local_names.contains("cells"));
    assert!(!found.variables[0].local_names.contains("comm"));
}

#[test]
fn each_kind_of_statement_can_decide() {
    for (operands, source) in [
        ("b", "if a: pass\nelif b: # !\n  f() # O\nelse:\n  g() # U"),
        ("a", "with open(p) as f:\n  if a: # !\n    g() # U\nh() # O"),
        (
            "n",
            "for i in range(5):\n  if n: continue # !\n  g() # LU\nh() # O",
        ),
        (
            "mode",
            "match mode: # !\n  case 1: f() # O\n  case _: g() # U",
        ),
        ("n", "match = 1\nif n < 0: sys.exit(1) # !\ng() # U"),
        (
            "n",
            "try:\n  if n: raise E # !\n  g() # U\nexcept E:\n  pass\nh() # O",
        ),
        (
            "n",
            "try:\n  assert n, 'a' # !\n  g() # U\nexcept E:\n  h() # O",
        ),
        (
            "",
            "try:\n  load()\n  g() # U\nexcept E: # !\n  pass\nh() # O",
        ),
        (
            "n",
            "def f():\n  try:\n    if n: return # !\n    g() # U\n  finally:\n    h() # O\nf() # OU",
        ),
        ("n", "if f(n): comm.Barrier(); g() # U!\nh() # O"),
        ("n", "x = comm.bcast(1) if n > 0 else 0 # U!\nh() # O"),
        ("n", "x = 0 if n else comm.bcast(1) # U!\nh() # O"),
        ("a b", "a and not b and comm.Barrier() # U!\nh() # O"),
        ("n", "if n or comm.allreduce(m): pass # U!\nh() # O"),
        (
            "parts",
            "if any(p.n for p in parts): # !\n  g() # U\nh() # O",
        ),
    ] {
        assert_decides(BranchKind::Condition, operands, source);
    }
    let source = "sums = [comm.allreduce(x) for x in fields] # LU!\nh() # O";
    assert_decides(BranchKind::LoopExit, "fields", source);
}

#[test]
fn conditions_that_decide_nothing_are_no_branches() {
    for source in [
        "if a: print(a)\nf() # O\ng() # U",
        "comm.allreduce(sum(f(x) for x in xs) if xs else 0) # U\nh() # O",
        "for i in range(10):\n  g() # LU\nh() # O",
        "if a:\n  g( # U\nh() # O",
    ] {
        assert!(parting(source).is_none(), "{source}");
    }
}

#[test]
fn a_loop_has_its_exits_its_variables_and_the_counters_around_it() {
    let source = "def advance(dt):
  while True:
    tries += 1
    assert dt > 0
    if not comm.allreduce(redo, op=MPI.LOR): # A
      break
    dt *= 0.5
while t < end:
  advance(dt) # A
  t = t + dt";
    let calls = vec![path(source, 'A')];
    let found = find(source, &Divergence::Loop { calls }).unwrap();
    let exits = Vec::from_iter(found.branches.iter().map(|it| it.line.line));
    assert_eq!(exits, [5, 4]);
    assert_eq!(names(&found, VariableRole::LoopCounter), "tries t");
    assert_eq!(names(&found, VariableRole::InLoop), "tries dt redo MPI.LOR");
}

#[test]
fn a_loop_has_what_its_callees_give_to_mpi() {
    let source = "def fits(cells):
  return comm.allreduce(misfits) == 0 # A
while not fits(mesh): # A
  pass";
    let calls = vec![path(source, 'A')];
    let found = find(source, &Divergence::Loop { calls }).unwrap();
    assert_eq!(names(&found, VariableRole::InLoop), "misfits");
}

#[test]
fn no_part_of_a_source_causes_a_panic() {
    let source = "def f(é, *a):\n\tx = [g(y) if y else rb'\\'' for y in a[1:] if (z := 1e-3)] # U\n\
        \tmatch x:\n\t  case [1] if é: return -.5\nwhile (lambda: f)() \\\n  : f(k=1); pass # OU";
    let tail = "\nf() # O\ng() # U";
    for (cut, _) in source.char_indices() {
        for (start, end) in [(&source[..cut], tail), ("", &source[cut..])] {
            parting(&format!("pass\n{start}{end}"));
        }
    }
    parting(&format!(
        "if {}x{}: f() # U\ng() # O",
        "(".repeat(9999),
        ")".repeat(9999)
    ))
    .unwrap();
}

#[test]
fn the_call_that_ends_a_with_comes_after_its_body() {
    let source = "def __exit__(self):
  if self.is_open:
    comm.Barrier() # O
with Output() as output: # O
  for frame in range(6):
    if cells > 0: # !
      comm.Allreduce(a, b) # LU
";
    assert_decides(BranchKind::Condition, "cells", source);
}

#[test]
fn a_rank_that_another_waits_for_has_passed_a_send() {
    let source = "def report(hits):
  if not hits: # !
    return
  comm.send(hits, dest=0)
if rank == 0:
  comm.recv() # U
else:
  report(search())
comm.Barrier() # O
";
    assert_decides(BranchKind::Condition, "hits", source);
    assert_eq!(parting(source).unwrap().branches.len(), 1);
}

#[test]
fn a_clock_or_a_counter_matters_only_if_it_can_end_the_loop() {
    let answer = |statements: &str| {
        let source = format!(
            "while True:\n  n += 1\n  {statements}\n  all = comm.allreduce(own) # A\n  if all: break"
        );
        let calls = vec![path(&source, 'A')];
        let found = find(&source, &Divergence::Loop { calls }).unwrap();
        let mut variables = found.variables.iter();
        (
            found.branches.len(),
            variables.any(|it| it.variable.role == VariableRole::Condition),
        )
    };
    assert_eq!(
        answer("took = MPI.Wtime() - start; print(took, n, own)"),
        (1, true)
    );
    assert_eq!(
        answer("took = MPI.Wtime() - start; own = took > 60"),
        (0, false)
    );
    assert_eq!(answer("if time.time() > end: own = 1"), (0, false));
    assert_eq!(answer("own = n > limit"), (1, false));
}
