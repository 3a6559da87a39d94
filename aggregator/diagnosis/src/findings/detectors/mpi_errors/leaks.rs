//! Ranks that have run out of communicators, windows, files or requests, and the line that leaked them.

use whyhang_analysis::stacks::describe;
use whyhang_analysis::wording::english;
use whyhang_model::{Leak, MpiCall, RankSet, Resource};

use super::{blank_finding, failing_positions, mention, words};
use crate::findings::context::Context;
use crate::findings::{Finding, Mention};

/// A line that holds less than this part of what the first holds is no leak worth naming.
const LEAST_SHARE: u64 = 10;

pub fn find<'a>(context: &Context<'a, '_>) -> Option<Finding<'a>> {
    let errors = || context.snapshot.mpi_errors.iter();
    let largest = errors().filter_map(|(error, ranks)| Some((error, error.leaks.first()?, ranks)));
    let (error, leak, own) = largest.clone().max_by_key(|(_, leak, _)| leak.count)?;
    let equal = largest.clone().filter(|(_, other, _)| *other == leak);
    let holders = &RankSet::union_of(equal.map(|(.., ranks)| ranks));
    let alike = largest.filter(|(_, other, _)| other.resource == leak.resource);
    let culprits = RankSet::union_of(alike.map(|(.., ranks)| ranks));
    // A communicator needs an id that is free on all its members, so they fail together.
    let failed = errors().filter(|(other, _)| other.is_unspecific() && other.call == error.call);
    let victims = &RankSet::union_of(failed.map(|(_, ranks)| ranks)) - &culprits;

    let positions = failing_positions(context, error.call.as_ref(), &culprits);
    let failed_at = describe::common_site(&positions);
    let mut finding = blank_finding(context, culprits.clone(), positions);
    finding.waiting |= &victims;
    finding.waiting_sites = context.job.leading.of(&finding.waiting);
    finding.unlisted_culprits = victims;

    let same_line =
        errors().filter(|(other, _)| other.leaks.first().is_some_and(|it| it.site == leak.site));
    let leakers = RankSet::union_of(same_line.map(|(_, ranks)| ranks));
    let origin = mention(context, leak.site, &leakers, "made them");
    let (things, remedy) = names(leak.resource);
    let on = match *holders == culprits {
        true => String::new(),
        false => format!("on {}, ", english::ranks(holders)),
    };
    finding.summary = format!(
        "{} ran out of {things}: {on}{} and never freed",
        describe::culprit_name(context.snapshot, &culprits),
        made(leak, origin.as_ref()),
    );
    finding.consequence = Some(format!(
        "The call that found none left is {}{failed_at}{}, and MPI ends the job for it.",
        error.call.as_ref().map_or("one", MpiCall::name),
        error
            .class()
            .map_or(String::new(), |class| format!(" ({class})")),
    ));
    finding.origins.extend(origin);
    for other in (error.leaks.iter().skip(1)).filter(|it| it.count >= leak.count / LEAST_SHARE) {
        let origin = mention(context, other.site, holders, "made more");
        (finding.evidence).push(english::sentence(&format!(
            "also, {}",
            made(other, origin.as_ref())
        )));
        finding.origins.extend(origin);
    }
    finding.evidence.extend(words::library_message(error, own));
    finding.next_step = format!(
        "On {}, {remedy} what this line makes, or make it once and use it again.",
        english::ranks(&culprits)
    );
    Some(finding)
}

/// `2,044 of the 2,046 in use were made by MPI_Comm_dup at restart.c:7`
fn made(leak: &Leak, origin: Option<&Mention>) -> String {
    let by = (leak.call.as_ref()).map_or(String::new(), |call| format!(" by {}", call.name()));
    let at = origin.map_or(" at one place".to_owned(), |it| {
        format!(" at {}:{}", it.line.file_name(), it.line.line)
    });
    let share = match leak.count == leak.total {
        true => "all".to_owned(),
        false => format!("{} of the", english::number(leak.count)),
    };
    format!(
        "{share} {} in use were made{by}{at}",
        english::number(leak.total)
    )
}

/// What has run out, and how to give one back.
fn names(resource: Resource) -> (&'static str, &'static str) {
    match resource {
        Resource::Communicators => ("communicators", "call MPI_Comm_free on"),
        Resource::Windows => ("communicators for windows", "call MPI_Win_free on"),
        Resource::Files => ("communicators for files", "call MPI_File_close on"),
        Resource::Requests => ("requests", "call MPI_Wait or MPI_Request_free on"),
    }
}
