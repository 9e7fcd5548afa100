//! The code of a fused pass: the thread's place, its registers, and the loop along z.
//!
//! The loop has a body for each [`Zone`], all on the same registers. That of a core has one.

use kernroof_ir::{ArrayId, Border};

use super::pass::Pass;
use super::pipeline::Pipeline;
use super::registers::{Round, Zone};
use super::tiling::Tiling;
use crate::expression::{Dialect, Generated, Printer, c_type};
use crate::gpu::launch::open_kernel;
use crate::gpu::partials;
use crate::writer::{Writer, emit, list, plus};

impl Pass<'_> {
    /// The code. Its layout words are left out: they are those of [`Self::words`].
    pub fn generate(&self) -> Generated {
        let (printer, pipeline) = (Printer::new(Dialect::Cuda, self.rule.sweep), self.pipeline);
        let core = format!("the core of a pass, {}", pipeline.shape());
        let mut text = printer.start(
            self.rule
                .core
                .as_ref()
                .map_or(pipeline.to_string(), |_| core),
        );
        let writer = &mut text;
        writer.line(include_str!("../prelude.cu").trim_end());
        writer.line(include_str!("prelude.cu").trim_end());
        partials::prelude(writer, printer);
        types(writer, self);
        let (bounds, words) = (
            list([pipeline.threads, pipeline.resident_blocks]),
            words(self),
        );
        open_kernel(writer, printer, &bounds, words.len());
        for (at, declared) in words.iter().enumerate() {
            emit!(writer, "{declared}layout.words[{at}];");
        }
        find_tile(writer, self);
        find_place(writer, self);
        printer.invariants(writer, true);
        partials::open(writer, printer);
        let round = |zone| Round {
            pass: self,
            printer,
            zone,
        };
        round(Zone::Edge).declare_registers(writer);
        emit!(writer, "int next = first - {};", self.flow.lead_in);
        let mut stop = plus("end", self.flow.lag(self.flow.last));
        if self.rule.core.is_some() && self.rule.sweep.reduces() {
            let [tiles_y, tiles_x] = self.tiling.tiles;
            let tile = format!("(chunk * {tiles_y} + row) * {tiles_x} + column");
            stop = format!("is_patched && is_patched[{tile}] ? next : {stop}");
        }
        emit!(writer, "const int stop = {stop};");
        if self.rule.core.is_some() {
            round(Zone::Core).load_ahead(writer);
            unrolled_rounds(writer, round(Zone::Core), "");
        } else {
            find_borders(writer, self);
            along_z(writer, round(Zone::Edge));
        }
        partials::close(writer, printer);
        printer.finish(text, Vec::new())
    }
}

/// The prelude's name for a border.
fn kind(border: Border) -> &'static str {
    match border {
        Border::Fixed => "Fixed",
        Border::Periodic => "Periodic",
        _ => "Closed",
    }
}

fn types(writer: &mut Writer, pass: &Pass) {
    let (rule, Pipeline { lanes, threads, .. }) = (pass.rule, pass.pipeline);
    for (axis, name) in ["Z", "Y", "X"].into_iter().enumerate() {
        let swept = format!("{}, {}", kind(rule.borders[axis]), rule.counts[axis]);
        emit!(writer, "using {name} = Axis<{swept}>;");
        for (at, field) in rule.fields.iter().enumerate() {
            let [low, high] = field.bounds[axis];
            emit!(writer, "using {name}{at} = Axis<{swept}, {low}, {high}>;");
        }
    }
    // Tiles that overlap in y need the room in L2 for what they share.
    let evicts = pass.tiling.tiles[0] > 1;
    for (at, field) in rule.fields.iter().enumerate() {
        let (ty, pack, stride) = (
            c_type(field.ty),
            pass.tiling.pack(rule, at, lanes),
            field.strides[2],
        );
        emit!(
            writer,
            "using Row{at} = Row<{ty}, {lanes}, {pack}, {stride}, {evicts}>;
             using Slot{at} = Slot<{ty}, {lanes}, {threads}>;"
        );
        if rule.core.is_some() {
            let (border, count, ends) = (
                kind(rule.borders[2]),
                rule.counts[2],
                field.lanes_within(lanes),
            );
            emit!(
                writer,
                "using Lanes{at} = Axis<{border}, {count}, {}>;",
                list(ends)
            );
        }
    }
}

