use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;
use crate::files;

#[derive(clap::Args)]
pub struct Args {
    folder: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    files::create_folder(&args.folder)?;
    clap_mangen::generate_to(Command::command(), &args.folder)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Command::command(), "gonogo", &args.folder)?;
    }
    Ok(())
}
