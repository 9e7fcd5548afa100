//! Which launch is counted in which pass.
//!
//! Each site that is to be counted has its needs: so many launches in each pass. The passes are the
//! program's own repeats, and the hardware makes one at a time, at half a second for each change. So a
//! pass goes on until the program has come round to launches that it has seen, or nothing needs it.

mod outcomes;

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write};
use std::sync::Arc;

use kernroof_cuda::{Pass, TensorCounter, Wish};
use kernroof_units::Seconds;

use super::hints::waits;
use super::readings::{Kind, Readings};
use super::sites::{SiteId, Sites, WorkId};

/// Counting ends once it has held the program up for so long.
pub const MOST_TIME: Seconds = Seconds(30.0);
/// Replay is only for the first kernels, since it takes 0.1 s for each.
const MOST_TIME_REPLAYING: Seconds = Seconds(1.5);
/// Counting so many launches that need it not takes as long as to stop and start again.
const MOST_NEEDLESS: usize = 28;
/// A pass ends after repeats as many as this share of the sites that it has seen.
const PATIENCE: usize = 8;
const MOST_LEFT_OUT: usize = 1024;
/// The launches of a graph that are held up: one for its length, and one for its samples.
const LAUNCHES_OF_A_GRAPH: u8 = 2;
/// From then on, progress is shown even where no terminal shows it.
const LONG: Seconds = Seconds(3.0);

#[derive(Default)]
struct Need {
    /// How many launches it takes to meet each kind of the site's work.
    launches: usize,
    /// With the launches that are left, the most useful first.
    passes: Vec<(Pass, usize)>,
    tried: Vec<TensorCounter>,
}

struct Session {
    pass: Pass,
    device: u32,
    seen: HashSet<SiteId>,
    /// The launches since one that it had not seen, and since one that needed it.
    repeats: usize,
    needless: usize,
    /// The calls since a launch that could be counted.
    left_out: usize,
    /// Whether it has met a site at its first launch, so that more of those may follow.
    is_exploring: bool,
}

#[derive(Default)]
pub struct Plan {
    pub readings: Readings,
    /// For how long counting has held the program up.
    pub spent: Seconds,
    may_replay: bool,
    pub is_quiet: bool,
    /// The sites whose causes are sought, which have their accesses counted with their operations.
    pub studied: HashSet<SiteId>,
    needs: HashMap<SiteId, Need>,
    /// The number of sites that need each pass.
    outstanding: HashMap<Pass, usize>,
    session: Option<Session>,
    /// The sites of the launches whose counts are to come.
    pending: HashMap<u32, SiteId>,
    graphs: HashMap<u64, u8>,
    failed: HashSet<Pass>,
    tensor_counters: Arc<[TensorCounter]>,
    /// The latest that has counted anything.
    fruitful: Option<TensorCounter>,
    /// The one that has seen each work. No other is worth a pass for it.
    seen_by: HashMap<WorkId, TensorCounter>,
}

impl Plan {
    /// For a program, some of whose launches may never repeat.
    pub fn with_replay() -> Self {
        Self {
            may_replay: true,
            ..Self::default()
        }
    }

    pub fn is_over(&self) -> bool {
        self.readings.refusal.is_some() || self.spent > MOST_TIME
    }

    pub fn is_counting(&self) -> bool {
        self.session.is_some()
    }

    /// Has the next `launches` of a site counted in each pass.
    pub fn want(&mut self, site: SiteId, launches: usize, sites: &Sites) {
        let work = sites.work(site);
        if work.shape.blocks() > 0 && !waits(work) {
            self.forget(site);
            self.needs.entry(site).or_default().launches = launches;
            self.add_need(site, Pass::Traffic);
            let is_studied = self.studied.contains(&site);
            self.add_need(
                site,
                if is_studied {
                    Pass::Accesses
                } else {
                    Pass::Instructions
                },
            );
        }
    }

    fn add_need(&mut self, site: SiteId, pass: Pass) {
        if let Some(need) = self
            .needs
            .get_mut(&site)
            .filter(|_| !self.failed.contains(&pass))
        {
            need.passes.push((pass, need.launches));
            *self.outstanding.entry(pass).or_default() += 1;
        }
    }

    fn forget(&mut self, site: SiteId) {
        for (pass, _) in self.needs.remove(&site).unwrap_or_default().passes {
            self.outstanding.entry(pass).and_modify(|sites| *sites -= 1);
        }
    }

