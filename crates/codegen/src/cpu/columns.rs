//! Vectors of neighbouring columns, for an ordered sweep whose rows cannot be vectors.
//!
//! A *group* of columns goes through its cells in *stretches*. Each track's stretch is transposed onto
//! the stack, so that it has a vector for each level. The levels are then computed in order, with what
//! they pass on in registers, and the results are transposed back. A group has several vectors, its
//! *parts*, since each level of one has to wait for the level before.
//!
//! Where all tracks are contiguous, a stretch is only one *square* long and stays in registers. The core
//! then transposes, computes and waits for memory at the same time.

use kernroof_ir::{Access, LoopId, Type, ValueId};

use super::components::{PIECE_BYTES, Pieces};
use super::function::open_loops;
use super::lanes::Lanes;
use super::schedule::LINE_BYTES;
use crate::carried::{Carried, Track};
use crate::indexing;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear};

/// The levels in a stretch.
const STRETCH: i64 = 32;
/// The stretches of more accesses would not fit the stack.
const MOST_ACCESSES: usize = 128;
/// The most instructions in the levels of a square.
const SQUARE_INSTRUCTIONS: i64 = 1000;
/// A group of columns up to this length is fetched ahead as one run of memory.
const SHORT_COLUMN_BYTES: i64 = 1024;
/// How far a longer one is fetched ahead.
const LEVELS_AHEAD: i64 = 2 * STRETCH;

impl Carried<'_> {
    /// The loop whose columns make a vector of so many `lanes`: the innermost one that half fills it.
    pub(super) fn lane_loop(&self, lanes: i64) -> Option<LoopId> {
        let accesses: usize = self.tracks.iter().map(|track| track.members.len()).sum();
        let is_simple = |track: &Track| track.stores().count() <= 1;
        (accesses <= MOST_ACCESSES && self.tracks.iter().all(is_simple)).then_some(())?;
        (self.across().into_iter()).rfind(|&along| 2 * self.passes(along) >= lanes)
    }
}

pub(super) fn loops(writer: &mut Writer, lanes: Lanes, carried: &Carried, across: LoopId) {
    let mut group = Group {
        lanes,
        carried,
        across,
    };
    let outer = carried.across().into_iter().filter(|&own| own != across);
    let (LoopId(column), LoopId(row)) = (carried.along, across);
    emit!(
        writer,
        "const long long all_levels = end{column} - begin{column};"
    );
    open_loops(writer, &Vec::from_iter(outer));
    emit!(
        writer,
        "for (long long n{row} = begin{row}; n{row} < end{row}; n{row} += {}) {{
             const long long columns = end{row} - n{row};
             {}
             {}",
        lanes.vectors.group,
        indexing::counter(across, &format!("n{row}")),
        indexing::counter(carried.along, &format!("begin{column}"))
    );
    group.start(writer);
    writer.line("long long done = 0;");
    if let Some(side) = group.side_of_squares() {
        group.by_squares(writer, side);
    }
    emit!(
        writer,
        "for (; done < all_levels; done += {STRETCH}) {{
             const long long levels = all_levels - done < {STRETCH} ? all_levels - done : {STRETCH};"
    );
    group.gather_stretch(writer);
    group.compute_stretch(writer);
    group.scatter_stretch(writer);
}

/// The columns that are computed together.
#[derive(Clone, Copy)]
struct Group<'a> {
    lanes: Lanes<'a>,
    carried: &'a Carried<'a>,
    /// The loop that leads from one to the next.
    across: LoopId,
}

impl<'a> Group<'a> {
    fn tracks(self) -> impl Iterator<Item = (usize, &'a Track<'a>)> {
        self.carried.tracks.iter().enumerate()
    }

    fn parts(self) -> impl Iterator<Item = (i64, Lanes<'a>)> {
        let parts = self.lanes.vectors.group / self.lanes.vectors.lanes;
        (0..parts).map(move |part| (part, self.lanes.in_part(part)))
    }

