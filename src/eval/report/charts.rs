//! The report's plots, as inline SVG. Only our own words go into them.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plotters::{coord::types::RangedCoordf64, prelude::*};

pub const GOOD: RGBColor = RGBColor(0, 114, 178);
pub const DEFECTIVE: RGBColor = RGBColor(213, 94, 0);
pub const INK: RGBColor = RGBColor(40, 44, 52);
const BINS: usize = 50;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub struct Axes<'a> {
    pub size: (u32, u32),
    pub x: (&'a str, Range<f64>),
    pub y: (&'a str, Range<f64>),
    pub x_label: &'a dyn Fn(&f64) -> String,
}

pub fn short(value: &f64) -> String {
    let digits = (3 - value.abs().max(1e-12).log10().floor() as i32).clamp(1, 12) as usize;
    format!("{value:.digits$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl<'a> Axes<'a> {
    pub fn unit(x: &'a str, y: &'a str) -> Self {
        Self { size: (340, 290), x: (x, 0.0..1.0), y: (y, 0.0..1.0), x_label: &short }
    }

    /// The SVG, and the pixels that the x axis spans in it.
    fn draw(self, content: impl FnOnce(&mut Chart) -> Result<()>) -> Result<(Markup, Range<i32>)> {
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, self.size).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        let mut chart =
            builder.margin(14).x_label_area_size(38).y_label_area_size(50).build_cartesian_2d(self.x.1, self.y.1)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(self.x.0).y_desc(self.y.0).x_labels(self.size.0 as usize / 56).y_labels(6).max_light_lines(0);
        mesh.x_label_formatter(self.x_label)
            .y_label_formatter(&short)
            .bold_line_style(INK.mix(0.1))
            .label_style(("sans-serif", 14))
            .draw()?;
        content(&mut chart)?;
        let span = chart.plotting_area().get_pixel_range().0;
        area.present()?;
        drop(chart);
        drop(area);
        Ok((PreEscaped(svg), span))
    }

    pub fn lines(self, series: &[(ShapeStyle, &[[f64; 2]])], marked: Option<[f64; 2]>) -> Result<Markup> {
        let drawn = self.draw(|chart| {
            for (style, points) in series {
                chart.draw_series(
                    LineSeries::new(points.iter().map(|&[x, y]| (x, y)), *style)
                        .point_size(u32::from(points.len() == 1) * 3),
                )?;
            }
            chart.draw_series(marked.map(|[x, y]| Circle::new((x, y), 5, DEFECTIVE.filled())))?;
            Ok(())
        });
        Ok(drawn?.0)
    }
}

/// A little more than the span of `values`.
pub fn span(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
    let margin = ((high - low) * 0.03).max(high.abs() * 1e-3).max(1e-9);
    low - margin..high + margin
}

/// Good and defective scores side by side. With a threshold, it has a line there that the slider moves.
pub fn histogram(
    size: (u32, u32),
    scores: &[Vec<f64>; 2],
    range: Range<f64>,
    threshold: Option<f64>,
) -> Result<Markup> {
    let (bins, start) = (BINS * size.0 as usize / 1000, range.start);
    let width = (range.end - start) / bins as f64;
    let counts = scores.each_ref().map(|scores| {
        let mut counts = vec![0.0; bins];
        scores.iter().for_each(|score| counts[(((score - start) / width) as usize).min(bins - 1)] += 1.0);
        counts
    });
    let top = counts.iter().flatten().copied().fold(5.0, f64::max) * 1.05;
    let (svg, pixels) =
        Axes { size, x: ("score", range.clone()), y: ("images", 0.0..top), x_label: &short }.draw(|chart| {
            for ((counts, colour), side) in counts.iter().zip([GOOD, DEFECTIVE]).zip([0.06, 0.5]) {
                let edge = |bin: usize, share: f64| start + (bin as f64 + side + share) * width;
                let bar = |(bin, &count): (usize, &f64)| {
                    Rectangle::new([(edge(bin, 0.0), 0.0), (edge(bin, 0.44), count)], colour.filled())
                };
                chart.draw_series(counts.iter().enumerate().filter(|(_, count)| **count > 0.0).map(bar))?;
            }
            Ok(())
        })?;
    let percent = |pixel: i32| 100.0 * f64::from(pixel) / f64::from(size.0);
    let position = |threshold: f64| format!("left:{:.3}%", 100.0 * (threshold - start) / (range.end - start));
    Ok(html! {
        .plot {
            (svg)
            @if let Some(threshold) = threshold {
                .track style={ "left:" (percent(pixels.start)) "%;width:" (percent(pixels.end - pixels.start)) "%" } {
                    .mark.set style=(position(threshold)) { span { "threshold" } }
                    .mark.tried style=(position(threshold)) {}
                }
            }
        }
    })
}
