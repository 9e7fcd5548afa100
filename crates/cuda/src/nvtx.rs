//! Whether an NVTX range of a given name is open, and which ranges a thread has pushed.
//!
//! Every library has its own copy of NVTX. At its first use, each loads the file that
//! `NVTX_INJECTION64_PATH` names, and lets it replace its functions. This is that file, so it needs
//! neither CUPTI nor a GPU. A handle holds the number of a name, and whether it is the one followed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once};
use std::thread::{self, ThreadId};

use kernroof_host::{around_each_fork, lock};

use crate::library::text_at;

/// `wchar_t`.
type WideChar = u32;

/// The low bits of a string's handle and of a range's id, neither of which may be null.
const OTHER: usize = 1;
const WANTED: usize = 2;
const NAME_SHIFT: u32 = 2;
/// Further names are not kept, nor more of one. Libraries register whole programs as strings.
const MOST_NAMES: usize = 1 << 14;
const LONGEST_NAME: usize = 400;

static NAME: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var(NvtxRange::NAME_VARIABLE).ok());
static OPEN: AtomicUsize = AtomicUsize::new(0);
static WAS_OPENED: AtomicBool = AtomicBool::new(false);
static NAMES: Mutex<Names> = Mutex::new(Names {
    numbers: BTreeMap::new(),
    texts: Vec::new(),
    leader: None,
});

thread_local! {
    /// The domain and the id of each range that this thread has pushed.
    static PUSHED: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
    static HELD_FOR_FORK: RefCell<Option<MutexGuard<'static, Names>>> = const { RefCell::new(None) };
}

struct Names {
    /// From 1.
    numbers: BTreeMap<Arc<str>, usize>,
    texts: Vec<Arc<str>>,
    /// The first thread to push a range in the default domain, with those that it has pushed there.
    leader: Option<(ThreadId, Vec<RangeName>)>,
}

/// The name of a range, with `N` for each number, since those often count steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RangeName(usize);

impl RangeName {
    fn of(id: usize) -> Option<Self> {
        (id >> NAME_SHIFT).checked_sub(1).map(Self)
    }

    /// Its first few hundred letters.
    pub fn text(self) -> Arc<str> {
        (lock(&NAMES).texts.get(self.0).cloned()).unwrap_or_default()
    }
}

/// This thread's ranges, the outermost first. One without any, such as autograd's, works within those
/// of the first thread that pushed one.
pub fn pushed_ranges() -> Vec<RangeName> {
    let names = |pushed: &RefCell<Vec<(usize, usize)>>| {
        Vec::from_iter((pushed.borrow().iter()).filter_map(|&(_, id)| RangeName::of(id)))
    };
    let own = PUSHED.try_with(names).ok().filter(|own| !own.is_empty());
    let of_leader = || Some(lock(&NAMES).leader.as_ref()?.1.clone());
    own.or_else(of_leader).unwrap_or_default()
}

/// The ranges of one name, in any domain and on any thread.
#[derive(Debug)]
pub struct NvtxRange(());

impl NvtxRange {
    /// The variable that must name the file with this code when a library first uses NVTX.
    pub const LIBRARY_VARIABLE: &str = "NVTX_INJECTION64_PATH";
    /// The one with the name to follow. A range may be opened before any other code of kernroof's runs.
    pub const NAME_VARIABLE: &str = "KERNROOF_NVTX_RANGE";

    /// `None` if no name is followed.
    pub fn followed() -> Option<Self> {
        NAME.as_ref().map(|_| Self(()))
    }

    /// Whether one is open now.
    pub fn is_open(&self) -> bool {
        OPEN.load(Ordering::Relaxed) > 0
    }

    /// Whether one has ever been.
    pub fn was_opened(&self) -> bool {
        WAS_OPENED.load(Ordering::Relaxed)
    }
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    before: [u64; 4],
    message_kind: i32,
    message: *const c_void,
}

/// How NVTX passes a name.
trait Message: Copy {
    /// # Safety
    /// It is null, or what NVTX's header says.
    unsafe fn handle(self) -> usize;
}

fn handle_of(text: &str) -> usize {
    let is_wanted = NAME.as_deref() == Some(text);
    number_of(&without_numbers(text)) << NAME_SHIFT | if is_wanted { WANTED } else { OTHER }
}

