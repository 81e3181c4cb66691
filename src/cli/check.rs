use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{
    BAD_CONFIG, ConfigFile,
    output::{self, say},
};
use crate::daemon::{self, Finding};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (findings, failure) = match args.config.load() {
        Ok(config) => (daemon::check(&config), 1),
        Err(error) if args.json => {
            (vec![Finding { check: "config", ok: false, detail: format!("{error:#}") }], BAD_CONFIG)
        }
        Err(error) => return Err(error),
    };
    let ok = findings.iter().all(|finding| finding.ok);
    // The status matters even if nobody reads the text.
    let _ = match args.json {
        true => output::json(&json!({"ok": ok, "checks": findings})),
        false => findings.iter().try_for_each(|found| {
            say!("{:4}  {:8}  {}", if found.ok { "ok" } else { "FAIL" }, found.check, found.detail)
        }),
    };
    Ok(ExitCode::from(if ok { 0 } else { failure }))
}
