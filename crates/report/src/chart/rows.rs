//! A chart with a named row for each thing, and one numeric axis.
//!
//! Names stand to the left of their rows, or above them if they need more room than that.

use maud::html;

use super::axis::{Axis, Scale};
use super::canvas::{Anchor, Canvas, Px, Style};
use super::legend::{self, Entry};
use super::{Rule, label_rules, text};

const ROW: f64 = 22.0;
/// For the marks and their margins, in pixels.
const LEAST_ROOM: f64 = 230.0;
/// More rows than this have ticks above them too.
const FEW_ROWS: usize = 15;

#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub x: Axis,
    pub rows: Vec<Row>,
    pub rules: Vec<Rule>,
    pub legend: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub name: String,
    /// Its figure, written at the right.
    pub figure: String,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Debug)]
pub(crate) enum Mark {
    /// From one value to another, with the opacity of its fill.
    Bar([f64; 2], Style, f64),
    /// A marker, and whether it is hollow.
    Dot(f64, Style, bool),
    /// A line, and for each end whether it is a true one. Those have a stroke.
    Span([f64; 2], [bool; 2]),
    /// A small dot for each.
    Samples(Vec<f64>),
}

impl Mark {
    pub const SOLID: f64 = 0.85;
    pub const LIGHT: f64 = 0.25;

    /// The part of a range that lies within `limits`.
    pub fn span([from, to]: [f64; 2], (low, high): (f64, f64)) -> Self {
        Self::Span([from.max(low), to.min(high)], [from >= low, to <= high])
    }

    fn values(&self) -> &[f64] {
        match self {
            Self::Bar(ends, ..) | Self::Span(ends, _) => ends,
            Self::Dot(at, ..) => std::slice::from_ref(at),
            Self::Samples(all) => all,
        }
    }

    fn draw(&self, canvas: &mut Canvas, x: &Scale, y: f64, tip: &str) {
        let at = Vec::from_iter(self.values().iter().filter_map(|&value| x.at(value)));
        match (self, &at[..]) {
            (&Self::Bar(_, style, opacity), &[from, to]) => {
                canvas.rectangle(
                    "bar",
                    [(from, y - 7.0), (to, y + 7.0)],
                    (style, opacity),
                    tip,
                );
            }
            (&Self::Dot(_, style, is_hollow), &[at]) => {
                canvas.marker("point", (at, y), style, is_hollow, tip)
            }
            (&Self::Span(_, are_true), &[from, to]) => {
                canvas.hairline("span", (from, y), (to, y), 0.7);
                for (end, _) in [from, to]
                    .into_iter()
                    .zip(are_true)
                    .filter(|&(_, is_true)| is_true)
                {
                    canvas.hairline("end", (end, y - 4.0), (end, y + 4.0), 0.7);
                }
            }
            (Self::Samples(_), all) => {
                // The golden ratio spreads equal samples evenly over the row's height.
                let height =
                    |number: usize| y + 14.0 * ((0.5 + number as f64 * 0.618).fract() - 0.5);
                canvas.add(html! {
                    path.samples stroke="currentColor" stroke-opacity="0.55" stroke-width=(if all.len() > 20 { 2.6 } else { 4.0 })
                        stroke-linecap="round" d={
                            @for (number, &at) in all.iter().enumerate() {
                                "M" (Px(at)) " " (Px(height(number).round())) "h.01"
                            }
                        } {}
                });
            }
            _ => {}
        }
    }
}

impl Row {
    pub fn new(name: impl Into<String>, figure: impl Into<String>, marks: Vec<Mark>) -> Self {
        Self {
            name: name.into(),
            figure: figure.into(),
            marks,
        }
    }

    /// A solid bar from zero.
    pub fn bar(
        name: impl Into<String>,
        figure: impl Into<String>,
        value: f64,
        style: Style,
    ) -> Self {
        Self::new(
            name,
            figure,
            vec![Mark::Bar([0.0, value], style, Mark::SOLID)],
        )
    }
}

impl Rows {
    pub fn new(x: Axis, rows: Vec<Row>) -> Self {
        Self {
            x,
            rows,
            rules: Vec::new(),
            legend: Vec::new(),
        }
    }

    pub(super) fn draw(&self, canvas: &mut Canvas) {
        let widest = |of: fn(&Row) -> &String| {
            let widths = self.rows.iter().map(|row| text::width(of(row)));
            widths.fold(0.0, f64::max).ceil()
        };
        let (names, figures) = (widest(|row| &row.name), widest(|row| &row.figure));
        let figures = figures.min(canvas.width / 2.0);
        let is_stacked = names + figures + LEAST_ROOM > canvas.width;
        let x = self.scale(if is_stacked {
            (22.0, canvas.width - 26.0)
        } else {
            (
                (names + 20.0).max(26.0),
                canvas.width - (figures + 22.0).max(26.0),
            )
        });
        label_rules(canvas, &self.rules, &x);
        if self.rows.len() > FEW_ROWS {
            canvas.x_ticks(&x);
        }
        for row in &self.rows {
            canvas.bottom += if is_stacked { 4.0 } else { 0.0 };
            let (y, right) = (canvas.bottom + ROW / 2.0, canvas.width - 8.0);
            let figure = text::shorten(&row.figure, figures);
            canvas.text("figure", (right, y), Anchor::End, &figure);
            if is_stacked {
                let name = text::shorten(&row.name, right - 20.0 - text::width(&figure));
                canvas.text("name", (8.0, y), Anchor::Start, &name);
                canvas.bottom += ROW - 5.0;
            } else {
                canvas.text("name", (x.pixels.0 - 12.0, y), Anchor::End, &row.name);
            }
            self.draw_row(canvas, &x, row);
        }
        let bottom = canvas.bottom;
        canvas.hairline("axis", (x.pixels.0, bottom), (x.pixels.1, bottom), 0.6);
        for (at, _) in x.placed_ticks() {
            canvas.hairline("axis", (at, bottom), (at, bottom + 4.0), 0.6);
        }
        canvas.bottom += 2.0;
        canvas.x_ticks(&x);
        canvas.x_title(&x);
        legend::draw(canvas, &self.legend);
    }

    fn scale(&self, pixels: (f64, f64)) -> Scale {
        let marks = self.rows.iter().flat_map(|row| &row.marks);
        let values = marks.flat_map(Mark::values).copied();
        self.x
            .scale(values.chain(self.rules.iter().map(|rule| rule.at)), pixels)
    }

    /// The grid is drawn row by row, so that it crosses no name.
    fn draw_row(&self, canvas: &mut Canvas, x: &Scale, row: &Row) {
        let (top, bottom) = (canvas.bottom, canvas.bottom + ROW);
        canvas.add(html! {
            path.grid stroke="currentColor" stroke-opacity="0.1"
                d={ @for (at, _) in x.placed_ticks() { "M" (Px(at)) " " (Px(top)) "v" (ROW) } } {}
        });
        let tip = format!("{}: {}", row.name, row.figure);
        (row.marks.iter()).for_each(|mark| mark.draw(canvas, x, top + ROW / 2.0, &tip));
        for rule in &self.rules {
            x.at(rule.at)
                .inspect(|&at| canvas.rule(at, (top, bottom), &rule.tip));
        }
        canvas.bottom = bottom;
    }
}
