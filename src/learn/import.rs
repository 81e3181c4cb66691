//! A recipe around a model trained elsewhere.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Choices, GoodImages, Learned, SizeChoice, calibrate};
use crate::{
    frame::{Filter, Preparation, Preparer},
    geometry::Size,
    model::{Input, Kind, Layout, Model, Onnx, Output, OutputRange, Runner, Wiring},
    progress::Progress,
    scoring::Scoring,
};

/// What to assume of the model, where its graph does not say.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "The model")]
pub struct Options {
    /// What the model gives, if its graph does not settle it
    #[arg(long)]
    pub kind: Option<Kind>,
    /// The tensor to read, if there are several
    #[arg(long, value_name = "NAME")]
    pub output: Option<String>,
    /// Where the input has its channels, if its shape does not settle it
    #[arg(long)]
    pub layout: Option<Layout>,
    /// 1 for grey or 3 for RGB, if the model leaves it open
    #[arg(long, value_name = "N")]
    pub channels: Option<usize>,
    /// Run a model that takes any size on tiles of this size [default: the whole working image]
    #[arg(long, value_name = "N|WxH")]
    pub tile: Option<Size>,
    /// Pixels from one tile to the next [default: half a tile]
    #[arg(long, value_name = "N|WxH")]
    pub stride: Option<Size>,
    /// The input value of white, before --mean and --std [default: 1, or 255 for a model that takes bytes]
    #[arg(long)]
    pub scale: Option<f64>,
    /// Subtracted from the scaled input: one value, or R,G,B [default: 0]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    pub mean: Vec<f64>,
    /// Divides the input after that: one value, or R,G,B [default: 1]
    #[arg(long, value_delimiter = ',')]
    pub std: Vec<f64>,
    /// The range of a reconstruction [default: input]
    #[arg(long)]
    pub output_range: Option<OutputRange>,
    /// The resize filter that it was trained with [default: lanczos3 for an autoencoder, else bilinear]
    #[arg(long)]
    pub filter: Option<Filter>,
}

/// The working side for a model that takes any size.
const OPEN_SIDE: u32 = 256;

pub fn import(
    path: &Path,
    folder: &Path,
    choices: &Choices,
    options: &Options,
    progress: &Progress,
) -> Result<Learned> {
    let (onnx, bytes) = Onnx::read(path)?;
    let good = GoodImages::read(folder, progress)?;
    let (prepare, wiring) = work_out(&onnx, &good, choices, options).with_context(|| path.display().to_string())?;
    drop(onnx);
    let mut recipe = choices.draft(&good, "import".into(), prepare, wiring, Scoring::default())?;
    recipe.model = bytes;
    calibrate(recipe, &good, progress)
}

fn work_out(onnx: &Onnx, good: &GoodImages, choices: &Choices, options: &Options) -> Result<(Preparation, Wiring)> {
    let input = onnx.input()?;
    let layout = options.layout.map_or_else(|| layout_of(&input), Ok)?;
    let (channels, height, width) = match (layout, input.dims) {
        (Layout::Nchw, [_, channels, height, width]) | (Layout::Nhwc, [_, height, width, channels]) => {
            (channels, height, width)
        }
    };
    let channels = channels
        .or(options.channels)
        .context("the model leaves its number of channels open: give --channels 1 or 3")?;
    ensure!(matches!(channels, 1 | 3), "the model takes {channels} channels, and images have 1 or 3");

    let fixed =
        |open: Size| Size::new(width.map_or(open.width, |n| n as u32), height.map_or(open.height, |n| n as u32));
    let natural = || fixed(choices.region(good).size().with_area_of(OPEN_SIDE, 32));
    let size = choices.size.map_or_else(natural, SizeChoice::literally);
    let tile = fixed(options.tile.unwrap_or(size));
    ensure!(options.tile.is_none_or(|asked| asked == tile), "the model's input is fixed at {tile}: leave out --tile");
    ensure!(size.covers(tile), "the working size {size} is smaller than the model's input, {tile}: raise --size");
    let mut prepare = choices.preparation(good, size, channels, Filter::Lanczos3)?;

    let batch = input.batch().unwrap_or(1);
    let shape = layout.shape(batch, channels, tile);
    let stride = options.stride.unwrap_or(Size::new(tile.width.div_ceil(2), tile.height.div_ceil(2)));
    let mut wiring = Wiring {
        layout,
        scale: options.scale.unwrap_or(if input.bytes { 255.0 } else { 1.0 }),
        mean: per_channel(&options.mean, 0.0).context("--mean takes one value or three")?,
        std: per_channel(&options.std, 1.0).context("--std takes one value or three")?,
        output_range: options.output_range.unwrap_or(OutputRange::Input),
        ..Wiring::plain(Kind::Reconstruction, tile, stride)
    };
    let output = choose_output(onnx, shape, options)?;
    wiring.output = output.name.clone();
    wiring.kind = match (options.kind, output.shape == shape, output.is_map(batch)) {
        (Some(kind), ..) => kind,
        (None, true, false) => Kind::Reconstruction,
        (None, false, _) => Kind::Map,
        (None, true, true) if names_a_map(&output.name) => Kind::Map,
        (None, true, true) if redraws_its_input(onnx, &wiring, &prepare, good)? => Kind::Reconstruction,
        (None, true, true) => bail!(
            "the model turns one channel into one of the same size, which may be a reconstruction or an anomaly map: \
             give --kind reconstruction or --kind map"
        ),
    };
    if wiring.kind == Kind::Map {
        // Under a clamp, good parts may all tie at 0 and defects at 1.
        wiring.output = output.unclamped.filter(|_| options.output.is_none()).unwrap_or(output.name);
        prepare.filter = Filter::Bilinear;
    }
    prepare.filter = options.filter.unwrap_or(prepare.filter);
    Ok((prepare, wiring))
}

