//! A page as HTML. It has no script, so each chart is there twice: for a wide window and a narrow one.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::chart::{NARROW, WIDE};
use crate::page::{Block, Figure, MOST_TABLE_ROWS, Page, Section};
use crate::table::Table;
use crate::words::visible;

/// Every rule is for `.kernroof` only, so that it leaves a notebook alone.
const STYLE: &str = include_str!("page.css");
const OWN_PAGE: &str = "\
    :root{color-scheme:light dark}\
    body{margin:0 auto;max-width:760px;padding:16px 12px 40px;color:#1b1f24;--paper:#fff;background:var(--paper)}\
    @media screen and (prefers-color-scheme:dark){body{color:#e4e7eb;--paper:#14171c}}";
/// The browser refuses to fetch or run anything, whatever a name holds.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
pub(crate) const FOOTER: &str = "Drawn by kernroof ";
const NOT_IN_A_URL: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'"').add(b'<').add(b'>');

impl Page {
    /// The whole page, as a file that needs nothing else.
    pub fn to_html(&self) -> String {
        let markup = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (self.title) " · kernroof" }
                    style { (PreEscaped(OWN_PAGE)) (PreEscaped(STYLE)) }
                }
                body {
                    main.kernroof {
                        (heading(self))
                        @for part in &self.sections { (section(part, &|item| block(item, Some(part)))) }
                        footer { (FOOTER) (env!("CARGO_PKG_VERSION")) }
                    }
                }
            }
        };
        visible(&markup.into_string()) + "\n"
    }

    /// The page as a part of another, such as a notebook. A `report` in plain text takes the place
    /// of its words and tables.
    pub fn to_html_fragment(&self, report: Option<&str>) -> String {
        let shown = |item: &Block| match (item, report) {
            (Block::Figure(_) | Block::Code(..) | Block::Listing(_), _) | (_, None) => {
                block(item, None)
            }
            _ => html! {},
        };
        // The classes keep Jupyter from taking a name with dollar signs for a formula.
        let markup = html! {
            div.kernroof."tex2jax_ignore"."mathjax_ignore" {
                style { (PreEscaped(STYLE)) }
                @if let Some(report) = report { pre.report { (report) } } @else { (heading(self)) }
                @for part in &self.sections { (section(part, &shown)) }
            }
        };
        visible(&markup.into_string())
    }
}

fn heading(page: &Page) -> Markup {
    html! { h1 { (page.title) } p.faint { (page.subtitle) } }
}

fn section(section: &Section, block: &dyn Fn(&Block) -> Markup) -> Markup {
    let blocks = html! { @for item in &section.blocks { (block(item)) } };
    html! {
        @if section.heading.is_empty() {
            section { (blocks) }
        } @else {
            details.part open[!section.is_folded] { summary { h2 { (section.heading) } } (blocks) }
        }
    }
}

/// With its section, a chart has a link that saves it.
fn block(block: &Block, section: Option<&Section>) -> Markup {
    html! {
        @match block {
            Block::Figure(shown) => (figure(shown, section)),
            Block::Facts(facts) => dl {
                @for (name, value) in facts.iter().filter(|(_,value)| !value.is_empty()) {
                    div { dt { (name) } dd { (value) } }
                }
            },
            Block::Text(text) => @if !text.is_empty() { p { (text) } },
            Block::Warning(text) => p.warning { strong { "Warning: " } (text) },
            Block::Table(shown) => (table(shown)),
            Block::Sortable(shown) => (shown.markup()),
            Block::Listing(shown) => (shown.markup()),
            Block::Code(title, code) => details { summary { (title) } pre { code { (code) } } },
        }
    }
}

fn figure(figure: &Figure, section: Option<&Section>) -> Markup {
    let Figure {
        name, title, chart, ..
    } = figure;
    let file = section.map(|section| chart.standalone(title, &section.subject));
    html! {
        figure data-chart=(name) {
            h3 { (title) }
            div.wide { (chart.inline(WIDE, title)) }
            div.narrow hidden { (chart.inline(NARROW, title)) }
            figcaption {
                (figure.caption) " "
                @if let Some(file) = file {
                    a download={ (name) ".svg" }
                        href={ "data:image/svg+xml," (utf8_percent_encode(&file, NOT_IN_A_URL)) } {
                        "Save " (name) ".svg"
                    }
                }
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    let rows = &table.rows[..table.rows.len().min(MOST_TABLE_ROWS)];
    let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
    let is_figure = |cell: &String| cell.len() < 24 && !cell.starts_with(char::is_alphabetic);
    let used =
        (0..table.headings.len()).filter(|&column| cells(column).any(|cell| !cell.is_empty()));
    let class = |column| match cells(column).map(|cell| cell.chars().count()).max() {
        _ if cells(column).all(is_figure) => "number",
        Some(..=28) => "short",
        _ => "long",
    };
    let columns = Vec::from_iter(used.map(|column| (column, class(column))));
    html! {
        @if !rows.is_empty() {
            div.table.tall[rows.len() > 30] {
                table {
                    thead { tr { @for &(column, class) in &columns { th class=(class) { (table.headings[column]) } } } }
                    tbody {
                        @for row in rows {
                            tr {
                                @for &(column, class) in &columns {
                                    td class=(class) { @if let Some(cell) = row.get(column) { (cell) } }
                                }
                            }
                        }
                    }
                }
            }
        }
        @if table.rows.len() > rows.len() {
            p.faint { "These are the first " (rows.len()) " of " (table.rows.len()) " rows." }
        }
    }
}
