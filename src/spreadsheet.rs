//! Keeping text as text in a CSV file.

use std::borrow::Cow;

/// `text`, with a leading apostrophe if a spreadsheet would run it as a formula.
pub fn text(text: &str) -> Cow<'_, str> {
    if text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