/// 0 if there are too many.
fn number_of(text: &str) -> usize {
    let mut names = lock(&NAMES);
    let known = names.numbers.get(text).copied();
    if known.is_some() || names.texts.len() == MOST_NAMES {
        return known.unwrap_or(0);
    }
    let (text, number) = (Arc::<str>::from(text), names.texts.len() + 1);
    names.texts.push(Arc::clone(&text));
    names.numbers.insert(text, number);
    number
}

/// Digits that follow a letter are part of a word, as in `conv2d`.
fn without_numbers(text: &str) -> String {
    let (mut kept, mut is_in_word, mut is_in_number) = (String::new(), false, false);
    for letter in text.chars().take(LONGEST_NAME) {
        let is_number = letter.is_ascii_digit() && !is_in_word;
        if !(is_number && is_in_number) {
            kept.push(if is_number { 'N' } else { letter });
        }
        (is_in_word, is_in_number) = (letter.is_alphanumeric() && !is_number, is_number);
    }
    kept
}

/// Lets other threads see the ranges of the default domain, if this thread is the first.
fn publish(pushed: &[(usize, usize)]) {
    let (mut all, this) = (lock(&NAMES), thread::current().id());
    let (thread, names) = all.leader.get_or_insert((this, Vec::new()));
    if *thread == this {
        let default = pushed.iter().filter(|&&(domain, _)| domain == 0);
        names.clear();
        names.extend(default.filter_map(|&(_, id)| RangeName::of(id)));
    }
}

impl Message for *const c_char {
    unsafe fn handle(self) -> usize {
        if self.is_null() {
            return OTHER;
        }
        // SAFETY: the caller's promise.
        handle_of(&unsafe { text_at(self) })
    }
}

impl Message for *const WideChar {
    unsafe fn handle(self) -> usize {
        if self.is_null() {
            return OTHER;
        }
        // SAFETY: the caller's promise that a zero ends it.
        let codes = (0..).map(|at| unsafe { self.add(at).read() });
        let letters = codes
            .take_while(|&code| code != 0)
            .filter_map(char::from_u32);
        handle_of(&String::from_iter(letters))
    }
}

impl Message for *const Attributes {
    unsafe fn handle(self) -> usize {
        // SAFETY: the caller's promise; the kind says what the message is.
        unsafe {
            match self
                .as_ref()
                .map(|event| (event.message_kind, event.message))
            {
                Some((1, text)) => text.cast::<c_char>().handle(),
                Some((2, text)) => text.cast::<WideChar>().handle(),
                Some((3, registered)) => registered.addr(),
                _ => OTHER,
            }
        }
    }
}

unsafe extern "C" fn start<M: Message>(message: M) -> usize {
    // SAFETY: NVTX passes on what the program gave it.
    let id = unsafe { message.handle() };
    if id & WANTED != 0 {
        OPEN.fetch_add(1, Ordering::Relaxed);
        WAS_OPENED.store(true, Ordering::Relaxed);
    }
    id
}

extern "C" fn end(id: usize) {
    if id & WANTED != 0 {
        let _ = OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |open| {
            open.checked_sub(1)
        });
    }
}

/// Returns the range's level.
unsafe extern "C" fn push_in<M: Message>(domain: usize, message: M) -> c_int {
    let level = PUSHED.try_with(|pushed| {
        let mut pushed = pushed.borrow_mut();
        // SAFETY: NVTX passes on what the program gave it.
        pushed.push((domain, unsafe { start(message) }));
        if domain == 0 {
            publish(&pushed);
        }
        pushed.len() as c_int - 1
    });
    level.unwrap_or(-1)
}

extern "C" fn pop_in(domain: usize) -> c_int {
    let level = PUSHED.try_with(|pushed| {
        let mut pushed = pushed.borrow_mut();
        let level = pushed.iter().rposition(|&(owner, _)| owner == domain)?;
        end(pushed.remove(level).1);
        if domain == 0 {
            publish(&pushed);
        }
        Some(level as c_int)
    });
    level.ok().flatten().unwrap_or(-1)
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: NVTX passes on what the program gave it.
    unsafe { push_in(0, message) }
}

