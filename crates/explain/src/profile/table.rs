//! The rows of a profile, from the traces of its processes.
//!
//! A row holds the launches of one kernel and shape that do the same work, or all transfers of one kind.
//! Its figures are for one call, one step or the whole program, and the rows add up to all of that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kernroof_cuda::{Counts, OperationKind, OriginId, Resources, Work};
use kernroof_origins::Sources;
use kernroof_results::code::Code;
use kernroof_results::launches::{MOST_SPANS, Span};
use kernroof_units::{Bytes, Flops, Seconds};

use super::code::{Found, Texts};
use super::trace::Trace;
use super::trace::hints::waits;
use super::trace::pieces::{self, Piece};
use super::trace::sites::{SiteId, WorkId};
use super::trace::timeline::Part;
pub(super) use super::trace::times::Share;
use super::trace::times::{ALIKE, JITTER, are_near, distance};
use crate::warning::Uncounted;

/// Counted launches share a row if their bytes and operations agree within this share.
const SAME_WORK: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Row {
    /// With its resources, and the bytes of a mean transfer.
    pub work: Work,
    pub all: Share,
    /// They add up to `all`.
    pub origins: BTreeMap<OriginId, Share>,
    /// That of a typical launch.
    pub time: Seconds,
    /// Whether that is from launches that were not counted.
    pub is_timed: bool,
    /// The time that stands for those that were, which are not on the timeline.
    pub untimed: Seconds,
    /// Those of a mean launch.
    pub counts: Result<Counts, Uncounted>,
    /// Whether they have all operations. They lack some if the launch did not repeat for every pass.
    pub has_operations: bool,
    /// They lack their origins, which are beside them.
    pub spans: Vec<(Span, OriginId)>,
    /// A kernel has one.
    pub code: Option<Code>,
}

impl Row {
    pub fn counts(&self) -> Option<&Counts> {
        self.counts.as_ref().ok()
    }
}

#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Row>,
    /// What the numbers of the origins stand for.
    pub sources: Sources,
    /// Why no counter can be read.
    pub refusal: Option<String>,
    /// The names of the GPUs, by the numbers that the rows have for them.
    pub gpus: BTreeMap<u32, String>,
}

/// A trace, and the part of it that is reported.
#[derive(Clone, Copy)]
pub(super) struct Chosen<'a> {
    pub trace: &'a Trace,
    pub part: &'a Part,
}

/// A piece with what it takes from its process.
struct Member {
    piece: Piece,
    /// The place of its trace among the chosen.
    trace: usize,
    work: WorkId,
}

impl Table {
    pub fn new(chosen: &[Chosen], wants_counters: bool) -> Self {
        let readings = || chosen.iter().map(|one| &one.trace.readings);
        let refusal = readings().find_map(|readings| readings.refusal.clone());
        let mut table = Self {
            refusal: refusal.filter(|_| readings().all(|readings| readings.is_empty())),
            gpus: number_gpus(chosen),
            ..Self::default()
        };
        let origins = table.merge_sources(chosen);
        let reads_counters = wants_counters && table.refusal.is_none();
        let mut homes = HashMap::<(usize, SiteId), Vec<(Seconds, usize)>>::new();
        let mut texts = Texts::default();
        for (work, members) in members_by_work(chosen, &table.gpus) {
            let groups = groups(&work, members);
            let is_one_row = groups.len() == 1;
            for group in groups {
                for member in &group {
                    let home = (member.piece.class.time, table.rows.len());
                    homes
                        .entry((member.trace, member.piece.site))
                        .or_default()
                        .push(home);
                }
                let mut row = row_of(&work, &group, chosen, &origins);
                if row.counts.is_err() && reads_counters {
                    row.counts = Err(why_uncounted(&work, &group[0], chosen));
                }
                let found = chosen[group[0].trace].trace.codes.get(&group[0].work);
                let found = found.filter(|found| is_one_row || !found.has_namesake);
                row.code = table.code_of(&row, found, &mut texts);
                table.rows.push(row);
            }
        }
        table.draw(chosen, &origins, &homes);
        table
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter()
    }

    /// Whether the bytes of any row are known.
    pub fn has_amounts(&self) -> bool {
        let is_estimated =
            |id| (self.sources.get(id)).is_some_and(|source| source.estimate.is_some());
        self.rows().any(|row| {
            row.counts.is_ok() || row.work.bytes > 0 || row.origins.keys().any(is_estimated)
        })
    }

    fn code_of(&self, row: &Row, found: Option<&Found>, texts: &mut Texts) -> Option<Code> {
        let sources = row.origins.keys().filter_map(|id| self.sources.get(id));
        let origins = Vec::from_iter(sources.map(|source| &source.origin));
        (row.work.kind == OperationKind::Kernel)
            .then(|| texts.complete(&row.work.name, found, &origins))
    }

