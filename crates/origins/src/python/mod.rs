//! The line and the module that a thread is in.
//!
//! Frameworks let go of the GIL before they launch, and to wait for it inside the driver's call could
//! deadlock. But a thread's frames stand still while it is in C, so `frames` reads them without it. Only
//! the names of code and modules that are new need the GIL, which `interpreter` borrows with a time
//! limit. `places` remembers them.

mod frames;
mod interpreter;
mod places;

pub(crate) use places::{Place, forget_modules, here, is_foreign_thread, locate};
