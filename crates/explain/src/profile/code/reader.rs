//! The cubin of each kernel that a process launches, and which launches are inspected.
//!
//! CUPTI shows a module during each call that launches from it, and names the kernel later, in its record.
//! The call's serial number joins the two. An inspection pays only for a user's kernel that has lines.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kernroof_cubin::{Cubin, Function};
use kernroof_cuda::{Error, Inspection, Look, ModuleImage, Work};
use kernroof_units::Seconds;

use super::super::trace::hints::waits;
use super::super::trace::sites::WorkId;
use super::language::is_a_librarys;
use super::shares::{Found, Inspected};

/// Small cubins have as much room again, so that large ones do not crowd them out.
const MOST_BYTES: usize = 256 << 20;
const SMALL: usize = 1 << 20;
const MOST_RECENT: usize = 1 << 14;
/// A shorter launch is all start and end.
const SHORTEST: Seconds = Seconds(4e-6);
/// Counting makes a launch up to 100 times as long.
const LONGEST_COUNTED: Seconds = Seconds(0.02);
/// Each way of inspecting ends once it has held the program up for so long.
const MOST_TIME: Seconds = Seconds(1.5);
/// The time of a way that does not work.
const FAILED: Seconds = Seconds(f64::INFINITY);

type ModuleId = u32;

struct Kernel {
    symbol: String,
    function: Arc<Function>,
    inspected: Inspected,
    found: Found,
}

#[derive(Default)]
pub struct Reader {
    /// `None` for those that are not kept.
    images: HashMap<ModuleId, Option<Vec<u8>>>,
    held_bytes: usize,
    /// Those that have each symbol.
    modules: HashMap<String, Vec<ModuleId>>,
    /// The serial numbers of calls, with the modules that they launched from.
    recent: BTreeSet<(u32, ModuleId)>,
    kernels: BTreeMap<(WorkId, ModuleId), Kernel>,
    latest: HashMap<WorkId, ModuleId>,
    /// What is still to be done with the launches of each work. The next is the last.
    due: HashMap<WorkId, Vec<Inspection>>,
    /// The works whose turn came too late.
    passed_over: HashSet<WorkId>,
    time_sampling: Seconds,
    time_counting: Seconds,
}

impl Reader {
    /// The call with that serial number launches from `module`.
    pub fn note_module(&mut self, serial: u32, module: ModuleImage) {
        if !self.images.contains_key(&module.id) {
            let kept = self.keep(module);
            self.images.insert(module.id, kept);
        }
        if self.images[&module.id].is_some() {
            self.recent.insert((serial, module.id));
            if self.recent.len() > MOST_RECENT {
                self.recent.pop_first();
            }
        }
    }

    fn keep(&mut self, module: ModuleImage) -> Option<Vec<u8>> {
        let size = module.image.len();
        let room = MOST_BYTES * if size <= SMALL { 2 } else { 1 };
        let cubin = Cubin::read(module.image).filter(|_| self.held_bytes + size <= room)?;
        let own = Vec::from_iter(cubin.symbols().filter(|symbol| !is_a_librarys(symbol)));
        own.first()?;
        for symbol in own {
            self.modules
                .entry(symbol.into())
                .or_default()
                .push(module.id);
        }
        self.held_bytes += size;
        Some(module.image.into())
    }

    /// `None` if several may have held it.
    fn module_of(&self, serial: u32, symbol: &str) -> Option<ModuleId> {
        let all = self.modules.get(symbol)?;
        let is_used =
            |&&module: &&ModuleId| all.len() == 1 || self.recent.contains(&(serial, module));
        let mut used = all.iter().filter(is_used);
        used.next().copied().filter(|_| used.next().is_none())
    }

    /// That call has launched `work`.
    pub fn note_launch(&mut self, serial: u32, id: WorkId, work: &Work) -> Option<()> {
        let module = self.module_of(serial, &work.name)?;
        if !self.kernels.contains_key(&(id, module)) {
            let kernel = self.read(module, &work.name)?;
            self.kernels.insert((id, module), kernel);
        }
        self.latest.insert(id, module);
        Some(())
    }

