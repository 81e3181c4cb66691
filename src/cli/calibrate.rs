use std::path::PathBuf;

use anyhow::Result;

use super::learn::{ThresholdFlags, report};
use crate::{
    learn::{self, GoodImages},
    progress::Progress,
    recipe::Recipe,
};

#[derive(clap::Args)]
pub struct Args {
    /// The recipe folder
    recipe: PathBuf,
    /// Good parts that the model has not seen [default: the recipe's stored scores]
    #[arg(value_name = "GOOD_DIR")]
    good: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threshold: ThresholdFlags,
}

pub fn run(args: &Args) -> Result<()> {
    let mut recipe = Recipe::read(&args.recipe)?;
    let threshold = args.threshold.over(recipe.calibration.threshold)?;
    let learned = match &args.good {
        Some(folder) => {
            let progress = Progress::on_terminal();
            recipe.calibration.threshold = threshold;
            learn::calibrate(recipe, &GoodImages::read(folder, &progress)?, &progress)?
        }
        None => learn::set_threshold(recipe, threshold)?,
    };
    learned.recipe.rewrite(&args.recipe)?;
    report(&learned, &args.recipe, args.json)
}
