//! The key under a chart, in as many columns as fit.

use super::canvas::{Anchor, Canvas, Style};
use super::text;

const SAMPLE: f64 = 32.0;
const GAP: f64 = 14.0;

/// A sample of a mark, and what it means.
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// With a line, a marker or both.
    Series {
        name: String,
        style: Style,
        line: bool,
        /// Whether it is hollow.
        marker: Option<bool>,
    },
    /// A bar, and the opacity of its fill.
    Bar(String, Style, f64),
    /// The dash at the end of a point's stem.
    Roof(String),
    /// Words alone, such as the name behind a number.
    Words(String),
}

impl Entry {
    pub fn marker(name: impl Into<String>, style: Style, is_hollow: bool) -> Self {
        Self::Series {
            name: name.into(),
            style,
            line: false,
            marker: Some(is_hollow),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Series { name, .. }
            | Self::Bar(name, ..)
            | Self::Roof(name)
            | Self::Words(name) => name,
        }
    }

    fn indent(&self) -> f64 {
        if matches!(self, Self::Words(_)) {
            0.0
        } else {
            SAMPLE
        }
    }

    fn draw(&self, canvas: &mut Canvas, (x, y): (f64, f64), room: f64) {
        let (name, middle) = (self.name(), x + 13.0);
        match *self {
            Self::Series {
                style,
                line,
                marker,
                ..
            } => {
                if line {
                    canvas.curve(
                        "key",
                        &[(x, y), (x + 26.0, y)],
                        (style.colour(), style.dash()),
                        name,
                    );
                }
                if let Some(is_hollow) = marker {
                    canvas.marker("key", (middle, y), style, is_hollow, name);
                }
            }
            Self::Bar(_, style, opacity) => {
                let corners = [(x + 3.0, y - 5.0), (x + 23.0, y + 5.0)];
                canvas.rectangle("key", corners, (style, opacity), name);
            }
            Self::Roof(_) => {
                canvas.hairline("key", (middle, y - 4.0), (middle, y + 6.0), 0.5);
                canvas.hairline("key", (middle - 5.0, y - 4.0), (middle + 5.0, y - 4.0), 1.0);
            }
            Self::Words(_) => {}
        }
        let name = text::shorten(name, room - self.indent());
        canvas.text("key", (x + self.indent(), y), Anchor::Start, &name);
    }
}

/// Samples first, and then words.
pub(super) fn draw(canvas: &mut Canvas, entries: &[Entry]) {
    let (words, samples): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.indent() == 0.0);
    let room = canvas.width - 16.0;
    for group in [samples, words].iter().filter(|group| !group.is_empty()) {
        let widths = group
            .iter()
            .map(|entry| entry.indent() + text::width(entry.name()) + GAP);
        // A long list is worth some shortening.
        let widest = if group.len() > 12 { 240.0 } else { room };
        let column = widths.fold(0.0, f64::max).min(widest);
        let columns = ((room / column) as usize).clamp(1, group.len());
        let column = if group.len() > columns {
            room / columns as f64
        } else {
            column
        };
        let rows = group.len().div_ceil(columns);
        for (at, entry) in group.iter().enumerate() {
            let x = 8.0 + column * (at / rows) as f64;
            let y = canvas.bottom + 10.0 + text::LINE * (at % rows) as f64;
            entry.draw(
                canvas,
                (x, y),
                column - if columns > 1 { GAP - 0.01 } else { 0.0 },
            );
        }
        canvas.bottom += 4.0 + text::LINE * rows as f64;
    }
}
