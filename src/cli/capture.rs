use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::json;

use super::{
    ConfigFile,
    output::{self, say},
};
use crate::{daemon, progress::Progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The folder to add the images to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many to save
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The least time between two images in continuous mode
    #[arg(long, value_name = "MS", default_value_t = 500)]
    interval_ms: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let interval = Duration::from_millis(args.interval_ms.into());
    let paths =
        daemon::capture(args.config.load()?, &args.out, args.count as usize, interval, &Progress::on_terminal())?;
    if args.json {
        return output::json(&json!({"saved": paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>()}));
    }
    say!(
        "Saved {} images in {}. Take out any bad part, then run `gonogo teach` on the folder.",
        paths.len(),
        args.out.display()
    )
}