    /// Fills `target` from so many `levels` of a track, from the leader's element at `level` on. A part
    /// without columns repeats the first.
    fn gather(self, writer: &mut Writer, at: usize, part: i64, [target, level, levels]: [&str; 3]) {
        let (ty, before) = (self.carried.tracks[at].ty, part * self.lanes.vectors.lanes);
        let skipped = format!("(columns > {before} ? {before} : 0)");
        emit!(
            writer,
            "gather_{ty}({target}, track{at} + {skipped} * apart{at} + {level} * pace{at}, apart{at}, pace{at}, columns - {skipped}, {levels});"
        );
    }

    /// Defines each track's addresses and room, and fills its slots.
    fn start(self, writer: &mut Writer) {
        let sweep = self.lanes.printer.sweep;
        for (at, track) in self.tracks() {
            let (vector, leader) = (self.lanes.stored_vector(track.ty), track.leader());
            let [apart, pace] =
                [self.across, self.carried.along].map(|own| indexing::step(leader, own));
            emit!(
                writer,
                "char* const track{at} = (char*)({});
                 const long long apart{at} = {apart}, pace{at} = {pace};",
                indexing::address(sweep, leader)
            );
            self.aim_prefetch(writer, at, track);
            for (part, _) in self.parts() {
                let stretch = format!("stretch{part}_{at}");
                emit!(
                    writer,
                    "{vector} {stretch}[{STRETCH}] __attribute__((aligned(64)));"
                );
                for lag in 0..track.slots() {
                    let mut first = "{0}".to_owned();
                    if track.first_slots().contains(&lag) {
                        self.gather(writer, at, part, [&stretch, &format!("-{lag}"), "1"]);
                        first = format!("{stretch}[0]");
                    }
                    emit!(writer, "{vector} slot{part}_{at}_{lag} = {first};");
                }
            }
        }
    }

    /// Short columns ask for the next group from its start to its end, and long ones for their own next
    /// lines in turn. Either takes about a line in each level.
    fn aim_prefetch(self, writer: &mut Writer, at: usize, track: &Track) {
        let (group, short) = (self.lanes.vectors.group, SHORT_COLUMN_BYTES);
        if track.pace == 0 {
            return;
        }
        emit!(
            writer,
            "const int is_short{at} = apart{at} > 0 && apart{at} <= {short};
             const char* const ahead{at} = track{at} + (is_short{at} ? {group} * apart{at} + (pace{at} < 0) * all_levels * pace{at} : {LEVELS_AHEAD} * pace{at});
             const long long haste{at} = is_short{at} ? {group} * apart{at} / all_levels : pace{at}, turn{at} = is_short{at} ? 0 : apart{at};"
        );
    }

    /// The levels that make whole squares of all tracks, if those are contiguous.
    fn side_of_squares(self) -> Option<i64> {
        let mut side = 1;
        for (_, track) in self.tracks() {
            if track.pace != 0 || track.sole_store().is_some() {
                let is_contiguous = track.pace.abs() == track.ty.size() as i64;
                let pieces = Pieces::new(self.lanes, track.ty).filter(|_| is_contiguous)?;
                side = side.max(pieces.length());
            }
        }
        let instructions = self.lanes.printer.body.len() * self.parts().count();
        (side * instructions as i64 <= SQUARE_INSTRUCTIONS).then_some(side)
    }

    /// Takes a whole group as far as there are stretches of so many levels.
    fn by_squares(&mut self, writer: &mut Writer, side: i64) {
        let (group, columns) = (*self, self.lanes.vectors.group);
        emit!(
            writer,
            "for (; columns >= {columns} && done <= all_levels - {side}; done += {side}) {{
                 const long long levels = {side};"
        );
        for (at, track) in group.tracks().filter(|(_, track)| track.pace != 0) {
            for (part, lanes) in group.parts() {
                emit!(
                    writer,
                    "{} stretch{part}_{at}[{side}];",
                    lanes.stored_vector(track.ty)
                );
            }
            if track.is_fetched() {
                group.transpose_squares(writer, "gather", at, 0, side);
            }
        }
        emit!(writer, "#pragma GCC unroll {side}");
        self.compute_stretch(writer);
        for (at, track) in group.tracks() {
            if let Some(store) = track.sole_store() {
                group.transpose_squares(writer, "scatter", at, store.lag, side);
            }
        }
        writer.close(1);
    }

