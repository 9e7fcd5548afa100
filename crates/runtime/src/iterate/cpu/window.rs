//! Keeps temporaries in the caches.
//!
//! In a tile's [core](kernroof_codegen::cpu::Visit::in_core), a temporary matters only in the planes
//! that the present block touches: those behind it have had whole steps, and those ahead none. So when
//! this window has moved some way, it is copied back to where it began, and the stages get an address that
//! is as much lower. The planes in between are never touched. The window returns to its place before
//! a block leaves the core, since other tiles need what that one writes.

use crate::levels::Temporary;

/// That of one thread. Planes are counted from the grid's first.
#[derive(Default)]
pub(super) struct Window {
    /// The first plane and the one after the last, unless the thread is outside a core.
    planes: Option<[i64; 2]>,
    /// The first plane that it had in this core.
    home: i64,
    /// The planes by which it lies before its place.
    pub shift: i64,
}

impl Window {
    /// Gets ready for a block. A window goes on for at least `room` planes before it is copied back.
    ///
    /// # Safety
    /// The temporaries are live, and the blocks are those that this thread visits, in their order.
    pub unsafe fn follow(
        &mut self,
        in_core: Option<[i64; 2]>,
        temporaries: &[Temporary],
        room: i64,
    ) {
        let before = std::mem::replace(&mut self.planes, in_core);
        let (kept, shift) = match (before, in_core) {
            (None, Some([first, _])) => return self.home = first,
            (Some(last), None) => (last, 0),
            (Some([_, end]), Some([first, _]))
                if first - self.shift - self.home >= room.max(end - first) =>
            {
                ([first, end], first - self.home)
            }
            _ => return,
        };
        for temporary in temporaries.iter().filter(|_| shift != self.shift) {
            let bytes = ((kept[1] - kept[0]) * temporary.plane_bytes) as usize;
            for &slab in &temporary.slabs {
                let [from, to] = [self.shift, shift].map(|shift| {
                    slab.wrapping_add_signed((kept[0] - shift) * temporary.plane_bytes)
                });
                // SAFETY: both lie in the core, which no other thread touches.
                unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) };
            }
        }
        self.shift = shift;
    }
}