/// How each of [`Pass::words`] is declared, and then the address of the partials, if there are any.
fn words(pass: &Pass) -> Vec<String> {
    let mut words = vec!["const int planes = ".to_owned()];
    for cycle in pass.rule.cycles {
        let ghosts =
            |ArrayId(at): &_| format!("const char* __restrict__ const ghosts{at} = (const char*)");
        let older = |ArrayId(at): &_| format!("char* __restrict__ const older{at} = (char*)");
        words.extend(cycle.iter().map(ghosts));
        words.extend(cycle[..cycle.len() - 2].iter().map(older));
    }
    for ArrayId(at) in pass.rule.core.iter().flat_map(|core| &core.arrays) {
        words.push(format!("char* __restrict__ const newer{at} = (char*)"));
    }
    let flags = |_| "const int* const is_patched = (const int*)".into();
    words.extend(pass.rule.core.as_ref().map(flags));
    words.extend((pass.rule.sweep.reduces()).then(|| "const long long partials = ".into()));
    words
}

/// Defines `first`, `tile_y` and `tile_x`.
fn find_tile(writer: &mut Writer, pass: &Pass) {
    let (tiling, [tiles_y, tiles_x]) = (&pass.tiling, pass.tiling.tiles);
    let std::ops::Range { start, end } = tiling.inner(pass.rule, 1);
    let (inside, outside, tiles) = (end - start, tiles_x - (end - start), tiles_x * tiles_y);
    if tiles_y == 1 && inside > 0 && outside > 0 {
        // The slow tiles at the borders start first, so that none is left to run alone at the end.
        emit!(
            writer,
            "const unsigned slow = gridDim.x / {tiles_x} * {outside}, fast = blockIdx.x - slow;
             const unsigned chunk = blockIdx.x < slow ? blockIdx.x / {outside} : fast / {inside};
             const int row = 0, column = blockIdx.x < slow ? (blockIdx.x % {outside} + {end}) % {tiles_x} : fast % {inside} + {start};"
        );
    } else {
        emit!(
            writer,
            "const unsigned chunk = blockIdx.x / {tiles};
             const int row = blockIdx.x / {tiles_x} % {tiles_y}, column = blockIdx.x % {tiles_x};"
        );
    }
    let [height, width] = tiling.stored;
    let [above, before] = tiling.start.map(|start| -start);
    emit!(
        writer,
        "const int first = chunk * planes;
         const int tile_y = row * {height} - {above};
         const int tile_x = column * {width} - {before};"
    );
}

fn find_place(writer: &mut Writer, pass: &Pass) {
    let (
        tiling,
        Pipeline {
            lanes,
            rows,
            across,
            ..
        },
    ) = (&pass.tiling, pass.pipeline);
    let count = pass.rule.counts[0];
    let down = match pass.pipeline.threads / across {
        1 => "0".into(),
        _ => format!("threadIdx.x / {across} * {rows}"),
    };
    emit!(
        writer,
        "const int end = planes < {count} - first ? first + planes : {count};
         const int in_y = {down}, in_x = threadIdx.x % {across} * {lanes};
         const int y = tile_y + in_y, x = tile_x + in_x;"
    );
    // The outer tiles store their outer rims too, as far as those are part of the sweep.
    let is_stored = |axis: usize, cell: &str, tile: &str| {
        let (first, last) = (tiling.margin[axis], tiling.tiles[axis] - 1);
        let end = first + tiling.stored[axis];
        format!("({cell} >= {first} || {tile} == 0) && ({cell} < {end} || {tile} == {last})")
    };
    for row in 0..rows {
        let (along_x, along_y) = (
            is_stored(1, "in_x", "column"),
            is_stored(0, &plus("in_y", row), "row"),
        );
        let mut stores = format!("{along_x} && {along_y} && Y::has({})", plus("y", row));
        if pass.rule.core.is_some() {
            stores += " && X::has(x)";
        }
        emit!(writer, "const bool stores{row} = {stores};");
    }
    if pass.ghosts.shared_bytes > 0 {
        emit!(writer, "extern __shared__ Pack<char, 16> shared[];");
    }
    if pass.flow.slot_bytes > 0 {
        emit!(writer, "int half = 0;");
    }
}