extern "C" fn pop() -> c_int {
    pop_in(0)
}

unsafe extern "C" fn start_in(_domain: usize, message: *const Attributes) -> usize {
    // SAFETY: NVTX passes on what the program gave it.
    unsafe { start(message) }
}

extern "C" fn end_in(_domain: usize, id: usize) {
    end(id);
}

unsafe extern "C" fn register<M: Message>(_domain: usize, message: M) -> usize {
    // SAFETY: NVTX passes on what the program gave it.
    unsafe { message.handle() }
}

unsafe extern "C" fn create_domain(name: *const c_char) -> usize {
    let mut hasher = DefaultHasher::new();
    // SAFETY: NVTX passes on what the program gave it.
    unsafe { text_at(name) }.hash(&mut hasher);
    hasher.finish() as usize | 1
}

/// A forked worker goes on pushing ranges, and lacks the thread that might hold their lock.
fn keep_names_usable_in_forks() {
    extern "C" fn hold() {
        _ = HELD_FOR_FORK.try_with(|held| held.replace(Some(lock(&NAMES))));
    }
    extern "C" fn release() {
        _ = HELD_FOR_FORK.try_with(RefCell::take);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| around_each_fork(hold, release));
}

/// `NvtxExportTableCallbacks`. A module's table has a pointer to the slot of each function.
#[repr(C)]
struct Exports {
    size: usize,
    table_of: unsafe extern "C" fn(c_int, *mut *const *mut *const c_void, *mut c_uint) -> c_int,
}

/// # Safety
/// Only for NVTX to call.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    exports: unsafe extern "C" fn(u32) -> *const c_void,
) -> c_int {
    const CALLBACKS: u32 = 1;
    const CORE: c_int = 1;
    const DOMAINS: c_int = 5;
    type Narrow = *const c_char;
    type Wide = *const WideChar;
    type Full = *const Attributes;
    let functions = [
        (CORE, 4, start::<Full> as *const c_void),
        (CORE, 5, start::<Narrow> as _),
        (CORE, 6, start::<Wide> as _),
        (CORE, 7, end as _),
        (CORE, 8, push::<Full> as _),
        (CORE, 9, push::<Narrow> as _),
        (CORE, 10, push::<Wide> as _),
        (CORE, 11, pop as _),
        (DOMAINS, 2, start_in as _),
        (DOMAINS, 3, end_in as _),
        (DOMAINS, 4, push_in::<Full> as _),
        (DOMAINS, 5, pop_in as _),
        (DOMAINS, 10, register::<Narrow> as _),
        (DOMAINS, 11, register::<Wide> as _),
        (DOMAINS, 12, create_domain as _),
    ];
    keep_names_usable_in_forks();
    // SAFETY: these are the tables and signatures of nvtxTypes.h, and each index is checked.
    unsafe {
        let Some(exports) = exports(CALLBACKS).cast::<Exports>().as_ref() else {
            return 0;
        };
        for (module, index, function) in functions {
            let (mut table, mut length) = (ptr::null(), 0);
            let is_there = (exports.table_of)(module, &mut table, &mut length) != 0
                && !table.is_null()
                && index < length as usize;
            if is_there && let Some(slot) = table.add(index).read().as_mut() {
                *slot = function;
            }
        }
    }
    1
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::time::{Duration, Instant};

    use kernroof_host::Fork;

    use super::*;

    #[test]
    fn a_fork_can_push_ranges_although_another_thread_was_doing_so() {
        keep_names_usable_in_forks();
        // SAFETY: it is a C string.
        let annotate = || unsafe { [push(c"load".as_ptr()), pop()].map(|level| level as u8) };
        let (is_over, started) = (AtomicBool::new(false), Instant::now());
        let in_fork = |_| {
            let has_hung = &mut || started.elapsed() > Duration::from_secs(30);
            let read = |fork: &mut Fork| fork.read_exact(&mut [0; 2]);
            Fork::run(|output| output.write_all(&annotate()), has_hung, read)
        };
        let outcome = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    annotate();
                }
            });
            let outcome = (0..50).try_for_each(in_fork);
            is_over.store(true, Ordering::Relaxed);
            outcome
        });
        outcome.unwrap();
    }
}
