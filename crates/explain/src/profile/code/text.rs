//! The text of a kernel's lines.
//!
//! A source that was compiled from a string has no file. Its text is looked for among the strings that the
//! program still holds, and the literals of the files that launched it. A text is taken only if it declares
//! the kernel on the line that the compiler noted, and no other text does.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use kernroof_cuda::demangled;
use kernroof_results::code::{Code, Language, Line, Listing};
use kernroof_results::launches::Origin;

use super::language::language;
use super::shares::Found;

const LARGEST_FILE: u64 = 16 << 20;
/// A listing has so many lines around each that matters.
const AROUND: u32 = 3;
const MOST_LINES: usize = 400;
const LONGEST_LINE: usize = 400;
/// A decorator or a template's head may come between the line that is noted and the name.
const HEAD: u32 = 12;
const STRING: &str = "<string>";
const CUPYS_ENDING: &str = ".cubin.cu";

type StringFinder = fn(&str) -> Vec<String>;

static STRING_FINDER: OnceLock<StringFinder> = OnceLock::new();

/// Names the function that lists the strings of this process which may be the source with a given path.
pub fn set_string_finder(finder: StringFinder) {
    let _ = STRING_FINDER.set(finder);
}

/// A source, and where its user sees it.
struct Text {
    content: String,
    file: String,
    /// The lines of the file before its first.
    lines_before: u32,
}

/// Finds those of one profile.
#[derive(Default)]
pub struct Texts {
    /// By the paths that they were asked for.
    strings: HashMap<String, Vec<String>>,
}

impl Texts {
    /// The code of the kernel with that symbol, which was launched from `origins`.
    pub fn complete(&mut self, symbol: &str, found: Option<&Found>, origins: &[&Origin]) -> Code {
        let mut code = found
            .map(|found| self.with_text(symbol, found, origins))
            .unwrap_or(Code {
                language: language(symbol, None),
                ..Code::default()
            });
        let is_an_operators = |origin: &&Origin| {
            origin
                .op
                .as_ref()
                .is_some_and(|op| op.starts_with("aten::"))
        };
        if code.language == Language::CudaC
            && code.lines.is_empty()
            && origins.iter().any(is_an_operators)
        {
            (code.language, code.compiled, code.hint) = (Language::Library, None, None);
        }
        code
    }

    fn with_text(&mut self, symbol: &str, found: &Found, origins: &[&Origin]) -> Code {
        let mut code = found.code.clone();
        let lines = std::mem::take(&mut code.lines);
        for lines in lines.chunk_by(|a, b| a.file == b.file) {
            let (path, mut lines) = (&lines[0].file, lines.to_vec());
            let declared = found.declaration.as_ref().filter(|line| line.file == *path);
            let declared = declared.map(|line| Declaration::new(symbol, line.line));
            let on_disk = file_text(path, found.sizes.get(path).copied(), declared.as_ref());
            let in_memory = || match code.language {
                Language::CudaC => self.string_text(path, declared.as_ref()?, origins),
                _ => self.cell_text(path, declared.as_ref()),
            };
            match on_disk.or_else(in_memory) {
                Some(text) => code.listings.extend(text.quote(&mut lines)),
                None => code.hint = Some(without_text(path, &mut lines)),
            }
            code.lines.extend(lines);
        }
        code
    }

    fn held(&mut self, path: &str) -> &[String] {
        let find = || {
            STRING_FINDER
                .get()
                .map(|find| find(path))
                .unwrap_or_default()
        };
        self.strings.entry(path.into()).or_insert_with(find)
    }

    /// A notebook gives each cell the name of a file, and does not write it.
    fn cell_text(&mut self, path: &str, declared: Option<&Declaration>) -> Option<Text> {
        let [content] = self.held(path) else {
            return None;
        };
        let is_same = !Path::new(path).exists() && declared?.is_in(content, HEAD);
        is_same.then(|| Text::whole(path, content.clone()))
    }

    fn string_text(
        &mut self,
        path: &str,
        declared: &Declaration,
        origins: &[&Origin],
    ) -> Option<Text> {
        let files = BTreeSet::from_iter(origins.iter().filter_map(|origin| origin.file.as_deref()));
        let files = Vec::from_iter(
            files
                .into_iter()
                .filter_map(|file| Some((file, read(file.as_ref())?))),
        );
        let declares = |text: &&str| declared.is_in(text, 0);
        let content = saved_by_cupy(path).or_else(|| {
            let mut texts =
                BTreeSet::from_iter(self.held(path).iter().map(String::as_str).filter(declares));
            if texts.is_empty() {
                texts.extend(
                    files
                        .iter()
                        .flat_map(|(_, text)| literals(text))
                        .filter(declares),
                );
            }
            texts
                .pop_first()
                .filter(|_| texts.is_empty())
                .map(String::from)
        })?;
        let home = files.iter().find_map(|(file, text)| {
            let before = &text[..text.find(&content)?];
            Some((*file, before.matches('\n').count() as u32))
        });
        let (file, lines_before) = home.unwrap_or((STRING, 0));
        Some(Text {
            content,
            file: file.into(),
            lines_before,
        })
    }
}

