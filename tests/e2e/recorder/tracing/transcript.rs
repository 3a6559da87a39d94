//! A trace as text, with names in place of the ids that depend on the library.

use std::collections::HashMap;

use whyhang_trace::*;

#[derive(Default)]
struct Names {
    sites: HashMap<SiteId, String>,
    types: HashMap<TypeId, String>,
    objects: HashMap<ObjectId, usize>,
}

pub fn transcript(trace: &Trace) -> String {
    let mut names = Names::default();
    let lines = trace.events().filter_map(|it| names.line(it.unwrap()));
    lines.collect::<String>().trim_start().to_owned() + "\n"
}

impl Names {
    fn data(&self, data: Data) -> String {
        match &self.types[&data.datatype] {
            name if data.count == 1 => name.clone(),
            name => format!("{}*({name})", data.count),
        }
    }

    fn amounts(&self, amounts: Amounts) -> String {
        match amounts {
            Amounts::Same(data) => self.data(data),
            Amounts::PerPeer(list) => format!("[{}]", self.list(list)),
            other => format!("{other:?}"),
        }
    }

    fn list(&self, list: List<Data>) -> String {
        let parts: Vec<_> = list.iter().map(|data| self.data(data)).collect();
        parts.join(" ")
    }

    fn object(&mut self, id: ObjectId) -> String {
        assert_ne!(id, UNKNOWN);
        let next = self.objects.len() + 1;
        format!("#{}", self.objects.entry(id).or_insert(next))
    }

    fn envelope(&mut self, to: Envelope) -> String {
        format!(
            "{} peer {} tag {}",
            self.object(to.communicator),
            to.peer,
            to.tag
        )
    }

    /// A call begins a line, and its results continue it.
    fn line(&mut self, event: Event) -> Option<String> {
        let (site, text) = match event {
            Event::Process { .. } | Event::Module { .. } => return None,
            Event::Site { id, call, .. } => return self.sites.insert(id, call.into()).and(None),
            Event::BasicType { id, name, .. } => {
                return self.types.insert(id, name.into()).and(None);
            }
            Event::DerivedType { id, parts } => {
                return self.types.insert(id, self.list(parts)).and(None);
            }
            Event::Return => return Some(".".into()),
            Event::Matched(Status { source, tag }) => return Some(format!(" -> {source} {tag}")),
            Event::Completed {
                request,
                status,
                cancelled,
            } => {
                let status = status.map_or(String::new(), |it| {
                    format!(" from {} {}", it.source, it.tag)
                });
                let cancelled = if cancelled { " cancelled" } else { "" };
                return Some(format!(" -> r{request}{status}{cancelled}"));
            }
            Event::Members {
                object,
                identity,
                local,
                remote,
            } => {
                assert_ne!(identity, UNKNOWN);
                return Some(format!(
                    "\n  {} has {local:?} {remote:?}",
                    self.object(object)
                ));
            }
            Event::Name { object, name } => {
                return Some(format!(
                    "\n  {} is {}",
                    self.object(object),
                    name.escape_ascii()
                ));
            }
            Event::Neighbours {
                object,
                sources,
                destinations,
            } => {
                return Some(format!(
                    "\n  {} from {sources:?} to {destinations:?}",
                    self.object(object)
                ));
            }
            Event::Created {
                site,
                kind,
                object,
                replaces,
                ..
            } => {
                let over =
                    replaces.map_or(String::new(), |it| format!(" over {}", self.object(it)));
                (
                    site,
                    format!("makes {kind:?} {}{over}", self.object(object)),
                )
            }
            Event::Freed { site, object } => (site, format!("frees {}", self.object(object))),
            Event::Send(it) => {
                let (to, data) = (self.envelope(it.to), self.data(it.data));
                (
                    it.site,
                    format!("{:?} {:?} {to} {data} r{}", it.mode, it.form, it.request),
                )
            }
            Event::Receive(it) => {
                let (from, data) = (self.envelope(it.from), self.data(it.data));
                (
                    it.site,
                    format!(
                        "{:?} {from} {data} r{} w{}",
                        it.form, it.request, it.wildcard
                    ),
                )
            }
            Event::Exchange(it) => {
                let [to, from] = [it.to, it.from].map(|it| self.envelope(it));
                let [sent, received] = [it.sent, it.received].map(|it| self.data(it));
                (
                    it.site,
                    format!("{to} {sent}, {from} {received} w{}", it.wildcard),
                )
            }
            Event::Probe(it) => (
                it.site,
                format!(
                    "{} r{} w{}",
                    self.envelope(it.from),
                    it.message,
                    it.wildcard
                ),
            ),
            Event::ReceiveMatched {
                site,
                message,
                data,
                ..
            } => (site, format!("r{message} {}", self.data(data))),
            Event::Collective(it) => {
                let reduction = match it.reduction {
                    Some(Reduction::User {
                        commutes,
                        function: 1..,
                    }) => format!("commutes={commutes}"),
                    other => format!("{other:?}"),
                };
                let [sent, received] = [it.sent, it.received].map(|it| self.amounts(it));
                let text = format!(
                    "{:?} {:?} {} root {:?} {reduction} {sent}, {received}",
                    it.kind,
                    it.form,
                    self.object(it.object),
                    it.root
                );
                (
                    it.site,
                    format!(
                        "{text} in_place={} a{} r{}",
                        it.in_place, it.assertion, it.request
                    ),
                )
            }
            Event::Start { site, requests } => (site, format!("{requests:?}")),
            Event::Wait {
                site,
                mode,
                requests,
                ..
            } => (site, format!("{mode:?} {requests:?}")),
            Event::WaitUnstarted { site, request } => (site, format!("r{request} is unstarted")),
            Event::Cancel { site, request }
            | Event::LocalRequest { site, request }
            | Event::FreeRequest { site, request } => (site, format!("r{request}")),
            Event::EmptyPoll { site } => (site, "finds nothing".into()),
            Event::Epoch {
                site, window, call, ..
            } => (site, format!("{} {call:?}", self.object(window))),
            Event::Access {
                site,
                window,
                target,
                at_target,
                ..
            } => (
                site,
                format!(
                    "{} at {target} {}",
                    self.object(window),
                    self.data(at_target)
                ),
            ),
            Event::Finalize { site } => (site, "ends".into()),
            other => return Some(format!("\n{other:?}")),
        };
        Some(format!("\n{} {text}", self.sites[&site]))
    }
}