/// Defines whether the tile and the thread lie inside the sweep, and whether that reads any of the thread's cells.
fn find_borders(writer: &mut Writer, pass: &Pass) {
    let last_x = pass.tiling.size[1] - 1;
    let [clear_y, clear_x] = [(0, "Y", "tile_y"), (1, "X", "tile_x")].map(|(axis, name, tile)| {
        let clearance = Tiling::clearance(pass.rule, axis);
        let [first, last] =
            [-clearance, pass.tiling.size[axis] - 1 + clearance].map(|by| plus(tile, by));
        format!("{name}::has({first}) && {name}::has({last})")
    });
    let [end_y, end_x] = [1, 2].map(|axis| pass.rule.counts[axis] + pass.rule.halo(axis, 1)[1]);
    emit!(
        writer,
        "const bool is_inside_x = X::has(tile_x) && X::has(tile_x + {last_x});
         const bool is_inside = {clear_x} && {clear_y};
         const bool is_read = y < {end_y} && x < {end_x};
         const bool has_all_lanes = X::has(x) && X::has({});",
        plus("x", pass.pipeline.lanes - 1)
    );
}

fn along_z(writer: &mut Writer, edge: Round) {
    let (pass, flow) = (edge.pass, &edge.pass.flow);
    edge.find_ghosts(writer);
    edge.load_ahead(writer);
    // Every plane that the rounds of one pass through an unrolled loop load, ask for or read.
    let (mut lowest, mut earliest) = (flow.lag(flow.last), 0);
    let clamps = i64::from(pass.rule.borders[0].is_closed());
    for (&(stage, _), [_, last_age]) in &flow.ages {
        lowest = lowest.max(flow.behind(stage) + last_age * clamps);
        earliest = earliest.min(flow.behind(stage));
    }
    let highest = flow.unrolled - 1 + pass.pipeline.reach() - earliest;
    let within = |margin: i64| match (pass.rule.loops[0], lowest + margin, highest + margin) {
        (Some(_), below, above) => format!(" && Z::has(next - {below}) && Z::has(next + {above})"),
        (None, ..) => String::new(),
    };
    emit!(writer, "#pragma unroll 1\nfor (;; ++next) {{");
    unrolled_rounds(
        writer,
        edge.in_zone(Zone::Inner),
        &format!(" && is_inside{}", within(0)),
    );
    if let Some(margin) = pass.tiling.rim_margin(pass.rule, pass.pipeline.rows) {
        unrolled_rounds(
            writer,
            edge.in_zone(Zone::Rim),
            &format!(" && !is_inside{}", within(margin)),
        );
    }
    writer.line("if (next >= stop) break;");
    writer.line("const int z = next, y = unknown(tile_y + in_y), x = unknown(tile_x + in_x);");
    edge.print(writer);
    writer.close(1);
}

/// A loop that runs up to the last round, and as long as what `also` adds to its condition holds.
fn unrolled_rounds(writer: &mut Writer, round: Round, also: &str) {
    let unrolled = round.pass.flow.unrolled;
    emit!(
        writer,
        "#pragma unroll 1
         for (; next < stop{also}; next += {unrolled}) {{
             #pragma unroll
             for (int round = 0; round < {unrolled}; ++round) {{
                 const int z = next + round;"
    );
    round.print(writer);
    writer.close(2);
}
