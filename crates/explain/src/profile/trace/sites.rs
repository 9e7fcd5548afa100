//! Numbers for the launches that can be told apart when they are made.

use kernroof_cuda::{OperationKind, OriginId, Shape, Work};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Further shapes share one work, which has no shape and no counts.
const MOST_SHAPES_OF_A_KERNEL: usize = 64;
const MOST_WORKS: usize = 4096;
/// Further sites lose their origin and their place.
const MOST_SITES: usize = 1 << 15;

/// A place in [`Sites::works`].
pub type WorkId = usize;
/// A place in [`Sites::list`].
pub type SiteId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub work: WorkId,
    pub origin: OriginId,
    /// In a call, how many launches of the work came before. In a program, 0.
    pub place: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sites {
    /// Each kernel and shape, and each kind of transfer without its bytes.
    pub works: Vec<Work>,
    pub list: Vec<Site>,
}

impl Sites {
    pub fn work(&self, site: SiteId) -> &Work {
        &self.works[self.list[site].work]
    }
}

/// Numbers works and sites as they come.
#[derive(Default)]
pub struct Numbering {
    pub sites: Sites,
    works: FxHashMap<Work, WorkId>,
    shapes: FxHashMap<String, usize>,
    known: FxHashMap<Site, SiteId>,
}

impl Numbering {
    /// For work that has run, which has its resources and bytes.
    pub fn of_record(&mut self, mut work: Work) -> WorkId {
        let resources = std::mem::take(&mut work.resources);
        work.bytes = 0;
        let id = self.of_work(&work);
        self.sites.works[id].resources = resources;
        id
    }

    pub fn of_work(&mut self, work: &Work) -> WorkId {
        if let Some(&id) = self.works.get(work) {
            return id;
        }
        let (mut work, next) = (work.clone(), self.sites.works.len());
        let shapes = self.shapes.entry(work.name.clone()).or_default();
        if work.kind == OperationKind::Kernel
            && (*shapes >= MOST_SHAPES_OF_A_KERNEL || next >= MOST_WORKS)
        {
            work.shape = Shape::default();
        }
        *self.works.entry(work).or_insert_with_key(|work| {
            *shapes += 1;
            self.sites.works.push(work.clone());
            next
        })
    }

    pub fn of_site(&mut self, work: WorkId, origin: OriginId, place: usize) -> SiteId {
        let (mut site, next) = (
            Site {
                work,
                origin,
                place,
            },
            self.sites.list.len(),
        );
        if next >= MOST_SITES && !self.known.contains_key(&site) {
            (site.origin, site.place) = (OriginId::UNKNOWN, 0);
        }
        *self.known.entry(site).or_insert_with(|| {
            self.sites.list.push(site);
            next
        })
    }
}
