//! What a page holds, before it is HTML.

use std::collections::HashMap;

use crate::chart::Chart;
use crate::error::Error;
use crate::listing::Listing;
use crate::sortable::Sortable;
use crate::table::Table;
use crate::words::{dotted, visible};

/// What a page shows of a long list. It says what it leaves out.
pub(crate) const MOST_SECTIONS: usize = 64;
pub(crate) const MOST_CHART_ROWS: usize = 128;
pub(crate) const MOST_TABLE_ROWS: usize = 2000;

/// Results that are ready to be drawn.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub(crate) title: String,
    pub(crate) subtitle: String,
    pub(crate) sections: Vec<Section>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Section {
    /// It may be empty.
    pub heading: String,
    /// What its charts are of, for when they stand alone.
    pub subject: String,
    pub is_folded: bool,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
pub(crate) enum Block {
    Figure(Box<Figure>),
    /// The main figures, each with its name.
    Facts(Vec<(&'static str, String)>),
    Text(String),
    Warning(String),
    Table(Table),
    Sortable(Sortable),
    Listing(Listing),
    /// A title, and the code that is folded under it.
    Code(String, String),
}

#[derive(Clone, Debug)]
pub(crate) struct Figure {
    /// By which it is asked for.
    pub name: String,
    pub title: String,
    pub caption: String,
    pub chart: Chart,
}

impl Block {
    pub fn figure(
        name: &str,
        title: &str,
        caption: impl Into<String>,
        chart: impl Into<Chart>,
    ) -> Self {
        let (mut caption, mut chart) = (caption.into(), chart.into());
        match &mut chart {
            Chart::Plot(plot) if plot.hidden() > 0 => {
                caption += &format!(
                    " The axes have no place for {} of the points.",
                    plot.hidden()
                );
            }
            Chart::Rows(chart) if chart.rows.len() > MOST_CHART_ROWS => {
                caption += &format!(
                    " These are the first {MOST_CHART_ROWS} of {} rows.",
                    chart.rows.len()
                );
                chart.rows.truncate(MOST_CHART_ROWS);
            }
            _ => {}
        }
        Self::Figure(Box::new(Figure {
            name: name.into(),
            title: title.into(),
            caption,
            chart,
        }))
    }

    pub fn table<H: ToString>(headings: &[H], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self::Table(Table::new(headings, rows))
    }
}

impl Section {
    pub fn new(heading: impl Into<String>, subject: impl Into<String>, blocks: Vec<Block>) -> Self {
        Self {
            heading: heading.into(),
            subject: subject.into(),
            is_folded: false,
            blocks,
        }
    }

    /// A section for each item, up to the limit. Those of a long list are folded.
    pub fn each<T>(items: &[T], what: &str, open: usize, of: impl Fn(&T) -> Self) -> Vec<Self> {
        let section = |item| Self {
            is_folded: items.len() > open,
            ..of(item)
        };
        let mut sections = Vec::from_iter(items.iter().take(MOST_SECTIONS).map(section));
        if items.len() > MOST_SECTIONS {
            let note = format!(
                "These are the first {MOST_SECTIONS} of {} {what}.",
                items.len()
            );
            sections.push(Self::new("", "", vec![Block::Text(note)]));
        }
        sections
    }
}

impl Page {
    /// `subtitle` is for several sections. A single one gives its heading for that.
    pub(crate) fn headed(title: String, subtitle: String, mut sections: Vec<Section>) -> Self {
        let subtitle = match &mut sections[..] {
            [only] => std::mem::take(&mut only.heading),
            _ => subtitle,
        };
        Self {
            title,
            subtitle,
            sections,
        }
    }

    /// The second chart of a name is `name-2`.
    pub(crate) fn number_charts(&mut self) {
        let mut counts = HashMap::new();
        for block in self
            .sections
            .iter_mut()
            .flat_map(|section| &mut section.blocks)
        {
            if let Block::Figure(figure) = block {
                let count = counts.entry(figure.name.clone()).or_insert(0);
                *count += 1;
                if *count > 1 {
                    figure.name += &format!("-{count}");
                }
            }
        }
    }

    fn figures(&self) -> impl Iterator<Item = (&Section, &Figure)> {
        self.sections.iter().flat_map(|section| {
            section.blocks.iter().filter_map(move |block| match block {
                Block::Figure(figure) => Some((section, &**figure)),
                _ => None,
            })
        })
    }

    /// The name of each chart, and what it shows.
    pub fn charts(&self) -> Vec<(String, String)> {
        let describe = |(section, figure): (&Section, &Figure)| {
            let subject = dotted([&figure.title, &section.subject]);
            (figure.name.clone(), visible(&subject))
        };
        self.figures().map(describe).collect()
    }

    /// The chart of this name, or else the first, as a file that needs nothing else.
    pub fn to_svg(&self, chart: Option<&str>) -> Result<String, Error> {
        let is_meant = |figure: &Figure| {
            chart.is_none_or(|name| name.trim().eq_ignore_ascii_case(&figure.name))
        };
        match (self.figures().find(|(_, figure)| is_meant(figure)), chart) {
            (Some((section, figure)), _) => {
                Ok(figure.chart.standalone(&figure.title, &section.subject))
            }
            (None, Some(name)) if self.figures().next().is_some() => Err(Error::NoSuchChart {
                name: name.into(),
                known: self
                    .figures()
                    .map(|(_, figure)| figure.name.clone())
                    .collect(),
            }),
            (None, _) => Err(Error::NoChart),
        }
    }
}
