//! Keeping long kernels from being replayed.
//!
//! A replay begins before the kernel's length is known, and CUPTI cannot cut it short. So the disk cache
//! remembers the kernels that were long, from the moment that a replay drags on, and later runs count
//! those in one pass. A kernel that has become short is forgotten again.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kernroof_cuda::{Work, demangled};
use kernroof_toolchain::{Cache, Key};
use kernroof_units::Seconds;

/// Its replay may take as long as all other counting together.
const LONG: Seconds = Seconds(0.3);
const PATIENCE: Duration = Duration::from_secs(5);

pub struct LongKernels {
    cache: Cache,
    /// The launch that is replayed, or would have been.
    running: Option<Running>,
}

struct Running {
    serial: u32,
    key: Key,
    watchdog: Option<Watchdog>,
}

/// A thread that acts unless it is called off in time.
struct Watchdog {
    call_off: Sender<()>,
    thread: JoinHandle<()>,
}

impl LongKernels {
    pub fn new(cache: Cache) -> Self {
        Self {
            cache,
            running: None,
        }
    }

    /// Whether the launch with that serial number may be replayed.
    pub fn allow_replay(&mut self, serial: u32, kernel: &Work) -> bool {
        let key = Key::new("long kernel")
            .with(&kernel.name)
            .with(format!("{:?}", kernel.shape));
        let is_allowed = !is_long(&self.cache, &key);
        let watchdog = is_allowed.then(|| Watchdog::start(self.cache.clone(), key, kernel));
        self.running = Some(Running {
            serial,
            key,
            watchdog: watchdog.flatten(),
        });
        is_allowed
    }

    /// The program goes on, whatever has come of its launch.
    pub fn call_off(&mut self) {
        let watchdog = self.running.as_mut().and_then(|one| one.watchdog.take());
        if let Some(Watchdog { call_off, thread }) = watchdog {
            drop(call_off);
            let _ = thread.join();
        }
    }

    /// That launch has been counted, and has taken so long.
    pub fn note(&mut self, serial: u32, time: Seconds) {
        let is_timed = |one: &&Running| one.serial == serial && time.0 > 0.0;
        if let Some(&Running { key, .. }) = self.running.as_ref().filter(is_timed) {
            self.call_off();
            if (time > LONG) != is_long(&self.cache, &key) {
                remember(&self.cache, &key, time > LONG);
            }
        }
    }
}

impl Watchdog {
    fn start(cache: Cache, key: Key, kernel: &Work) -> Option<Self> {
        let (symbol, (call_off, called_off)) = (kernel.name.clone(), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || {
            if called_off.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                remember(&cache, &key, true);
                let _ = writeln!(
                    io::stderr(),
                    "kernroof: still counting {}. A replay takes up to 100 times as long as the kernel. If \
                     you stop the program, the next run does without.",
                    demangled(&symbol)
                );
            }
        });
        thread.ok().map(|thread| Self { call_off, thread })
    }
}

fn is_long(cache: &Cache, key: &Key) -> bool {
    cache.get(key).is_some_and(|entry| entry == [1])
}

fn remember(cache: &Cache, key: &Key, is_long: bool) {
    let _ = cache.put(key, &[is_long.into()]);
}
