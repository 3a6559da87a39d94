//! `whyhang doctor`: what works on this machine.

#[derive(clap::Args)]
pub struct Doctor {}

pub fn run(_: &Doctor) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("not written yet")
}
