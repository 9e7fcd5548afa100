//! Probing the CPU, on the cores that this process may use.

mod bench;
mod details;
mod kernels;
mod overhead;
mod plain;
mod stream;
mod team;
mod working_sets;
mod workspace;

use kernroof_host::{System, Topology};
use kernroof_machine::{Details, Machine};
use kernroof_runtime::threads::{MAX_THREADS, available};
use kernroof_toolchain::Key;

pub use self::kernels::Pattern;
pub use self::stream::Stream;
pub use self::team::Pinned;
use crate::error::Result;
use crate::store::{Reuse, Store};
use crate::survey::Observer;

/// The CPU as `threads` threads see it.
pub fn probe_cpu(threads: usize, reuse: Reuse) -> Result<Machine> {
    let (topology, threads) = (Topology::detect(), threads.clamp(1, MAX_THREADS));
    let overhead = overhead::overhead(threads)?;
    let measure = || bench::ceilings(&topology, threads, overhead);
    store(&topology, threads).ceilings(reuse, overhead, measure)
}

/// The whole description of the CPU.
///
/// With `cached`, an earlier survey will do. Otherwise every figure is measured now.
pub fn survey_cpu(cached: bool, observer: Observer) -> Result<Machine> {
    let (topology, threads) = (Topology::detect(), available().min(MAX_THREADS));
    store(&topology, threads).survey(cached, || details::survey(&topology, threads, observer))
}

/// Enough of the CPU to predict a loop on one core: an earlier survey if there is one, and else the
/// ceilings of all threads. Its plain loops are the fastest of that survey and of some brief ones.
pub fn survey_cpu_briefly(reuse: Reuse) -> Result<Machine> {
    let (topology, threads) = (Topology::detect(), available().min(MAX_THREADS));
    let store = store(&topology, threads);
    let brief = store.partial("brief").best_survey(reuse, || {
        std::thread::scope(|scope| {
            scope.spawn(plain::compile_ahead);
            kernels::Kernels::compile().map(drop)
        })?;
        let mut machine = probe_cpu(threads, Reuse::Any)?;
        machine.details = Some(details::survey_one_core(&topology)?);
        Ok(machine)
    });
    let has_core = |details: &Details| details.cpu.iter().any(|cpu| cpu.core.is_some());
    let Some(mut whole) = store.earlier(has_core) else {
        return brief;
    };
    if let Ok(brief) = &brief {
        whole.keep_best_core_of(brief);
    }
    Ok(whole)
}

fn store(topology: &Topology, threads: usize) -> Store<'static> {
    let key = Key::new("CPU ceilings").with(kernels::source());
    let key = plain::SOURCES.iter().fold(key, Key::with);
    let key = key.with(format!("{topology:?} {threads}"));
    // Nodes with the same processor can still differ in their memory.
    Store::open(key.with(System::this().hostname()))
}
