use anyhow::Result;

use super::output::{self, say};
use crate::source::camera::{CameraInfo, survey};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let cameras: Vec<_> = survey()
        .into_iter()
        .filter_map(|camera| camera.inspect_err(|error| tracing::info!("{error:#}")).ok())
        .collect();
    if args.json {
        return output::json(&cameras);
    }
    if cameras.is_empty() {
        say!("No cameras. A Raspberry Pi CSI camera is read through rpicam-vid, as a source of kind \"command\".")?;
    }
    cameras.iter().try_for_each(describe)
}

fn describe(camera: &CameraInfo) -> Result<()> {
    say!("{}: {} ({})", camera.device.display(), camera.name, camera.driver)?;
    camera.stable_paths.iter().try_for_each(|path| say!("  stable path {}", path.display()))?;
    let (usable, others): (Vec<_>, Vec<_>) = camera.formats.iter().partition(|format| format.supported);
    for format in usable {
        say!("  format {}", format.code)?;
        for size in &format.sizes {
            let rates: Vec<String> = size.fps.iter().map(|fps| ((fps * 100.0).round() / 100.0).to_string()).collect();
            let rates = if rates.is_empty() { String::new() } else { format!(" at {} fps", rates.join(", ")) };
            say!("    {}{}{rates}", size.from.map_or(String::new(), |least| format!("{least} to ")), size.size)?;
        }
    }
    if !others.is_empty() {
        say!(
            "  formats that gonogo does not read: {}",
            others.iter().map(|format| &format.code[..]).collect::<Vec<_>>().join(" ")
        )?;
    }
    say!("  controls")?;
    for control in &camera.controls {
        let menu: Vec<String> = control.menu.iter().map(|(value, name)| format!("{value}: {name}")).collect();
        let range = if menu.is_empty() { format!("{} to {}", control.min, control.max) } else { menu.join(", ") };
        say!(
            "    {} = {}  # {range}; default {}",
            control.name,
            control.value.unwrap_or(control.default),
            control.default
        )?;
    }
    Ok(())
}
