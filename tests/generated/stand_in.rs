//! A stand-in for a remote shell and its agent, which answers as one host of a generated job.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use whyhang_agent::uplink::READY;
use whyhang_protocol::secure::{Key, Role};
use whyhang_protocol::wire::{Receiver, Sender};
use whyhang_protocol::{EncodedSnapshot, Event, Identity, Request, Survey, WorldPart};

use super::generated::{Fault, Generated};

/// The host's name, and the number of hosts.
const VARIABLE: &str = "WHYHANG_TEST_HOST";

fn job(hosts: u32) -> Generated {
    Generated {
        fault: Fault::Ring,
        hosts,
        ranks_per_host: 4,
        ..Generated::all(hosts).next().unwrap()
    }
}

/// Writes a remote shell that runs this program with `arguments`, for which it must call [`serve`].
/// Gives the command that attaches through it, and words of the right report.
pub fn prepare(shell: &Path, arguments: &str, hosts: u32) -> (String, String) {
    let program = std::env::current_exe().unwrap();
    let script = format!(
        "{VARIABLE}=\"$1 {hosts}\" exec {} {arguments}",
        program.display()
    );
    fs::write(shell, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(shell, fs::Permissions::from_mode(0o755)).unwrap();
    let (shell, last) = (shell.display(), hosts - 1);
    (
        format!("whyhang attach --samples 3 --rsh {shell} --hosts 'nid[000000-{last:06}]'"),
        format!(
            "ranks 0-{} wait for each other in MPI_Recv",
            job(hosts).size() - 1
        ),
    )
}

/// Runs the command after it where no job of this machine can be taken for the generated one.
pub fn alone() -> &'static str {
    match nix::unistd::geteuid().is_root() {
        true => "unshare --pid --fork --kill-child --mount-proc",
        false => "",
    }
}

/// Returns at once unless this process is such a shell.
pub fn serve() {
    let Ok(task) = std::env::var(VARIABLE) else {
        return;
    };
    let (name, hosts) = task.split_once(' ').unwrap();
    let (host, job) = (name[3..].parse().unwrap(), job(hosts.parse().unwrap()));
    let (mut input, mut output) = (io::stdin(), io::stdout());
    input.read_line(&mut String::new()).unwrap();
    output.write_all(READY.as_bytes()).unwrap();
    let mut key = [0; Key::TEXT_BYTES];
    input.read_exact(&mut key).unwrap();
    let key = Key::from_text(&key).unwrap();
    let (input, output) = key.secure(Role::Agent, input, output).unwrap();
    let mut events = Sender::new(output).unwrap();
    let mut send = |event| events.send(&event).unwrap();
    send(Event::Hello(Identity {
        machine: name.to_owned(),
        names: vec![name.to_owned()],
        task: None,
        processor: std::env::consts::ARCH.into(),
    }));
    let mut requests = Receiver::new(input).unwrap();
    while let Ok(request) = requests.receive() {
        match request {
            Request::Survey(_) => {
                let mut survey = Survey::default();
                survey.add(WorldPart {
                    world: "generated".to_owned(),
                    size: job.size(),
                    ranks: job.ranks_on(host),
                    uses_mpi: true,
                    ..WorldPart::default()
                });
                send(Event::Surveyed(survey));
            }
            Request::Sample(..) => {
                for part in job.parts(host) {
                    send(Event::Part(EncodedSnapshot::from(&part)));
                }
                send(Event::Done);
            }
            _ => send(Event::Alive),
        }
    }
    std::process::exit(0);
}
