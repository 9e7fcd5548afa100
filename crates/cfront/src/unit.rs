//! The loops as a C translation unit that can be compiled and called.

use std::ops::RangeInclusive;

use kernroof_ir::{Constant, Type};

/// The user's own statements in a function, with an entry that unpacks its arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct AsWritten {
    /// C99 that includes no header and may need the maths library. `#line` directives give the
    /// statements their lines in the user's file. It holds no value of `-D`, unless that replaces
    /// a `#define`.
    pub text: String,
    /// In the outline's order, which gives their shapes. They are dense, and must not overlap.
    pub arrays: Vec<ArrayArgument>,
    /// In the order of the entry's second argument.
    pub scalars: Vec<ScalarArgument>,
}

impl AsWritten {
    /// `void kernroof_loops(void *const *arrays, void *const *scalars)`.
    pub const ENTRY: &str = "kernroof_loops";
    /// The function that holds the loops, which is never inlined.
    pub const FUNCTION: &str = "kernroof_kernel";
    /// With clocks: `void kernroof_clock(int slot)`, which is called as a nest begins or ends.
    pub const CLOCK: &str = "kernroof_clock";
    /// With clocks: `long kernroof_slots[][2]`, the nanoseconds and the runs of each nest. They come
    /// after those of all that is no nest.
    pub const SLOTS: &str = "kernroof_slots";
}

/// An array that the caller allocates and fills.
#[derive(Clone, Debug, PartialEq)]
pub struct ArrayArgument {
    /// Its name in the source.
    pub name: String,
    /// The type of its elements, or of their two parts.
    pub element: Type,
    /// Whether an element is a real and an imaginary part.
    pub is_complex: bool,
    /// Whether the loops may store to it.
    pub is_written: bool,
    /// If its values are used as subscripts or divisors: the proof of the bounds assumes that all
    /// of them lie in this range.
    pub index_range: Option<RangeInclusive<i64>>,
    /// What lies in it besides, to be filled in afterwards.
    pub members: Vec<ArrayMember>,
}

/// Numbers at equal distances in an array: a member of its structs, or the starts of rows.
#[derive(Clone, Debug, PartialEq)]
pub struct ArrayMember {
    /// The bytes before the first.
    pub offset: usize,
    /// The bytes from one to the next.
    pub stride: usize,
    /// Their type.
    pub ty: Type,
    /// As for a whole array.
    pub index_range: Option<RangeInclusive<i64>>,
    /// The values that they must have, if they are the starts of rows.
    pub row_starts: Option<RowStarts>,
}

/// Where the rows of a sparse matrix start. They differ in length by one at most, the longer first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowStarts {
    /// The number of the first row, and of its first entry.
    pub first: i64,
    /// At least one.
    pub rows: i64,
    /// Of all rows.
    pub entries: i64,
}

impl RowStarts {
    /// The number of a row's first entry.
    pub fn of(self, row: i64) -> i64 {
        let (before, longer) = (row - self.first, self.entries % self.rows);
        let more = if longer > 0 { before.min(longer) } else { 0 };
        self.first + before * (self.entries / self.rows) + more
    }
}

/// A scalar that the entry reads through a pointer.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalarArgument {
    /// Its name in the source.
    pub name: String,
    /// Its type, or that of its two parts.
    pub ty: Type,
    /// Whether it is a real and an imaginary part.
    pub is_complex: bool,
    /// The value that it must have, as a size does. With none, any value is safe.
    pub value: Option<Constant>,
    /// Whether the entry writes it back, as it does a sum. Such a scalar has no `value`.
    pub is_result: bool,
}