    /// Of the sites whose traffic shows the same instructions, only the first has them counted. Products
    /// keep their passes, since their instructions say little about them.
    pub fn spare_twins(&mut self, sites: &Sites) {
        let mut firsts = HashMap::<_, Vec<f64>>::new();
        for site in (0..sites.list.len())
            .filter(|site| self.needs.contains_key(site))
            .collect::<Vec<_>>()
        {
            let work = sites.list[site].work;
            let own = (self.readings.of(work).iter())
                .find(|reading| (reading.site, reading.kind) == (site, Kind::Traffic));
            let Some(counts) = own
                .map(|reading| &reading.counts)
                .filter(|counts| counts.instructions > 0.0)
            else {
                continue;
            };
            let firsts = firsts.entry(work).or_default();
            let is_twin = firsts
                .iter()
                .any(|first| (first / counts.instructions - 1.0).abs() < 1e-3);
            let is_studied = self.first_need(site) == Some(Pass::Accesses);
            if is_twin && counts.tensor_share < 0.01 && !is_studied {
                self.forget(site);
            } else {
                firsts.push(counts.instructions);
            }
        }
    }

    fn sites_needing(&self, pass: Pass) -> usize {
        let is_possible = !self.failed.contains(&pass);
        (self.outstanding.get(&pass).copied())
            .filter(|_| is_possible)
            .unwrap_or(0)
    }

    /// The pass that the next repeat of a call is best spent on, with its GPU.
    pub fn next_pass(&self, sites: &Sites) -> Option<(Pass, u32)> {
        let firsts = self
            .needs
            .keys()
            .filter_map(|&site| Some((self.first_need(site)?, site)));
        let rank = |pass| {
            [Pass::Instructions, Pass::Accesses, Pass::Traffic]
                .iter()
                .position(|&known| known == pass)
        };
        let (pass, site) =
            firsts.max_by_key(|&(pass, site)| (rank(pass), self.sites_needing(pass), site))?;
        (!self.is_over()).then(|| (pass, sites.work(site).device))
    }

    fn first_need(&self, site: SiteId) -> Option<Pass> {
        let mut passes = self.needs.get(&site)?.passes.iter().map(|&(pass, _)| pass);
        passes.find(|pass| !self.failed.contains(pass))
    }

    pub fn begin(&mut self, pass: Pass, device: u32) {
        let what = match pass {
            Pass::Traffic | Pass::Samples => "bytes".into(),
            Pass::Replay => "bytes and operations".into(),
            Pass::Instructions => "operations".into(),
            Pass::Accesses => "operations and accesses".into(),
            Pass::Tensor(counter) => format!("{} products", counter.format),
        };
        self.show(format_args!("counting {what}"));
        self.session = Some(Session {
            pass,
            device,
            seen: HashSet::new(),
            repeats: 0,
            needless: MOST_NEEDLESS,
            left_out: 0,
            is_exploring: false,
        });
    }

    pub fn end(&mut self) {
        self.session = None;
    }

    fn show(&self, what: std::fmt::Arguments) {
        let mut messages = std::io::stderr();
        if !self.is_quiet && (messages.is_terminal() || self.spent > LONG) {
            let _ = writeln!(messages, "kernroof: {what} ({:.0} s so far)", self.spent.0);
        }
    }

    /// For a call of a program's that is not to be counted. After many in a row the pass ends.
    pub fn leave_out(&mut self) -> Wish {
        if let Some(session) = &mut self.session {
            session.left_out += 1;
            if session.left_out > MOST_LEFT_OUT {
                self.end();
            }
        }
        self.pass_over()
    }

    /// For a call that is left alone.
    pub fn pass_over(&self) -> Wish {
        if self.is_counting() {
            Wish::Skip
        } else {
            Wish::Time
        }
    }

    pub fn would_replay(&self, site: SiteId, is_new: bool) -> bool {
        let has_time = self.may_replay && self.spent < MOST_TIME_REPLAYING;
        has_time && is_new && self.first_need(site) == Some(Pass::Traffic)
    }

    pub fn stop_replaying(&mut self) {
        self.may_replay = false;
        self.end();
    }

    /// For a launch of a program, which chooses the passes as it goes.
    pub fn choose(&mut self, serial: u32, site: SiteId, is_new: bool, sites: &Sites) -> Wish {
        let (device, mut first) = (sites.work(site).device, self.first_need(site));
        self.may_replay &= self.spent < MOST_TIME_REPLAYING;
        if self.would_replay(site, is_new) {
            first = Some(Pass::Replay);
        }
        let left = self
            .session
            .as_ref()
            .map_or(0, |session| self.sites_needing(session.pass));
        if let Some(session) = &mut self.session {
            session.left_out = 0;
            session.repeats = if session.seen.insert(site) {
                0
            } else {
                session.repeats + 1
            };
            session.is_exploring |= is_new && matches!(session.pass, Pass::Traffic | Pass::Replay);
            let is_needed = (self.needs.get(&site))
                .is_some_and(|need| need.passes.iter().any(|(pass, _)| *pass == session.pass));
            let is_spent = session.repeats > session.seen.len() / PATIENCE
                || left == 0 && !session.is_exploring;
            // A short loop is soon over, and what follows it may run only once.
            let is_outrun = is_new
                && first.is_some()
                && session.seen.len() <= PATIENCE
                && session.pass != Pass::Traffic;
            let is_wrong = match session.pass {
                Pass::Replay => first.is_some_and(|pass| pass != Pass::Replay) || is_spent,
                _ => is_outrun || is_spent && !(is_needed && session.device == device),
            };
            if is_wrong {
                self.end();
            }
        }
        if self.is_over() {
            self.end();
        } else if let Some(pass) = first.filter(|_| !self.is_counting()) {
            // Its time says whether that pass is affordable, and arrives when the last session is closed.
            if pass == Pass::Accesses && self.pending.values().any(|&other| other == site) {
                return Wish::Time;
            }
            self.begin(pass, device);
            if let Some(session) = &mut self.session {
                session.seen.insert(site);
                session.is_exploring = is_new;
            }
        }
        let is_unknown = is_new
            && self
                .session
                .as_ref()
                .is_some_and(|session| !matches!(session.pass, Pass::Traffic | Pass::Replay));
        // Without its traffic, a launch is better off with its time.
        if is_unknown {
            Wish::Skip
        } else {
            self.follow(serial, site, None, sites)
        }
    }