    /// Numbers the origins of all processes anew. Returns that of each site of each.
    fn merge_sources(&mut self, chosen: &[Chosen]) -> Vec<Vec<OriginId>> {
        let renumber = |&Chosen { trace, .. }: &Chosen| {
            let base = self.sources.last_key_value().map_or(0, |(last, _)| last.0);
            let moved = |id: OriginId| OriginId(id.0 + base);
            (self.sources).extend(
                trace
                    .sources
                    .iter()
                    .map(|(&id, source)| (moved(id), source.clone())),
            );
            let is_known = |id: &OriginId| trace.sources.contains_key(id);
            let origins = trace
                .sites
                .list
                .iter()
                .map(|site| Some(site.origin).filter(is_known));
            origins
                .map(|origin| origin.map_or(OriginId::UNKNOWN, moved))
                .collect()
        };
        chosen.iter().map(renumber).collect()
    }

    /// Gives each span to the row of its site that is nearest in time.
    fn draw(
        &mut self,
        chosen: &[Chosen],
        origins: &[Vec<OriginId>],
        homes: &HashMap<(usize, SiteId), Vec<(Seconds, usize)>>,
    ) {
        let most = MOST_SPANS / chosen.len().max(1);
        let drawn =
            |one: &Chosen<'_>| one.part.spans[one.part.spans.len().saturating_sub(most)..].to_vec();
        let epoch = chosen
            .iter()
            .map(|one| one.trace.epoch)
            .reduce(Seconds::min)
            .unwrap_or_default();
        let start_of = |one: &Chosen, start: Seconds| one.trace.epoch - epoch + start;
        let starts = chosen
            .iter()
            .flat_map(|one| drawn(one).into_iter().map(|span| start_of(one, span.start)));
        let first = starts.reduce(Seconds::min).unwrap_or_default();
        for (at, one) in chosen.iter().enumerate() {
            for launch in drawn(one) {
                let rows = homes.get(&(at, launch.site)).into_iter().flatten();
                let apart = |time| distance(time, launch.time);
                let Some(&(_, row)) = rows.min_by(|a, b| apart(a.0).total_cmp(&apart(b.0))) else {
                    continue;
                };
                let span = Span {
                    start_s: start_of(one, launch.start) - first,
                    time_s: launch.time,
                    stream: launch.stream,
                    process: at,
                    origin: None,
                };
                self.rows[row].spans.push((span, origins[at][launch.site]));
            }
        }
    }
}

/// Each process numbers its GPUs in its own way. Among several, each model has one number.
fn number_gpus(chosen: &[Chosen]) -> BTreeMap<u32, String> {
    if let [only] = chosen {
        return only.trace.gpus.clone();
    }
    let mut gpus = BTreeMap::new();
    for (&own, name) in BTreeSet::from_iter(chosen.iter().flat_map(|one| &one.trace.gpus)) {
        if !gpus.values().any(|known| known == name) {
            let free = gpus.last_key_value().map_or(0, |(last, _)| last + 1);
            gpus.insert(own.max(free), name.clone());
        }
    }
    gpus
}

/// The GPUs of several processes share their rows if they are of one model.
fn members_by_work(chosen: &[Chosen], gpus: &BTreeMap<u32, String>) -> BTreeMap<Work, Vec<Member>> {
    let mut all = BTreeMap::<Work, Vec<Member>>::new();
    for (at, Chosen { trace, part, .. }) in chosen.iter().enumerate() {
        for (id, pieces) in pieces::by_work(&trace.sites, &part.times, &trace.readings) {
            let mut work = Work {
                resources: Resources::default(),
                ..trace.sites.works[id].clone()
            };
            if let Some(name) = trace.gpus.get(&work.device).filter(|_| chosen.len() > 1) {
                let model = gpus.iter().find(|(_, model)| *model == name);
                work.device = model.map_or(work.device, |(&number, _)| number);
            }
            let members = pieces.into_iter().map(|piece| Member {
                piece,
                trace: at,
                work: id,
            });
            all.entry(work).or_default().extend(members);
        }
    }
    if chosen.len() > 1 {
        for members in all.values_mut() {
            pieces::share_among_twins(members.iter_mut().map(|member| &mut member.piece).collect());
        }
    }
    all
}

