use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::output::{self, say};
use crate::{
    eval::{self, Category, HEADLINES, Subject},
    files,
    inspector::Inspector,
    learn::{Choices, GoodImages, SizeChoice, teach},
    progress::Progress,
    recipe::{CALIBRATION, Recipe, Shelf},
};

/// Items of each caution that the terminal shows.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// An MVTec category, a folder with good and bad folders, or a folder of several such
    folder: PathBuf,
    /// The recipe, or a folder with one named after each category [default: teach each from its train/good]
    #[arg(long, conflicts_with_all = ["backbone", "weights", "size"])]
    recipe: Option<PathBuf>,
    /// Write metrics.json, scores.csv and report.html, and any recipes taught, into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Set the threshold from the good test images, as some published figures do; this flatters it
    #[arg(long)]
    calibrate_on_test: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Without --recipe")]
    teaching: teach::Options,
    /// The working size to teach at
    #[arg(long, value_name = "N|WxH")]
    size: Option<SizeChoice>,
}

pub fn run(args: &Args) -> Result<()> {
    let (categories, progress) = (eval::categories(&args.folder)?, Progress::on_terminal());
    args.out.as_deref().map_or(Ok(()), files::create_folder)?;
    let evaluate = |category: &Category| {
        let mut subject = subject(args, category, &progress)?;
        eval::evaluate(category, &mut subject, args.calibrate_on_test, args.out.is_some(), &progress)
    };
    let evaluations: Vec<_> = categories
        .iter()
        .map(|category| evaluate(category).with_context(|| category.name.clone()))
        .collect::<Result<_>>()?;
    progress.clear();
    args.out.as_deref().map_or(Ok(()), |folder| eval::write(&evaluations, folder))?;
    if args.json {
        for (key, cause) in evaluations.iter().flat_map(|evaluation| &evaluation.figures.unreadable) {
            tracing::warn!("{}", output::printable(&format!("{key} is in no figure: {cause}")));
        }
        return output::json(&eval::to_json(&evaluations));
    }
    let headings = [""].into_iter().chain(HEADLINES.map(|(heading, ..)| heading)).map(String::from).collect();
    output::table(&[vec![headings], eval::table(&evaluations)].concat())?;
    for figures in evaluations.iter().map(|evaluation| &evaluation.figures) {
        say!("")?;
        say!("{}, at the threshold {:.4}:", figures.category, figures.threshold)?;
        figures.finding().iter().try_for_each(|sentence| say!("  {sentence}"))?;
        for (title, items) in figures.cautions() {
            say!("  {title}{}", if items.is_empty() { "." } else { ":" })?;
            items.iter().take(LISTED).try_for_each(|item| say!("    {item}"))?;
            if items.len() > LISTED {
                say!("    and {} more, which --json lists", items.len() - LISTED)?;
            }
        }
    }
    args.out
        .iter()
        .try_for_each(|folder| say!("").and_then(|()| say!("The report is {}", folder.join("report.html").display())))
}

fn subject(args: &Args, category: &Category, progress: &Progress) -> Result<Subject> {
    let (recipe, folder) = match &args.recipe {
        Some(given) => {
            let own = Some(given.join(&category.name)).filter(|own| own.exists() && !given.join(CALIBRATION).exists());
            let folder = own.unwrap_or(given.clone());
            (Recipe::read(&folder)?, folder)
        }
        None => {
            let good = category.train.as_deref().context("it has no train/good to teach from: give --recipe")?;
            let taught = teach::teach(
                &GoodImages::read(good, progress)?,
                &Choices { size: args.size, ..Choices::default() },
                &args.teaching,
                progress,
            )?
            .recipe;
            let kept =
                args.out.as_ref().map(|out| keep(&taught, &Shelf(out.join("recipes")), &category.name)).transpose()?;
            (Recipe { name: category.name.clone(), ..taught }, kept.unwrap_or(Path::new("RECIPE").into()))
        }
    };
    let provenance = recipe.provenance.clone();
    let inspector = Inspector::new(recipe).with_context(|| format!("the recipe {} is refused", folder.display()))?;
    Ok(Subject { inspector, provenance, location: folder.to_string_lossy().into_owned() })
}

/// Writes a taught recipe under a name that holds its revision, so that it replaces no other.
fn keep(recipe: &Recipe, shelf: &Shelf, category: &str) -> Result<PathBuf> {
    let folder = shelf.folder(&format!("{category}-{}", recipe.calibration.revision()))?;
    if !folder.exists() {
        recipe.write(&folder)?;
    }
    Ok(folder)
}
