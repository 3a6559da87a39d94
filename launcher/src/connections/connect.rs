//! Starting agents on other hosts. A host that one way fails, or keeps waiting, gets the next.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Sender, bounded, unbounded};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use whyhang_protocol::secure::{KEY_VARIABLE, Key};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Identity, same_host};

use super::call_back::Port;
use super::child::Child;
use super::program::Program;
use super::{AgentId, Arrival, Fleet, Trouble, greet, piped};
use crate::connections::launch_method::Way;
use crate::hosts;

/// How many remote shells may have been started within the last second, and not be through yet.
const MAX_STARTING: usize = 32;
const TICK: Duration = Duration::from_millis(50);
/// How long a handshake may outlast its command, whose children may keep the pipes open.
const HANDSHAKE_LAG: Duration = Duration::from_secs(1);
/// In what remote shells and srun say of a host that is down.
const SIGNS_OF_SILENCE: [&str; 4] = ["timed out", "no route", "unreachable", "connection failure"];

pub(super) enum News {
    Arrived(Arrival),
    Failed(String),
}

/// News of the attempt with this number.
pub(super) type Messenger = (usize, Sender<(usize, News)>);

struct Wanted<'a> {
    name: &'a str,
    tried: usize,
    /// Its attempts that have not failed.
    hopes: usize,
    since: Instant,
    reasons: Vec<String>,
    agent: Option<AgentId>,
}

struct Attempt {
    way: Way,
    hosts: Vec<usize>,
    started: Instant,
    child: Option<Child>,
    _port: Option<Port>,
    calls: usize,
    /// The hosts that we reach through it.
    used: Vec<usize>,
    has_failed: bool,
}

struct Round<'a> {
    fleet: &'a mut Fleet,
    hosts: Vec<Wanted<'a>>,
    attempts: Vec<Attempt>,
    news: Sender<(usize, News)>,
    latest_progress: Instant,
}