    fn read(&self, module: ModuleId, symbol: &str) -> Option<Kernel> {
        let image = self.images.get(&module)?.as_ref()?;
        let in_another_shape = (self.kernels.iter())
            .find(|((_, other), kernel)| *other == module && kernel.symbol == symbol);
        let function = match in_another_shape {
            Some((_, kernel)) => Arc::clone(&kernel.function),
            None => Arc::new(Cubin::read(image)?.function(symbol)?),
        };
        let inspected = Inspected::default();
        Some(Kernel {
            symbol: symbol.into(),
            found: Found::of(symbol, &function, &inspected),
            function,
            inspected,
        })
    }

    /// Whether an inspection of its launches, which take this long, would tell anything new.
    pub fn is_worth_a_look(&self, id: WorkId, work: &Work, time: Seconds) -> bool {
        let kernel = (self.latest.get(&id)).and_then(|&module| self.kernels.get(&(id, module)));
        kernel.is_some_and(|kernel| kernel.found.declaration.is_some())
            && !self.due.contains_key(&id)
            && time >= SHORTEST
            && work.shape.blocks() > 0
            && !waits(work)
    }

    /// Has its next launches inspected. Those that are sampled as suits one `longest` share a session.
    pub fn want(&mut self, id: WorkId, time: Seconds, longest: Seconds) {
        let counts = (time <= LONGEST_COUNTED).then_some(Inspection::Counts);
        let inspections = counts.into_iter().chain([Inspection::samples_for(longest)]);
        self.due.insert(id, inspections.collect());
    }

    pub fn has_any_due(&self) -> bool {
        self.due.values().any(|due| !due.is_empty())
    }

    /// For a launch that is free to be inspected. One that is not sampled is at least timed.
    pub fn next_for(&mut self, id: WorkId) -> Option<Inspection> {
        let inspection = self.due.get_mut(&id)?.pop()?;
        let spent = *self.time_spent(inspection);
        if spent >= MOST_TIME && spent != FAILED {
            self.pass_over(id);
        }
        (spent < MOST_TIME).then_some(inspection)
    }

    /// Others have taken the time that an inspection of this work needs.
    pub fn pass_over(&mut self, id: WorkId) {
        self.passed_over.insert(id);
    }

    fn time_spent(&mut self, inspection: Inspection) -> &mut Seconds {
        match inspection {
            Inspection::Samples { .. } => &mut self.time_sampling,
            Inspection::Counts => &mut self.time_counting,
        }
    }

    /// A way that has failed is not tried again.
    pub fn note_look(&mut self, id: WorkId, look: Look) {
        let Look {
            launch,
            inspection,
            tallies,
            ..
        } = look;
        let has_failed = tallies
            .as_ref()
            .is_err_and(|error| !matches!(error, Error::NotCounted { .. }));
        let spent = self.time_spent(inspection);
        *spent = if has_failed {
            FAILED
        } else {
            *spent + look.time
        };
        if tallies == Err(Error::CountersForbidden) {
            self.due.values_mut().for_each(Vec::clear);
            self.time_counting = FAILED;
        }
        self.note_launch(launch.serial, id, &launch.work);
        let module = self.module_of(launch.serial, &launch.work.name);
        let kernel = module.and_then(|module| self.kernels.get_mut(&(id, module)));
        if let Some((kernel, tallies)) = kernel.zip(tallies.ok()) {
            match inspection {
                Inspection::Counts => kernel.inspected.counts = tallies,
                Inspection::Samples { .. } => kernel.inspected.samples = tallies,
            }
            kernel.found = Found::of(&kernel.symbol, &kernel.function, &kernel.inspected);
        }
    }

    /// That of the latest launch of each work.
    pub fn found(&self) -> BTreeMap<WorkId, Found> {
        let of_work = |(&id, &module): (&WorkId, &ModuleId)| {
            let kernel = self.kernels.get(&(id, module))?;
            let mut others = self.kernels.range((id, 0)..=(id, ModuleId::MAX));
            let differs =
                |other: &Kernel| other.function.instructions != kernel.function.instructions;
            let mut found = kernel.found.clone();
            found.has_namesake = others.any(|((_, other), one)| *other != module && differs(one));
            found.code.is_passed_over = self.passed_over.contains(&id);
            Some((id, found))
        };
        self.latest.iter().filter_map(of_work).collect()
    }
}