    /// For a launch within the present pass. The sites `ahead` of it are known in a call that repeats.
    pub fn follow(
        &mut self,
        serial: u32,
        site: SiteId,
        ahead: Option<&[SiteId]>,
        sites: &Sites,
    ) -> Wish {
        let work = sites.work(site);
        self.readings.launched.insert(sites.list[site].work);
        if self.is_over()
            || self
                .session
                .as_ref()
                .is_some_and(|session| self.failed.contains(&session.pass))
        {
            self.end();
        }
        let Some(session) = self
            .session
            .as_mut()
            .filter(|session| session.device == work.device)
        else {
            return self.pass_over();
        };
        let pass = session.pass;
        let stands_for = if pass == Pass::Replay {
            Pass::Traffic
        } else {
            pass
        };
        // The name of a kernel may mislead, and to try the counter at hand takes no further session.
        if let Pass::Tensor(counter) = pass
            && let Some(need) = self
                .needs
                .get_mut(&site)
                .filter(|need| !need.tried.contains(&counter))
            && let Some((wanted @ Pass::Tensor(_), _)) = need.passes.first_mut()
        {
            self.outstanding
                .entry(*wanted)
                .and_modify(|sites| *sites -= 1);
            *self.outstanding.entry(pass).or_default() += 1;
            *wanted = pass;
            need.tried.pop();
            need.tried.push(counter);
        }
        let passes = self.needs.get_mut(&site).map(|need| &mut need.passes);
        let found = passes.and_then(|passes| {
            Some((
                passes
                    .iter()
                    .position(|(wanted, _)| *wanted == stands_for)?,
                passes,
            ))
        });
        if let Some((at, passes)) = found {
            (session.needless, passes[at].1) = (0, passes[at].1 - 1);
            if passes[at].1 == 0 {
                passes.remove(at);
                self.outstanding
                    .entry(stands_for)
                    .and_modify(|sites| *sites -= 1);
            }
        } else {
            session.needless += 1;
            let is_fit = pass != Pass::Replay && work.shape.blocks() > 0 && !waits(work);
            let is_needed = |site: &SiteId| {
                let mut passes = self
                    .needs
                    .get(site)
                    .into_iter()
                    .flat_map(|need| &need.passes);
                passes.any(|(wanted, _)| *wanted == pass)
            };
            let is_brief = match ahead {
                Some(ahead) => {
                    let room = MOST_NEEDLESS.saturating_sub(session.needless);
                    ahead.iter().take(room).any(is_needed)
                }
                None => session.needless <= MOST_NEEDLESS / 2,
            };
            if !is_brief || !is_fit {
                session.needless += MOST_NEEDLESS;
                return Wish::Skip;
            }
        }
        self.pending.insert(serial, site);
        Wish::Count(pass)
    }

    pub fn has_graphs_to_sample(&self) -> bool {
        self.may_sample()
            && self
                .graphs
                .values()
                .any(|&launches| launches < LAUNCHES_OF_A_GRAPH)
    }

    fn may_sample(&self) -> bool {
        !self.is_over() && !self.failed.contains(&Pass::Samples)
    }

    /// Takes note of a graph that is to be sampled later.
    pub fn note_graph(&mut self, graph: u64) {
        self.graphs.entry(graph).or_default();
    }

    pub fn sample(&mut self, graph: u64) -> Wish {
        if !self.may_sample() || self.graphs.get(&graph) == Some(&LAUNCHES_OF_A_GRAPH) {
            return self.leave_out();
        }
        let launches = self.graphs.entry(graph).or_default();
        *launches += 1;
        if *launches == LAUNCHES_OF_A_GRAPH {
            self.show(format_args!("sampling a graph"));
        }
        Wish::Count(Pass::Samples)
    }
}