impl Fleet {
    /// Afterwards `agent_on` answers for each of `hosts`. `arrived` is called for each new agent.
    pub fn reach<'a>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a String>,
        ways: &[Way],
        arrived: &dyn Fn(),
    ) {
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        }
        let lacking =
            |host: &&String| !self.is_here(host) && self.agent_on(host).is_none_or(|a| a.is_err());
        let (names, odd): (Vec<_>, Vec<_>) = hosts
            .into_iter()
            .filter(lacking)
            .partition(|host| hosts::is_name(host));
        for name in odd {
            let (why, is_silence) = ("that is no host name".to_owned(), false);
            self.hosts
                .insert(name.clone(), Err(Trouble { why, is_silence }));
        }
        let names = Vec::from_iter(names.into_iter().map(String::as_str));
        // Slurm and mpirun soon end all tasks of a command if one could not start.
        let doomed = self.round(&names, ways, arrived);
        for &name in &doomed {
            if let Some(Ok(id)) = self.hosts.remove(name) {
                self.lose(id, "the agent was to be replaced".to_owned(), false);
            }
        }
        self.round(&Vec::from_iter(doomed), ways, &|| ());
    }

    /// Gives the hosts whose agents came from a command that lacks others.
    fn round<'a>(
        &mut self,
        names: &[&'a str],
        ways: &[Way],
        arrived: &dyn Fn(),
    ) -> BTreeSet<&'a str> {
        let ((sender, news), patience) = (unbounded(), self.patience);
        let wanted = names.iter().map(|name| Wanted {
            name,
            tried: 0,
            hopes: 0,
            since: Instant::now(),
            reasons: Vec::new(),
            agent: None,
        });
        let mut round = Round {
            fleet: self,
            hosts: wanted.collect(),
            attempts: Vec::new(),
            news: sender,
            latest_progress: Instant::now(),
        };
        let is_open =
            |host: &Wanted| host.agent.is_none() && (host.hopes > 0 || host.tried < ways.len());
        while round.hosts.iter().any(is_open) && round.latest_progress.elapsed() < patience {
            round.start_what_is_due(ways);
            for (attempt, news) in news.recv_timeout(TICK).into_iter().chain(news.try_iter()) {
                match news {
                    News::Arrived(arrival) => round.welcome(attempt, arrival, arrived),
                    News::Failed(why) => round.note_failure(attempt, why),
                }
            }
        }
        round
            .finish(ways)
            .into_iter()
            .map(|host| names[host])
            .collect()
    }

    /// Starts `command` with the addresses at which its tasks are to call.
    pub(super) fn start_callers(
        &self,
        mut command: Command,
        (number, news): Messenger,
    ) -> io::Result<(Child, Port)> {
        let (key, post, arrivals) = (Key::random()?, self.post.clone(), news.clone());
        let port = Port::open(&key, move |link| {
            let arrivals = arrivals.clone();
            let arrive = move |arrival| drop(arrivals.send((number, News::Arrived(arrival))));
            let _ = greet(link, post.clone(), arrive);
        })?;
        command.arg(format!("--call={}", port.addresses()?));
        command.env(KEY_VARIABLE, key.to_text());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let failed = move |why| drop(news.send((number, News::Failed(why))));
        let mut child = Child::start(command, failed)?;
        child.starts_shells = true;
        Ok((child, port))
    }

    fn start_piped(&self, mut command: Command, (number, news): Messenger) -> io::Result<Child> {
        let (key, program, post) = (Key::random()?, Program::own()?, self.post.clone());
        let tell = move |what| drop(news.send((number, what)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // A refused handshake ends the command too. Its cause must be told first.
        let (failed, (shaking, shaken)) = (tell.clone(), bounded::<()>(0));
        let mut child = Child::start(command, move |why| {
            let _ = shaken.recv_timeout(HANDSHAKE_LAG);
            failed(News::Failed(why));
        })?;
        let pipes = child.pipes().ok_or(io::ErrorKind::BrokenPipe)?;
        thread::Builder::new().spawn(move || {
            match piped::connect(pipes, &program, &key) {
                Ok(link) => drop(greet(link, post, move |arrival| {
                    tell(News::Arrived(arrival))
                })),
                // The command's own words say more.
                Err(WireError::Closed) => {}
                Err(error) => tell(News::Failed(error.to_string())),
            }
            drop(shaking);
        })?;
        Ok(child)
    }
}

impl Round<'_> {
    fn start_what_is_due(&mut self, ways: &[Way]) {
        let head_start = self.fleet.patience / 4;
        for (index, way) in ways.iter().enumerate() {
            let is_due = |host: &Wanted| {
                let waited = host.since.max(self.latest_progress).elapsed();
                host.agent.is_none()
                    && host.tried == index
                    && (host.hopes == 0 || waited > head_start)
            };
            let due = Vec::from_iter((0..self.hosts.len()).filter(|&at| is_due(&self.hosts[at])));
            if !way.is_for_all() {
                let recent = self
                    .attempts
                    .iter()
                    .rev()
                    .take_while(|a| a.started.elapsed().as_secs() < 1);
                let starting = recent.filter(|a| a.calls == 0 && !a.has_failed).count();
                let allowed = due.into_iter().take(MAX_STARTING.saturating_sub(starting));
                allowed.for_each(|host| self.start(way, vec![host]));
            } else if !due.is_empty() {
                self.start(way, due);
            }
        }
    }

    fn start(&mut self, way: &Way, hosts: Vec<usize>) {
        let names = Vec::from_iter(hosts.iter().map(|&host| self.hosts[host].name));
        let (number, started) = (self.attempts.len(), Instant::now());
        let messenger = (number, self.news.clone());
        let (for_all, for_one) = (
            way.for_all(&names, "none"),
            way.for_one(names[0], &piped::script()),
        );
        let program = for_all
            .iter()
            .chain(&for_one)
            .map(|c| c.get_program().display().to_string());
        let program: String = program.collect();
        let result = match (for_all, for_one) {
            (Some(mut command), _) => Program::own().and_then(|own| {
                command.args(own.if_same()).arg("agent");
                let (child, port) = self.fleet.start_callers(command, messenger)?;
                Ok((child, Some(port)))
            }),
            (_, Some(command)) => self
                .fleet
                .start_piped(command, messenger)
                .map(|c| (c, None)),
            _ => Err(io::ErrorKind::Unsupported.into()),
        };
        for &host in &hosts {
            let host = &mut self.hosts[host];
            if host.hopes == 0 {
                self.latest_progress = started;
            }
            (host.tried, host.hopes, host.since) = (host.tried + 1, host.hopes + 1, started);
        }
        let (child, port) = result
            .map_err(|error| {
                self.news.send((
                    number,
                    News::Failed(format!("cannot start {program}: {error}")),
                ))
            })
            .ok()
            .unzip();
        self.attempts.push(Attempt {
            way: way.clone(),
            hosts,
            started,
            child,
            _port: port.flatten(),
            calls: 0,
            used: Vec::new(),
            has_failed: false,
        });
    }

    fn welcome(&mut self, attempt: usize, arrival: Arrival, arrived: &dyn Fn()) {
        let attempt = &mut self.attempts[attempt];
        attempt.calls += 1;
        let index = identify(&attempt.hosts, &self.hosts, &arrival.identity);
        let Some(index) = index.filter(|&index| self.hosts[index].agent.is_none()) else {
            return;
        };
        let (host, fleet) = (&mut self.hosts[index], &mut *self.fleet);
        // A host may go by several names, and an earlier agent of it may be lost.
        let mut twins = (fleet.agents.iter_mut())
            .filter(|(_, known)| known.machine == arrival.identity.machine);
        let living = twins.find_map(|(&id, twin)| {
            twin.status = twin.status.filter(|_| twin.requests.is_ok());
            twin.requests.is_ok().then_some(id)
        });
        host.agent = Some(living.unwrap_or(arrival.id));
        if living.is_none() {
            attempt.used.push(index);
            fleet.admit(arrival, host.name, fleet.patience).way = Some(attempt.way.clone());
        }
        self.latest_progress = Instant::now();
        arrived();
    }

    fn note_failure(&mut self, attempt: usize, why: String) {
        let attempt = &mut self.attempts[attempt];
        if !std::mem::replace(&mut attempt.has_failed, true) {
            for &host in &attempt.hosts {
                let host = &mut self.hosts[host];
                host.hopes -= 1;
                host.reasons.push(why.clone());
                // No other way knows a name that does not exist.
                if host.hopes == 0 && why.contains("not resolve") {
                    host.tried = usize::MAX;
                }
            }
        }
    }

    fn finish(self, ways: &[Way]) -> Vec<usize> {
        let others_came = self.hosts.iter().any(|host| host.agent.is_some());
        for mut host in self.hosts {
            // An mpirun waits for all of its hosts, so that says nothing against this one.
            let by_mpirun = host
                .tried
                .checked_sub(1)
                .is_some_and(|last| matches!(ways.get(last), Some(Way::Mpirun(_))));
            if host.hopes > usize::from(by_mpirun) || host.reasons.is_empty() {
                let seconds = self.fleet.patience.as_secs_f64();
                host.reasons
                    .push(format!("the agent timed out after {seconds} s"));
            }
            let is_down = |why: &&String| {
                SIGNS_OF_SILENCE
                    .iter()
                    .any(|s| why.to_lowercase().contains(s))
            };
            let trouble = || Trouble {
                why: (host.reasons.iter().find(is_down).cloned())
                    .unwrap_or_else(|| host.reasons.join("; ")),
                is_silence: host.reasons.iter().any(|why| {
                    is_down(&why) || (others_came && why.contains("Connection refused"))
                }),
            };
            self.fleet
                .hosts
                .insert(host.name.to_owned(), host.agent.ok_or_else(trouble));
        }
        let mut doomed = Vec::new();
        for attempt in self.attempts {
            let is_whole = attempt.calls >= attempt.hosts.len();
            if let Some(mut child) = attempt.child {
                if !is_whole {
                    child.stop();
                    doomed.extend(attempt.used);
                }
                self.fleet.children.push(child);
            }
        }
        doomed
    }
}

/// Which of an attempt's hosts has called.
fn identify(candidates: &[usize], hosts: &[Wanted], caller: &Identity) -> Option<usize> {
    let by_task = caller.task.and_then(|task| candidates.get(task));
    let is_named = |&&at: &&usize| {
        caller
            .names
            .iter()
            .any(|name| same_host(name, hosts[at].name))
    };
    match candidates {
        [only] => Some(*only),
        _ => by_task
            .filter(is_named)
            .or_else(|| candidates.iter().find(is_named))
            .or(by_task)
            .copied(),
    }
}
