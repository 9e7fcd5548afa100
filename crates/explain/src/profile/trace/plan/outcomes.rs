//! What follows from a counted launch: its reading, further passes for its site, or the end of a pass.

use kernroof_cuda::{Attempt, Error, Pass, TensorCounter};
use kernroof_units::Seconds;

use super::super::hints::unlikelihood;
use super::super::readings::Kind;
use super::super::sites::{Numbering, SiteId, Sites};
use super::{Need, Plan};

const MOST_TENSOR_COUNTERS: usize = 6;
/// Counting its accesses holds a longer kernel up for seconds.
const LONGEST_STUDIED: Seconds = Seconds(0.1);

impl Plan {
    /// Returns the site of the launch, if it is one that was asked for.
    pub fn note(&mut self, attempt: Attempt, numbering: &mut Numbering) -> Option<SiteId> {
        let Attempt {
            launch,
            pass,
            counts,
            tensor_counters,
            ..
        } = attempt;
        if pass == Pass::Samples {
            match counts {
                Ok(counts) => {
                    let work = numbering.of_record(launch.work);
                    let site = numbering.of_site(work, launch.origin, 0);
                    self.readings.add(work, site, pass, counts);
                }
                Err(error) => self.fail(pass, &error),
            }
            return None;
        }
        let site = self.pending.remove(&launch.serial)?;
        let work = numbering.sites.list[site].work;
        // A replayed launch leaves no record, and may be the only one.
        let resources = &mut numbering.sites.works[work].resources;
        *resources = launch.work.resources.max(*resources);
        let sites = &numbering.sites;
        if self.may_replay && (pass != Pass::Replay || counts.is_err()) {
            self.stop_replaying();
        }
        match counts {
            Ok(counts) => {
                if let Pass::Tensor(counter) = pass
                    && !counts.operations.is_empty()
                {
                    self.fruitful = Some(counter);
                    self.seen_by.insert(work, counter);
                }
                if pass == Pass::Traffic {
                    self.tensor_counters = tensor_counters;
                    if counts.time > LONGEST_STUDIED && self.studied.remove(&site) {
                        self.exchange(site, Pass::Accesses, Pass::Instructions);
                    }
                }
                self.readings.add(work, site, pass, counts);
            }
            Err(error) => {
                self.readings.failures.insert(work, error.to_string());
                self.fail(pass, &error);
            }
        }
        match pass {
            Pass::Replay if self.may_replay => self.forget(site),
            Pass::Replay => self.want(site, 1, sites),
            _ => self.want_products(site, sites),
        }
        Some(site)
    }

    /// Has a site counted in another pass than the `planned` one.
    fn exchange(&mut self, site: SiteId, planned: Pass, instead: Pass) {
        let passes = self.needs.get_mut(&site).map(|need| &mut need.passes);
        let found = passes
            .into_iter()
            .flatten()
            .find(|(pass, _)| *pass == planned);
        if let Some((pass, _)) = found.filter(|_| !self.failed.contains(&instead)) {
            *pass = instead;
            self.outstanding
                .entry(planned)
                .and_modify(|sites| *sites -= 1);
            *self.outstanding.entry(instead).or_default() += 1;
        }
    }

    fn fail(&mut self, pass: Pass, error: &Error) {
        if pass == Pass::Samples {
            self.readings.unsampled = Some(error.to_string());
        }
        if matches!(error, Error::NotCounted { .. }) {
            return;
        }
        self.failed.insert(pass);
        if self.readings.is_empty() && (pass == Pass::Traffic || *error == Error::CountersForbidden)
        {
            self.readings.refusal = Some(error.to_string());
        }
    }

    /// Tries the next counter of the tensor cores, if the site uses those and none has seen it yet.
    fn want_products(&mut self, site: SiteId, sites: &Sites) {
        let (id, work) = (sites.list[site].work, sites.work(site));
        let is_due =
            |need: &&Need| need.passes.is_empty() && need.tried.len() < MOST_TENSOR_COUNTERS;
        let Some(need) = self.needs.get(&site).filter(is_due) else {
            return;
        };
        let mut own = self
            .readings
            .of(id)
            .iter()
            .filter(|reading| (reading.site, reading.kind) == (site, Kind::Traffic));
        let is_awaited = self.pending.values().any(|&other| other == site);
        if is_awaited
            || !own
                .any(|reading| self.readings.complete(id, reading, 0.0).lack == Some(Kind::Tensor))
        {
            return;
        }
        let is_untried = |counter: &&TensorCounter| {
            self.seen_by.get(&id).is_none_or(|known| known == *counter)
                && !need.tried.contains(counter)
                && !self.failed.contains(&Pass::Tensor(**counter))
        };
        let doubt = |counter: &&TensorCounter| unlikelihood(work, **counter, self.fruitful);
        if let Some(&counter) = self
            .tensor_counters
            .iter()
            .filter(is_untried)
            .min_by_key(doubt)
        {
            self.needs.entry(site).or_default().tried.push(counter);
            self.add_need(site, Pass::Tensor(counter));
        }
    }
}
