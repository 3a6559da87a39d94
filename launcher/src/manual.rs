//! The man pages and the shell completions.

#[derive(clap::Args)]
pub struct Manual {}

pub fn write(_: &Manual) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("not written yet")
}