fn layout_of(input: &Input) -> Result<Layout> {
    match [input.dims[1], input.dims[3]].map(|dim| matches!(dim, Some(1 | 3))) {
        [true, false] => Ok(Layout::Nchw),
        [false, true] => Ok(Layout::Nhwc),
        _ => {
            let dims = input.dims.map(|dim| dim.map_or("?".into(), |n| n.to_string())).join(", ");
            bail!(
                "the input's shape [{dims}] does not show 1 or 3 channels in one place: give --layout nchw or --layout nhwc"
            )
        }
    }
}

fn per_channel(values: &[f64], default: f64) -> Option<[f64; 3]> {
    match *values {
        [] => Some([default; 3]),
        [all] => Some([all; 3]),
        _ => values.try_into().ok(),
    }
}

fn names_a_map(name: &str) -> bool {
    ["anomaly_map", "anomalymap", "heatmap", "heat_map", "score_map"]
        .iter()
        .any(|hint| name.to_lowercase().contains(hint))
}

fn choose_output(onnx: &Onnx, input: [usize; 4], options: &Options) -> Result<Output> {
    if let Some(name) = &options.output {
        return onnx.output(input, name);
    }
    let all = onnx.outputs(input)?;
    let listed =
        all.iter().map(|output| format!("{:?} {:?}", output.name, output.shape)).collect::<Vec<_>>().join(", ");
    let fits = |output: &Output| match options.kind {
        Some(Kind::Reconstruction) => output.shape == input,
        Some(Kind::Map) => output.is_map(input[0]),
        None => output.shape == input || output.is_map(input[0]),
    };
    let mut usable: Vec<Output> = all.into_iter().filter(fits).collect();
    if usable.iter().any(|output| names_a_map(&output.name)) {
        usable.retain(|output| names_a_map(&output.name));
    }
    ensure!(usable.len() < 2, "several outputs could be the one to score ({listed}): name it with --output");
    usable.pop().with_context(|| {
        format!(
            "no output is a reconstruction of the input {input:?} or a one-channel anomaly map; there are [{listed}]"
        )
    })
}

/// Whether the output for a good image lies much nearer to that image than a flat grey does.
fn redraws_its_input(onnx: &Onnx, wiring: &Wiring, prepare: &Preparation, good: &GoodImages) -> Result<bool> {
    let (mut preparer, mut runner) = (Preparer::default(), Runner::default());
    good.images[0].prepare(&mut preparer, prepare)?;
    Model::load(onnx, wiring, prepare.size, prepare.channels)?.run(&preparer.image, &mut runner)?;
    let values = || preparer.image.values.iter().copied().map(f64::from);
    let mean = values().sum::<f64>() / preparer.image.values.len() as f64;
    let spread: f64 = values().map(|value| (value - mean).powi(2)).sum();
    let error: f64 =
        values().zip(&runner.answer.values).map(|(value, &drawn)| (value - f64::from(drawn)).powi(2)).sum();
    Ok(error < 0.25 * spread)
}
