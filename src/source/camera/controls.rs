//! Exposure, gain, white balance, focus and the rest, by the names that `v4l2-ctl` uses.

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use v4l::{sys::*, v4l2::vidioc};

use super::device::{Device, Plain, text};
use crate::message::Controls;

/// Each automatic control, the value that turns it off, and the controls that it steers.
const AUTOMATIC: [(u32, i32, &[u32]); 7] = [
    (
        V4L2_CID_EXPOSURE_AUTO,
        1,
        &[V4L2_CID_EXPOSURE_ABSOLUTE, V4L2_CID_EXPOSURE, V4L2_CID_GAIN, V4L2_CID_ANALOGUE_GAIN],
    ),
    (V4L2_CID_EXPOSURE_AUTO_PRIORITY, 0, &[]),
    (V4L2_CID_AUTOGAIN, 0, &[V4L2_CID_GAIN, V4L2_CID_ANALOGUE_GAIN]),
    (
        V4L2_CID_AUTO_WHITE_BALANCE,
        0,
        &[V4L2_CID_WHITE_BALANCE_TEMPERATURE, V4L2_CID_RED_BALANCE, V4L2_CID_BLUE_BALANCE],
    ),
    (V4L2_CID_FOCUS_AUTO, 0, &[V4L2_CID_FOCUS_ABSOLUTE]),
    (V4L2_CID_HUE_AUTO, 0, &[V4L2_CID_HUE]),
    (V4L2_CID_AUTOBRIGHTNESS, 0, &[V4L2_CID_BRIGHTNESS]),
];

#[derive(Serialize)]
pub struct Control {
    #[serde(skip)]
    id: u32,
    pub name: String,
    pub value: Option<i32>,
    pub min: i32,
    pub max: i32,
    pub default: i32,
    pub menu: BTreeMap<u32, String>,
}

impl Device {
    /// The controls that can be set to a whole number.
    #[allow(non_upper_case_globals)]
    pub fn controls(&self) -> Vec<Control> {
        let after = |id: u32| {
            self.call(vidioc::VIDIOC_QUERYCTRL, v4l2_queryctrl { id: id | V4L2_CTRL_FLAG_NEXT_CTRL, ..Plain::zeroed() })
                .ok()
        };
        let settable = |query: &v4l2_queryctrl| {
            query.flags & (V4L2_CTRL_FLAG_DISABLED | V4L2_CTRL_FLAG_READ_ONLY) == 0
                && matches!(
                    query.type_,
                    v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER
                        | v4l2_ctrl_type_V4L2_CTRL_TYPE_BOOLEAN
                        | v4l2_ctrl_type_V4L2_CTRL_TYPE_MENU
                        | v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER_MENU
                )
        };
        let describe = |query: v4l2_queryctrl| {
            let label = text(&query.name).to_lowercase();
            let words: Vec<_> =
                label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
            let items = if query.type_ == v4l2_ctrl_type_V4L2_CTRL_TYPE_MENU {
                query.maximum.clamp(0, 63) as u32 + 1
            } else {
                0
            };
            Control {
                id: query.id,
                name: words.join("_"),
                value: self
                    .call(vidioc::VIDIOC_G_CTRL, v4l2_control { id: query.id, value: 0 })
                    .ok()
                    .map(|control| control.value),
                min: query.minimum,
                max: query.maximum,
                default: query.default_value,
                menu: (0..items).filter_map(|index| Some((index, self.menu_item(query.id, index)?))).collect(),
            }
        };
        std::iter::successors(after(0), |query| after(query.id)).take(4096).filter(settable).map(describe).collect()
    }

    #[allow(unsafe_code)]
    fn menu_item(&self, id: u32, index: u32) -> Option<String> {
        let item = self.call(vidioc::VIDIOC_QUERYMENU, v4l2_querymenu { id, index, ..Plain::zeroed() }).ok()?;
        // SAFETY: the union is plain bytes.
        Some(text(&unsafe { item.__bindgen_anon_1.name }))
    }

    fn set(&self, id: u32, value: i32) -> io::Result<()> {
        self.call(vidioc::VIDIOC_S_CTRL, v4l2_control { id, value }).map(drop)
    }

    pub fn apply(&self, wanted: &Controls) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let controls = self.controls();
        let mut settings = Vec::new();
        for (name, &value) in wanted {
            let control = controls.iter().find(|control| control.name == *name);
            let control =
                control.with_context(|| format!("it has no control {name:?}; `gonogo cameras` lists them"))?;
            let Control { min, max, .. } = *control;
            ensure!(
                (min.into()..=max.into()).contains(&value),
                "the control {name} is {value}, and must be from {min} to {max}"
            );
            settings.push((control, value as i32));
        }
        // A control cannot be set while an automatic one steers it.
        settings.sort_by_key(|(control, _)| AUTOMATIC.iter().all(|(id, ..)| *id != control.id));
        settings.into_iter().try_for_each(|(control, value)| {
            self.set(control.id, value)
                .with_context(|| format!("it refuses {} = {value} (is its automatic control off?)", control.name))
        })
    }

    /// Returns the named controls to the driver's defaults, as far as it lets them.
    pub fn reset(&self, names: &Controls) {
        for control in self.controls().iter().rev().filter(|control| names.contains_key(&control.name)) {
            let _ = self.set(control.id, control.default);
        }
    }

    /// Settings that turn the automatic controls off, but for those in `chosen`, and hold what they arrived at.
    pub fn locked(&self, chosen: &Controls) -> Controls {
        let controls = self.controls();
        let find = |id: u32| controls.iter().find(|control| control.id == id);
        let mut locked = chosen.clone();
        for (id, off, steered) in AUTOMATIC {
            let Some(automatic) = find(id) else { continue };
            if *locked.entry(automatic.name.clone()).or_insert(off.into()) == i64::from(off) {
                for (control, value) in
                    steered.iter().filter_map(|&id| find(id)).filter_map(|control| Some((control, control.value?)))
                {
                    locked.entry(control.name.clone()).or_insert(value.clamp(control.min, control.max).into());
                }
            }
        }
        locked
    }
}