/// The bare name of a kernel, and its line.
struct Declaration {
    name: String,
    line: u32,
}

impl Declaration {
    fn new(symbol: &str, line: u32) -> Self {
        let full = demangled(symbol);
        let scoped = full.split('<').next().unwrap_or_default();
        let name = scoped.rsplit("::").next().unwrap_or_default().into();
        Self { name, line }
    }

    /// Whether `text` has the name on that line, or up to `slack` lines later.
    fn is_in(&self, text: &str, slack: u32) -> bool {
        let lines = text.lines().skip(self.line.saturating_sub(1) as usize);
        let lines = lines.take(1 + slack as usize);
        let mut words = lines
            .flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        words.any(|word| word == self.name)
    }
}

fn read(path: &Path) -> Option<String> {
    fs::metadata(path)
        .ok()
        .filter(|file| file.is_file() && file.len() <= LARGEST_FILE)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

/// `None` also if it is not what was compiled.
fn file_text(path: &str, bytes: Option<u64>, declared: Option<&Declaration>) -> Option<Text> {
    let content = read(path.as_ref())?;
    let is_same = match bytes {
        Some(bytes) => fs::metadata(path).ok()?.len() == bytes,
        None => declared.is_none_or(|declared| declared.is_in(&content, HEAD)),
    };
    is_same.then(|| Text::whole(path, content))
}

fn saved_by_cupy(path: &str) -> Option<String> {
    let usual = || Some(env::home_dir()?.join(".cupy/kernel_cache"));
    let cache = env::var_os("CUPY_CACHE_DIR")
        .map(PathBuf::from)
        .or_else(usual)?;
    read(&cache.join(Path::new(path).file_name()?)).filter(|_| path.ends_with(CUPYS_ENDING))
}

/// Python's strings in triple quotes, unless they are formatted or have lines joined.
fn literals(python: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for quotes in ["'''", "\"\"\""] {
        let parts = Vec::from_iter(python.split(quotes));
        for around in parts.windows(3).step_by(2) {
            let (before, text, after) = (around[0], around[1], around[2].trim_start());
            let is_formatted =
                before.ends_with('f') || before.ends_with("fr") || after.starts_with(['%', '.']);
            if !is_formatted && (before.ends_with('r') || !text.contains("\\\n")) {
                found.push(text);
            }
        }
    }
    found
}

/// Says why, and drops a name that means nothing to the user.
fn without_text(path: &str, lines: &mut [Line]) -> String {
    if path.ends_with(CUPYS_ENDING) {
        lines.iter_mut().for_each(|line| line.file = STRING.into());
        "For the text of a CuPy kernel's lines, have it compiled anew with CUPY_CACHE_SAVE_CUDA_SOURCE=1.".into()
    } else if Path::new(path).exists() {
        format!(
            "{path} has changed since it was compiled, so its lines are shown without their text."
        )
    } else {
        format!("{path} is not here, so its lines are shown without their text.")
    }
}

impl Text {
    fn whole(file: &str, content: String) -> Self {
        Self {
            content,
            file: file.into(),
            lines_before: 0,
        }
    }

    /// Gives `lines`, which are in order, their places and their text. Returns the stretches around them.
    fn quote(&self, lines: &mut [Line]) -> Vec<Listing> {
        let shown = |text: &str| String::from_iter(text.trim_end().chars().take(LONGEST_LINE));
        let all = Vec::from_iter(self.content.lines());
        let mut stretches = Vec::<[u32; 2]>::new();
        for line in lines {
            let [first, last] = [
                line.line.saturating_sub(AROUND).max(1),
                line.line.saturating_add(AROUND),
            ];
            match stretches.last_mut() {
                Some([_, end]) if first <= end.saturating_add(AROUND) => *end = last,
                _ => stretches.push([first, last]),
            }
            let text = all.get(line.line.saturating_sub(1) as usize);
            line.code = text.map(|text| shown(text.trim_start()));
            (line.file, line.line) = (
                self.file.clone(),
                line.line.saturating_add(self.lines_before),
            );
        }
        let mut room = MOST_LINES;
        let listings = stretches.into_iter().map(|[first, last]| {
            let text = all
                .iter()
                .take(last as usize)
                .skip(first as usize - 1)
                .take(room);
            let text = Vec::from_iter(text.map(|text| shown(text)));
            room -= text.len();
            Listing {
                file: self.file.clone(),
                first_line: first.saturating_add(self.lines_before),
                text,
            }
        });
        listings
            .filter(|listing| !listing.text.is_empty())
            .collect()
    }
}