    /// Has `way` gather or scatter so many `levels` of a track, at this `lag` behind its leader.
    fn transpose_squares(self, writer: &mut Writer, way: &str, at: usize, lag: i64, levels: i64) {
        let Track { ty, pace, .. } = self.carried.tracks[at];
        for (part, lanes) in self.parts() {
            for level in (0..levels).step_by((PIECE_BYTES / pace.abs()) as usize) {
                let (track, apart) = (format!("track{at}"), format!("apart{at}"));
                let moves = [
                    (&*track, 1),
                    (&*apart, part * lanes.vectors.lanes),
                    ("done", pace),
                ];
                let first = linear(moves, (level - lag) * pace);
                emit!(
                    writer,
                    "{way}_square_{ty}(stretch{part}_{at} + {level}, {first}, {apart}, {pace});"
                );
            }
        }
    }

    fn gather_stretch(self, writer: &mut Writer) {
        for (at, _) in self.tracks().filter(|(_, track)| track.is_fetched()) {
            for (part, _) in self.parts() {
                let stretch = format!("stretch{part}_{at}");
                self.gather(writer, at, part, [&stretch, "done", "levels"]);
            }
        }
    }

    fn compute_stretch(&mut self, writer: &mut Writer) {
        let group = *self;
        let columns = self.lanes.vectors.group;
        writer.line("for (long long level = 0; level < levels; ++level) {");
        for (at, track) in group.tracks().filter(|(_, track)| track.pace != 0) {
            let ahead = format!(
                "ahead{at} + (done + level) * haste{at} + (level & {}) * turn{at}",
                columns - 1
            );
            for line in (0..columns * track.ty.size() as i64).step_by(LINE_BYTES as usize) {
                emit!(writer, "__builtin_prefetch({ahead} + {line});");
            }
            for (part, _) in group.parts().filter(|_| track.is_fetched()) {
                emit!(writer, "slot{part}_{at}_0 = stretch{part}_{at}[level];");
            }
        }
        group.lanes.printer.walk(writer, self);
        for (part, lanes) in group.parts() {
            let stored = |value| lanes.stored(value);
            for statement in group.carried.pass_on(&format!("slot{part}_"), stored) {
                writer.line(&statement);
            }
        }
        writer.close(1);
    }

    fn scatter_stretch(self, writer: &mut Writer) {
        for (at, track) in self.tracks() {
            let Some(store) = track.sole_store() else {
                continue;
            };
            // Of the values for one element, only the last one stays.
            let (first, levels) = if track.pace == 0 {
                (" + levels - 1", "1")
            } else {
                ("", "levels")
            };
            for (part, _) in self.parts() {
                let (ty, lag, before) = (track.ty, store.lag, part * self.lanes.vectors.lanes);
                emit!(
                    writer,
                    "scatter_{ty}(stretch{part}_{at}{first}, track{at} + {before} * apart{at} + (done - {lag}) * pace{at}, apart{at}, pace{at}, columns - {before}, {levels});"
                );
            }
        }
    }
}

impl Hooks for Group<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, along @ LoopId(at): LoopId) {
        for (part, lanes) in self.parts() {
            let none = format!("({}){{0}}", lanes.vector(Type::Int64));
            let passes = if along == self.across {
                format!(
                    "{} + {}",
                    lanes.numbers(Type::Int64),
                    part * lanes.vectors.lanes
                )
            } else if along == self.carried.along {
                format!("{none} + (done + level)")
            } else {
                none
            };
            lanes.define(writer, value, &format!("({passes}) * step{at} + i{at}"));
        }
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, _: &Access) {
        let (at, load) = self.carried.find(value);
        for (part, lanes) in self.parts() {
            lanes.load(writer, value, &format!("&slot{part}_{at}_{}", load.lag));
        }
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.parts()
            .for_each(|(_, lanes)| lanes.compute(writer, value));
    }

    fn store(&self, writer: &mut Writer, value: ValueId, stored: ValueId) {
        let (at, _) = self.carried.find(value);
        for (part, lanes) in self.parts() {
            emit!(
                writer,
                "stretch{part}_{at}[level] = {};",
                lanes.stored(stored)
            );
        }
    }
}
