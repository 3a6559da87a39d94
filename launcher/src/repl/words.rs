//! The prompt's commands by name, with their help.

pub struct Word {
    pub name: &'static str,
    /// These win over other names that begin alike.
    pub aliases: &'static [&'static str],
    pub usage: &'static str,
    pub help: &'static str,
}

const fn word(
    name: &'static str,
    aliases: &'static [&'static str],
    usage: &'static str,
    help: &'static str,
) -> Word {
    Word {
        name,
        aliases,
        usage,
        help,
    }
}

#[rustfmt::skip]
pub const COMMANDS: &[Word] = &[
    word("focus", &[], "[RANKS|all|where EXPR|culprits]", "choose the ranks that commands act on: 0-3,7, by a condition, or by the last `why`"),
    word("thread", &["t"], "[N]", "choose a thread or a wave in each rank"),
    word("frame", &["f"], "[N]", "choose a frame; all of an MPI call is one frame"),
    word("up", &[], "[N]", "choose the caller's frame"),
    word("down", &[], "[N]", "choose the callee's frame"),
    word("break", &["b", "br"], "[FUNCTION|FILE:LINE|LINE] [if EXPR]", "stop there, in every thread"),
    word("tbreak", &["tb"], "[FUNCTION|FILE:LINE|LINE] [if EXPR]", "stop there once in each rank"),
    word("watch", &[], "EXPR [if EXPR]", "stop when the value changes"),
    word("rwatch", &["rw"], "EXPR [if EXPR]", "stop when the value is read"),
    word("awatch", &["aw"], "EXPR [if EXPR]", "stop when the value is read or written"),
    word("catch", &[], "throw|rethrow|catch [REGEX] | nan [if EXPR]", "stop at a C++ exception, or where a NaN is made"),
    word("tcatch", &[], "throw|rethrow|catch [REGEX] | nan [if EXPR]", "stop there once in each rank"),
    word("dprintf", &[], "FUNCTION|FILE:LINE|LINE,\"FORMAT\"[,EXPR]...", "print a message there, and go on"),
    word("ignore", &[], "N COUNT", "let each rank pass a breakpoint so many times"),
    word("condition", &[], "N [EXPR]", "change or remove a breakpoint's condition"),
    word("commands", &[], "[N]...", "give the lines up to `end` to a breakpoint, to run in the ranks that stop there"),
    word("end", &[], "", "close the list that `commands` has begun"),
    word("save", &[], "breakpoints FILE", "write the breakpoints as a script for `source` or -x"),
    word("delete", &["d"], "[N]...", "delete these breakpoints, or all"),
    word("clear", &[], "[FUNCTION|FILE:LINE|LINE]", "delete the breakpoints there"),
    word("disable", &["dis"], "[N]...", "keep these breakpoints, or all, from stopping"),
    word("enable", &["en"], "[N]...", "let them stop again"),
    word("run", &["r"], "", "run the whole job from its start, with the breakpoints, displays and focus kept"),
    word("start", &[], "", "the same, but stop at the start of the program"),
    word("continue", &["c", "cont"], "", "run until all have stopped, ended or stay blocked in MPI"),
    word("next", &["n"], "[N]", "run to the next line"),
    word("step", &["s"], "[N]", "run to the next line, also in a function that is called"),
    word("stepi", &["si"], "[N]", "run one instruction"),
    word("finish", &["fin"], "", "run until the frame returns, and show its value"),
    word("until", &["u"], "[FUNCTION|FILE:LINE|LINE]", "run to a later line, past a loop; or to that place in this frame"),
    word("advance", &["adv"], "FUNCTION|FILE:LINE|LINE", "run to that place, or until the frame returns"),
    word("interrupt", &[], "", "stop the ranks that still run, as Ctrl-C does"),
    word("print", &["p", "inspect", "call", "output"], "[/x] EXPR", "show a value, with the ranks grouped by it; $rank is the rank"),
    word("ptype", &["pt"], "EXPR|TYPE", "show a type with its members"),
    word("whatis", &[], "EXPR|TYPE", "show the name of a type"),
    word("x", &[], "[/NFU] [ADDRESS]", "show N units of memory, as in x/4gx p, x/8fg a or x/s name"),
    word("printf", &[], "\"FORMAT\"[,EXPR]...", "show values in C's formats"),
    word("display", &[], "[/x] [EXPR]", "show a value at every stop"),
    word("undisplay", &[], "[N]...", "delete these displays, or all"),
    word("plot", &[], "EXPR [FILE.png|FILE.svg]", "draw a number across the ranks, an array as a curve, or a matrix as a heat map"),
    word("dump", &[], "FILE.npy EXPR", "write an array for NumPy; several ranks write FILE.RANK.npy"),
    word("set", &[], "var EXPR = EXPR | SETTING VALUE", "assign, or change a setting"),
    word("list", &["l"], "[FUNCTION|FILE:LINE|LINE[,LINE]]", "show source lines"),
    word("backtrace", &["bt", "where"], "[full]", "show the merged stacks; full adds MPI's own frames and threads"),
    word("queues", &[], "", "show the message queues"),
    word("queue", &[], "find REGEX", "search the Target Ids of the GPUs' queues"),
    word("why", &[], "", "diagnose the whole job"),
    word("info", &["i"], "break|display|locals|args|threads|inferiors|agents|queues|dispatches", "list these"),
    word("show", &[], "SETTING", "show a setting"),
    word("gdb", &[], "RANK [ARGUMENT]...", "hand one stopped rank to gdb, and take it back"),
    word("detach", &[], "", "remove all breakpoints and let the whole job run on"),
    word("kill", &["k"], "", "end the whole job"),
    word("quit", &["q", "exit"], "", "leave; a job that was started here ends, another runs on"),
    word("source", &[], "FILE", "run the commands in a file"),
    word("echo", &[], "TEXT", "print the text"),
    word("help", &["h"], "[COMMAND]", "show this"),
];

