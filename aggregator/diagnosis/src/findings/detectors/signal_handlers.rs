//! Culprits that make their MPI call in a signal handler.

use whyhang_analysis::stacks::frames::{self, Detail, FrameOwner, ShownFrame};
use whyhang_analysis::wording::english;

use crate::findings::context::Context;
use crate::findings::{Finding, Mention, Verdict};

/// The handler's line alone does not show that the program was interrupted.
pub fn mention<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let Some(finding) = findings
        .first_mut()
        .filter(|_| context.verdict != Verdict::Crash)
    else {
        return;
    };
    let mention = context
        .job
        .all
        .iter()
        .find_map(|(thread, position, ranks)| {
            (position.is_in_mpi() && !ranks.is_disjoint(&finding.culprits)).then_some(())?;
            let all = frames::frames(&context.snapshot.symbols, &thread.frames, Detail::Program);
            let before = &all[..all.iter().position(ShownFrame::is_signal_return)?];
            let frame = before.iter().rfind(|it| it.owner == FrameOwner::User)?;
            Some(Mention {
                ranks: *ranks & &finding.culprits,
                line: frame.source?,
                function: frame.function,
                verb: "made this call in the handler of a signal that came",
            })
        });
    if let Some(mention) = mention {
        finding.origins.insert(0, mention);
        finding.divergence = None;
        finding.next_step = format!(
            "Let the signal handler of {} only set a flag, and have all ranks agree on it before they make the call.",
            english::ranks(&finding.culprits)
        );
    }
}