/// The members of each row, the heaviest first.
fn groups(work: &Work, mut members: Vec<Member>) -> Vec<Vec<Member>> {
    let is_mixed = work.kind != OperationKind::Kernel || work.shape.blocks() == 0;
    members.sort_by_cached_key(|member| {
        std::cmp::Reverse(member.piece.class.share().total.0.to_bits())
    });
    let mut groups = Vec::<Vec<Member>>::new();
    for member in members {
        match groups
            .iter_mut()
            .find(|group| is_mixed || do_the_same(&group[0].piece, &member.piece))
        {
            Some(group) => group.push(member),
            None => groups.push(vec![member]),
        }
    }
    groups
}

fn do_the_same(a: &Piece, b: &Piece) -> bool {
    let agree = |a: f64, b: f64| (a - b).abs() <= SAME_WORK * a.max(b);
    let flops = |counts: &Counts| {
        counts
            .operations
            .iter()
            .map(|&(_, flops)| flops)
            .sum::<Flops>()
            .0
    };
    let is_timed = |piece: &Piece| piece.class.timed.median().is_some();
    let slack = if is_timed(a) == is_timed(b) {
        JITTER
    } else {
        JITTER * 3.0
    };
    are_near(a.class.time, b.class.time, ALIKE, slack)
        && match (&a.counted, &b.counted) {
            (Some(a), Some(b)) => {
                let is_tiny = a.counts.l2.max(b.counts.l2) < Bytes(1e5);
                let memory = |counts: &Counts| (counts.memory_read + counts.memory_written).0;
                (is_tiny
                    || agree(a.counts.l2.0, b.counts.l2.0)
                    || memory(&a.counts) > 1e6 && agree(memory(&a.counts), memory(&b.counts)))
                    && (a.lack.is_some()
                        || b.lack.is_some()
                        || agree(flops(&a.counts), flops(&b.counts)))
            }
            (a, b) => a.is_none() && b.is_none(),
        }
}

fn row_of(work: &Work, group: &[Member], chosen: &[Chosen], origins: &[Vec<OriginId>]) -> Row {
    let mut row = Row {
        work: work.clone(),
        all: Share::default(),
        origins: BTreeMap::new(),
        time: Seconds(0.0),
        is_timed: false,
        untimed: Seconds(0.0),
        counts: Err(Uncounted::NoCounters),
        has_operations: group
            .iter()
            .filter_map(|member| member.piece.counted.as_ref())
            .any(|counted| counted.lack.is_none()),
        spans: Vec::new(),
        code: None,
    };
    let (mut bytes, mut counted) = (Bytes(0.0), Vec::new());
    for Member {
        piece,
        trace: at,
        work,
    } in group
    {
        let Chosen { trace, part, .. } = chosen[*at];
        let (each, times) = (1.0 / part.repeats as f64, &part.times[&piece.site]);
        let share = piece.class.share().scaled(each);
        row.all.add(share);
        row.origins
            .entry(origins[*at][piece.site])
            .or_default()
            .add(share);
        row.untimed = row.untimed + piece.class.time * piece.class.counted * each;
        row.work.resources = row.work.resources.max(trace.sites.works[*work].resources);
        row.is_timed |= piece.class.timed.median().is_some();
        bytes = bytes + times.bytes * share.launches / times.timed.sum().launches.max(1.0);
        let best =
            (piece.counted.as_ref()).filter(|counted| counted.lack.is_none() == row.has_operations);
        counted.extend(best.map(|counted| (&counted.counts, share.launches)));
    }
    row.work.bytes = (bytes.0 / row.all.launches).round() as u64;
    // The counts are a mean over the members, so the time is too.
    let medians = group
        .iter()
        .filter(|member| member.piece.class.timed.median().is_some() == row.is_timed);
    let mut typical = Share::default();
    for Member { piece, .. } in medians {
        let launches = piece.class.share().launches;
        typical.add(Share {
            launches,
            total: piece.class.time * launches,
        });
    }
    row.time = if work.kind == OperationKind::Kernel {
        typical.mean()
    } else {
        row.all.mean()
    };
    if !counted.is_empty() {
        let (mut mean, launches) = (
            Counts::default(),
            counted.iter().map(|(_, weight)| weight).sum::<f64>(),
        );
        counted
            .iter()
            .for_each(|(counts, weight)| mean.add(counts, weight / launches));
        row.counts = Ok(mean);
    }
    row
}

fn why_uncounted(work: &Work, member: &Member, chosen: &[Chosen]) -> Uncounted {
    let readings = &chosen[member.trace].trace.readings;
    if waits(work) {
        Uncounted::Communicates
    } else if let Some(why) = readings.failures.get(&member.work) {
        Uncounted::Failed(why.clone())
    } else if readings.launched.contains(&member.work) {
        Uncounted::Unmet
    } else {
        (readings.unsampled.clone()).map_or(Uncounted::InGraph, Uncounted::Unsampled)
    }
}
