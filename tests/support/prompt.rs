//! `whyhang debug` as scripts run it, and at a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::thread;

use crossbeam_channel::{Receiver, unbounded};
use nix::pty::{Winsize, openpty};

use super::{DEADLINE, Outcome, Process, Sandbox, eventually};

/// What each command of a batch has printed.
#[derive(Debug)]
pub struct Batch {
    /// Before the first command, and then for each.
    pub answers: Vec<String>,
    pub outcome: Outcome,
}

const MARK: &str = "@@@";

impl Sandbox {
    /// `job` is `-- mpirun ...` or `--attach PID`. A failed command does not end the batch, and its
    /// message is its answer.
    #[track_caller]
    pub fn debug(&self, commands: &[&str], job: &str) -> Batch {
        let lines = commands.iter().map(|line| format!("echo {MARK}\n{line}\n"));
        std::fs::write(self.path("commands"), lines.collect::<String>()).unwrap();
        let outcome = self.run(&format!("whyhang debug {job} < commands 2>&1"));
        let answers = Vec::from_iter(outcome.stdout.split(&format!("{MARK}\n")).map(String::from));
        assert_eq!(answers.len(), commands.len() + 1, "{}", outcome.stdout);
        Batch { answers, outcome }
    }

    /// Each command's answer must have the text that comes with it.
    #[track_caller]
    pub fn debug_expecting(&self, steps: &[(&str, &str)], job: &str) -> Batch {
        let batch = self.debug(&Vec::from_iter(steps.iter().map(|step| step.0)), job);
        for ((command, wanted), answer) in steps.iter().zip(&batch.answers[1..]) {
            let all = &batch.outcome.stdout;
            assert!(
                answer.contains(wanted),
                "`{command}` lacks {wanted:?}:\n{answer}\nin:\n{all}"
            );
        }
        batch
    }
}

/// A command with a pseudo-terminal of its own. Its sandbox ends it.
pub struct Terminal {
    guard: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
    /// A read may end in the middle of one.
    escapes: anstream::adapter::StripBytes,
    /// All that it has shown, without escape sequences.
    pub seen: String,
}

impl Terminal {
    pub fn start(sandbox: &Sandbox, script: &str) -> Self {
        let size = Winsize {
            ws_row: 50,
            ws_col: 200,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pair = openpty(&size, None).unwrap();
        let own = || pair.slave.try_clone().unwrap();
        let mut command = sandbox.command(&format!("exec setsid --ctty --wait {script}"));
        command
            .env("TERM", "xterm")
            .stdin(own())
            .stdout(own())
            .stderr(own());
        let keyboard = File::from(pair.master);
        let (mut output, (sender, screen)) = (keyboard.try_clone().unwrap(), unbounded());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                let _ = sender.send(bytes[..count].to_vec());
            }
        });
        Self {
            guard: command.spawn().unwrap(),
            keyboard,
            screen,
            unread: String::new(),
            escapes: Default::default(),
            seen: String::new(),
        }
    }

    pub fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// What comes before the next `mark`, and the mark.
    #[track_caller]
    pub fn await_text(&mut self, mark: &str) -> String {
        loop {
            if let Some(at) = self.unread.find(mark) {
                return self.unread.drain(..at + mark.len()).collect();
            }
            let bytes = (self.screen.recv_timeout(DEADLINE))
                .unwrap_or_else(|_| panic!("no {mark:?} in:\n{}", self.seen));
            let plain = Vec::from_iter(self.escapes.strip_next(&bytes)).concat();
            let text = String::from_utf8_lossy(&plain);
            self.unread += &text;
            self.seen += &text;
        }
    }

    /// Types a line at the prompt, and gives its answer with the next prompt.
    #[track_caller]
    pub fn say(&mut self, line: &str) -> String {
        self.type_in(&format!("{line}\r"));
        self.await_text("\n");
        self.await_text(" stopped) ")
    }

    #[track_caller]
    pub fn status(&mut self) -> Option<i32> {
        eventually(|| self.guard.try_wait().unwrap().ok_or(self.seen.clone())).code()
    }
}
