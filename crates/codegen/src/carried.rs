//! What a column carries from one cell to the next, in registers.
//!
//! The accesses that pass the same elements, some cells apart, are a *track*. Its *slots* hold the
//! elements from the last that a cell loads to the first that it touches, and move on by one after each
//! cell. So only the leading slot is ever filled from memory. No earlier cell can have written that
//! element, which may therefore be fetched any number of cells ahead, and a store may wait as long.

use kernroof_ir::{Access, LoopId, Op, Type, ValueId, Variable};

use crate::sweep::{Column, Sweep};

/// The most cells between two accesses of a track.
const FURTHEST: i64 = 8;

/// The tracks of a sweep whose columns are independent.
pub(crate) struct Carried<'a> {
    pub sweep: &'a Sweep<'a>,
    /// The loop along a column.
    pub along: LoopId,
    pub tracks: Vec<Track<'a>>,
}

/// Accesses that pass the same elements, from the hindmost to the leading one.
pub(crate) struct Track<'a> {
    pub ty: Type,
    /// The bytes from one cell's element to the next one's.
    pub pace: i64,
    pub members: Vec<Member<'a>>,
}

/// A load or store of a track.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub value: ValueId,
    pub access: &'a Access,
    /// The cells by which it follows the leading one, and the number of its slot.
    pub lag: i64,
    pub stored: Option<ValueId>,
}

impl<'a> Track<'a> {
    /// The access that meets each element first.
    pub fn leader(&self) -> &'a Access {
        self.members[self.members.len() - 1].access
    }

    /// None if it has no load.
    pub fn slots(&self) -> i64 {
        self.loads().map(|load| load.lag + 1).max().unwrap_or(0)
    }

    /// The slots that hold an element before the first cell.
    pub fn first_slots(&self) -> std::ops::Range<i64> {
        i64::from(self.pace != 0)..self.slots()
    }

    /// Whether each cell takes an element from memory.
    pub fn is_fetched(&self) -> bool {
        self.pace != 0 && self.loads().any(|load| load.lag == 0)
    }

    pub fn stores(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|own| own.stored.is_some())
    }

    /// Its store if it has only one, whose elements can then be written in any order.
    pub fn sole_store(&self) -> Option<&Member<'a>> {
        (self.stores().next()).filter(|_| self.stores().count() == 1)
    }

    fn loads(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|own| own.stored.is_none())
    }
}

impl<'a> Carried<'a> {
    /// `None` unless registers can hold all that the cells of a column pass on.
    pub fn of(sweep: &'a Sweep<'a>) -> Option<Self> {
        Self::along(sweep, sweep.column?.along)
    }

    /// The same for columns along a given loop, whose cells may also be independent.
    pub fn along(sweep: &'a Sweep<'a>, along: LoopId) -> Option<Self> {
        let is_own = |column: Column| column.loads_first && column.along == along;
        let suits = sweep.vectorisable || sweep.column.is_some_and(is_own);
        (suits && !sweep.reduces()).then_some(())?;
        let mut carried = Self {
            sweep,
            along,
            tracks: Vec::new(),
        };
        for (value, instruction) in sweep.body().iter() {
            let (access, stored) = match &instruction.op {
                Op::Load(access) => (access, None),
                Op::Store(access, stored) => (access, Some(*stored)),
                _ => continue,
            };
            let member = Member {
                value,
                access,
                lag: 0,
                stored,
            };
            carried.add(member, instruction.ty);
        }
        carried.are_tracks_apart().then_some(carried)
    }

    /// The cells of a column.
    pub fn levels(&self) -> i64 {
        self.passes(self.along)
    }

    /// Those of the sweep.
    pub fn columns(&self) -> i64 {
        self.across()
            .into_iter()
            .map(|own| self.passes(own))
            .product()
    }

    pub fn passes(&self, along: LoopId) -> i64 {
        self.sweep.placement.ranges()[along.0].count
    }

    /// The other loops, outermost first.
    pub fn across(&self) -> Vec<LoopId> {
        Vec::from_iter(
            self.sweep
                .order
                .iter()
                .copied()
                .filter(|&own| own != self.along),
        )
    }

    /// The number of the track that has a load or store, and that member.
    pub fn find(&self, value: ValueId) -> (usize, Member<'a>) {
        let found = self.tracks.iter().enumerate().find_map(|(at, track)| {
            Some((at, *track.members.iter().find(|own| own.value == value)?))
        });
        found.expect("each access is in a track")
    }

    /// The bytes by which `access` moves in each pass of a loop.
    pub fn stride(&self, access: &Access, along: LoopId) -> i64 {
        self.sweep.placement.address(access).strides[along.0]
    }

    /// The statements that end a cell. The slots are called `{name}{track}_{lag}`, and `stored` names a value.
    pub fn pass_on(&self, name: &str, stored: impl Fn(ValueId) -> String) -> Vec<String> {
        let mut statements = Vec::new();
        for (at, track) in self.tracks.iter().enumerate() {
            for store in track.stores().filter(|store| store.lag < track.slots()) {
                let assign = |value| format!("{name}{at}_{} = {};", store.lag, stored(value));
                statements.extend(store.stored.map(assign));
            }
            for lag in (1..track.slots()).rev() {
                statements.push(format!("{name}{at}_{lag} = {name}{at}_{};", lag - 1));
            }
        }
        statements
    }

    fn add(&mut self, member: Member<'a>, ty: Type) {
        let joins = |(at, track): (usize, &Track)| {
            let ahead = self.cells_ahead(member.access, track.leader())?;
            let fits = (-FURTHEST..=FURTHEST - track.members[0].lag).contains(&ahead);
            (fits && self.is_in_line(member.access, track.leader())).then_some((at, ahead))
        };
        let Some((at, ahead)) = self.tracks.iter().enumerate().find_map(joins) else {
            let (pace, members) = (self.stride(member.access, self.along), vec![member]);
            return self.tracks.push(Track { ty, pace, members });
        };
        let members = &mut self.tracks[at].members;
        members.iter_mut().for_each(|own| own.lag += ahead.max(0));
        let lag = (-ahead).max(0);
        members.push(Member { lag, ..member });
        members.sort_by_key(|own| -own.lag);
    }

    /// How many cells later `b` has the element that `a` has, if both move alike through one array.
    fn cells_ahead(&self, a: &Access, b: &Access) -> Option<i64> {
        let sweep = self.sweep;
        (a.array == b.array && sweep.strides(a) == sweep.strides(b)).then_some(())?;
        let bytes = sweep.start(a).wrapping_sub(sweep.start(b)) as i64;
        match self.stride(a, self.along) {
            0 => (bytes == 0).then_some(0),
            pace => (bytes % pace == 0).then_some(bytes / pace),
        }
    }

    /// Whether they differ only along the column.
    fn is_in_line(&self, a: &Access, b: &Access) -> bool {
        let mut axes = a.subscripts.iter().zip(&b.subscripts);
        axes.all(|(a, b)| a == b || a.coefficient(Variable::Counter(self.along)) != 0)
    }

    /// Whether no track passes an element that another one writes.
    fn are_tracks_apart(&self) -> bool {
        let meet = |store: &Member, other: &Member| {
            let ahead = self.cells_ahead(store.access, other.access);
            ahead.is_some_and(|ahead| ahead.abs() < self.levels())
        };
        self.tracks.iter().enumerate().all(|(at, track)| {
            let others = self.tracks.iter().enumerate().filter(|&(own, _)| own != at);
            let mut members = others.flat_map(|(_, other)| &other.members);
            !members.any(|other| track.stores().any(|store| meet(store, other)))
        })
    }
}
