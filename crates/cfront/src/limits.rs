//! How large an input may be. Each limit is far above real use, and bounds time, memory or stack.

use std::cell::Cell;

/// Bytes in a file.
pub const FILE_BYTES: usize = 4 << 20;
/// Bytes in a `compile_commands.json`.
pub(crate) const DATABASE_BYTES: u64 = 256 << 20;
/// Bytes that the compiler makes of a file and all its headers.
pub(crate) const PREPROCESSED_BYTES: usize = 16 << 20;
/// Tokens in the user's headers; also in a file after preprocessing, without the system's headers.
pub(crate) const TOKENS: usize = 2_000_000;
/// Guesses at what a missing header defines. The file is read again for each.
pub(crate) const GUESSES: usize = 512;
/// Characters in one token.
pub(crate) const TOKEN_LENGTH: usize = 1024;
/// Brackets inside each other; also prefix operators and assignments.
pub(crate) const NESTING: usize = 64;
/// Type names inside each other. The parser tries each level twice.
pub(crate) const TYPE_NESTING: usize = 4;
/// Tokens in one statement.
pub(crate) const STATEMENT_TOKENS: usize = 20_000;
/// Tokens in the function that is read, with what it uses.
pub(crate) const FUNCTION_TOKENS: usize = 200_000;
/// Loops, branches and labels in them.
pub(crate) const BRANCHES: usize = 1000;
/// Loops inside each other; also calls, and the axes of an array.
pub(crate) const DEPTH: usize = 16;
/// Elements of a table, or of an array that is declared inside a loop.
pub(crate) const LOCAL_ELEMENTS: i64 = 1024;
/// Passes of a loop without a counter that are read one by one.
pub(crate) const PASSES_IN_TURN: usize = 32;
/// Tests of data that choose one subscript.
pub(crate) const DECISIONS: usize = 6;
/// Scalars, counting those elements.
pub(crate) const VARIABLES: usize = 10_000;
/// Steps of reading. Calls are read once for each place that makes them.
pub(crate) const READING: usize = 4_000_000;
/// Parts of inequalities that all proofs about one function may handle.
pub(crate) const PROVING: usize = 3_000_000;
/// The same for an outline that only has to be about right.
pub(crate) const SKETCHING: usize = 50_000;

/// What is left for a search that can do without an answer.
pub(crate) struct Effort(Cell<usize>);

impl Effort {
    pub fn new(limit: usize) -> Self {
        Self(limit.into())
    }

    /// Gives whether any is left.
    pub fn spend(&self, amount: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(amount));
        self.0.get() > 0
    }
}

/// Runs `work` with enough stack for the deepest input that the limits allow, whatever thread the
/// caller is on. Only the pages that are touched cost anything.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20);
        let handle = thread.spawn_scoped(scope, work);
        let result = handle.expect("a thread can be started").join();
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