#[rustfmt::skip]
pub const EVENTS: &[Word] = &[
    word("throw", &[], "[REGEX]", "a C++ exception is thrown; REGEX has to match its type"),
    word("rethrow", &[], "[REGEX]", "one is thrown again"),
    word("catch", &[], "[REGEX]", "one is caught"),
    word("nan", &[], "", "your code makes an invalid floating-point operation, such as 0/0"),
];

#[rustfmt::skip]
pub const TOPICS: &[Word] = &[
    word("breakpoints", &["b", "watchpoints"], "", "with their ranks and hits"),
    word("display", &[], "", "the expressions that are shown at every stop"),
    word("locals", &[], "", "the local variables"),
    word("args", &[], "", "the arguments"),
    word("threads", &[], "", "and where they stand"),
    word("inferiors", &[], "", "the ranks' hosts and processes"),
    word("agents", &[], "[ID]...", "the ranks' AMD GPUs"),
    word("queues", &[], "[ID]...", "their queues"),
    word("dispatches", &[], "[ID]...", "the kernels that have waves"),
];

#[rustfmt::skip]
pub const SETTINGS: &[Word] = &[
    word("scheduler-locking", &[], "", "on|step|off: whether only the chosen thread runs"),
    word("logging", &[], "", "enabled on|off, file FILE, overwrite on|off, redirect on|off"),
    word("architecture", &[], "", "that of the current thread or wave"),
    word("print", &[], "", "elements N|unlimited|default: how much of an array is shown"),
    word("convenience", &[], "", "$rank, $_thread and $_wave_id"),
];

const EXPRESSIONS: &str = "
  C, C++:   a[i].x   p->next   *p@8   a[2:5]   v.size()   (double) n / 2   &x   sizeof x
  Fortran:  a(i, j)   a(2:5, :)   cell%mass   mod::x   n > 0 .and. .not. done
  arrays:   sum mean norm2 minval maxval minloc maxloc any all count, as in count(a > 0)
  numbers:  abs sqrt exp log min max mod isnan isinf isfinite, also of each element
  formats:  /x /d /t /c
  The program's own functions are not called; `gdb RANK` can do that.";

/// The word that `typed` is, or is the only beginning of. `kind` is how a message names them all.
pub fn find(words: &'static [Word], typed: &str, kind: &str) -> Result<&'static Word, String> {
    let typed = typed.to_lowercase();
    let exact = (words.iter()).find(|it| it.name == typed || it.aliases.contains(&typed.as_str()));
    let begun = Vec::from_iter(words.iter().filter(|it| it.name.starts_with(&typed)));
    match (exact, &begun[..]) {
        (Some(word), _) | (_, &[word]) => Ok(word),
        // As `pri` means `print`, and not `printf`.
        (_, &[word, longer]) if longer.name.starts_with(word.name) => Ok(word),
        (_, []) => Err(format!("There is no {kind} `{typed}`. `help` lists them.")),
        _ => {
            let names = Vec::from_iter(begun.iter().map(|word| word.name));
            Err(format!("Say which {kind}: {}.", names.join(", ")))
        }
    }
}

pub fn help(about: &str) -> Result<String, String> {
    if about.is_empty() {
        let lines = COMMANDS
            .iter()
            .map(|it| format!("  {:<10} {}\n", it.name, it.help));
        let list: String = lines.collect();
        return Ok(format!(
            "Commands act on the ranks in focus.\n{list}`help COMMAND` shows its arguments."
        ));
    }
    let word = find(
        COMMANDS,
        about.split(' ').next().unwrap_or(about),
        "command",
    )?;
    let mut text = format!("{} {}\n  {}", word.name, word.usage, word.help);
    if !word.aliases.is_empty() {
        text += &format!("\n  also: {}", word.aliases.join(", "));
    }
    if word.name == "print" {
        text += EXPRESSIONS;
    }
    let lists = [
        ("catch", EVENTS),
        ("info", TOPICS),
        ("show", SETTINGS),
        ("set", SETTINGS),
    ];
    if let Some((_, topics)) = lists.iter().find(|it| it.0 == word.name) {
        text.extend(
            topics
                .iter()
                .map(|it| format!("\n  {:<17} {}", it.name, it.help)),
        );
    }
    Ok(text)
}
