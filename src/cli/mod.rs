//! The commands. Each parses its arguments, calls the library, and prints.

mod bench;
mod calibrate;
mod cameras;
mod capture;
mod check;
#[cfg(feature = "demo")]
mod demo;
mod eval;
mod history;
mod inspect;
mod learn;
mod logging;
mod manuals;
mod output;
mod run;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::daemon::{BadConfig, Config};

const FAILED: u8 = 2;
/// `EX_CONFIG`, which the systemd unit does not restart.
const BAD_CONFIG: u8 = 78;

/// Visual inspection: camera in, Pass or Reject out over MQTT.
#[derive(Parser)]
#[command(
    name = "gonogo",
    version,
    after_help = "Exit status: 0 done, 1 a reject or a failed check, 2 an error, 78 a bad config."
)]
enum Command {
    /// Run a whole line with no hardware, files or broker
    #[cfg(feature = "demo")]
    Demo(demo::Args),
    /// Run the station
    Run(ConfigFile),
    /// Validate a config and its recipe, and try the camera and broker
    Check(check::Args),
    /// List cameras with their formats, sizes, rates and controls
    Cameras(cameras::Args),
    /// Save good parts through the line's own camera settings and trigger
    Capture(capture::Args),
    /// Learn a product from good parts, in seconds
    Teach(learn::Teach),
    /// Train an autoencoder on good parts
    #[cfg(feature = "train")]
    Train(learn::Train),
    /// Make a recipe from an ONNX model trained elsewhere
    Import(learn::Import),
    /// Set a recipe's threshold again
    Calibrate(calibrate::Args),
    /// Judge image files or folders
    Inspect(inspect::Args),
    /// Replay a labelled folder for metrics and a report
    Eval(eval::Args),
    /// Measure latency and frames a second on this box
    Bench(bench::Args),
    /// Query past results
    History(history::Args),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manuals(manuals::Args),
}

#[derive(clap::Args)]
struct ConfigFile {
    /// The station's config
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        Config::load(&self.config)
    }
}

pub fn main() -> ExitCode {
    crate::memory::keep_freed();
    logging::start();
    crate::cores::contain(|| run(Command::parse())).unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        logging::fatal(&error);
        ExitCode::from(if error.is::<BadConfig>() { BAD_CONFIG } else { FAILED })
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Check(args) => return check::run(&args),
        Command::Inspect(args) => return inspect::run(&args),
        #[cfg(feature = "demo")]
        Command::Demo(args) => demo::run(&args),
        Command::Run(config) => run::run(config.load()?),
        Command::Cameras(args) => cameras::run(&args),
        Command::Capture(args) => capture::run(&args),
        Command::Teach(args) => args.run(),
        #[cfg(feature = "train")]
        Command::Train(args) => args.run(),
        Command::Import(args) => args.run(),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::History(args) => history::run(&args),
        Command::Manuals(args) => manuals::run(&args),
    }
    .map(|()| ExitCode::SUCCESS)
}
