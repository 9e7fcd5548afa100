//! The code of a fused pass: the thread's place, its registers, and the loop along z.
//!
//! The loop has a body for each [`Zone`], all on the same registers.

use kernroof_ir::{ArrayId, Variable};

use super::round::{Round, Zone};
use super::{Pass, Pipeline};
use crate::expression::{Dialect, Printer, c_type};
use crate::gpu::open_kernel;
use crate::indexing::{self, Parameter};
use crate::writer::{Writer, emit, linear};
use crate::{Program, names};

pub(super) fn program(pass: &Pass) -> Program {
    let (sweep, pipeline) = (pass.rule.sweep, pass.pipeline);
    let printer = Printer::new(Dialect::Cuda, sweep);
    let mut writer = printer.start(pipeline);
    writer.line(include_str!("../prelude.cu").trim_end());
    writer.line(include_str!("prelude.cu").trim_end());
    types(&mut writer, pass);
    let mut parameters = indexing::data_parameters(sweep);
    parameters.push(Parameter {
        ty: "const Layout".into(),
        name: "layout".into(),
    });
    let bounds = format!("{}, {}", pipeline.threads, pipeline.resident_blocks);
    open_kernel(&mut writer, sweep, &bounds, &parameters);
    unpack_words(&mut writer, pass);
    find_place(&mut writer, pass);
    printer.invariants(&mut writer, |variable| match variable {
        Variable::Extent(array, axis) => sweep.placement.layout(array).shape[axis].to_string(),
        _ => names::variable(printer.kernel, variable),
    });
    let round = |zone| Round {
        pass,
        printer,
        zone,
    };
    round(Zone::Edge).declare_registers(&mut writer);
    along_z(
        &mut writer,
        pass,
        [Zone::Inner, Zone::Rim, Zone::Edge].map(round),
    );
    Program {
        source: writer.finish(),
        entry: names::entry(printer.kernel),
        layout_words: Vec::new(),
    }
}

fn types(writer: &mut Writer, pass: &Pass) {
    let (rule, Pipeline { lanes, threads, .. }) = (pass.rule, pass.pipeline);
    for (axis, name) in ["Z", "Y", "X"].into_iter().enumerate() {
        let (border, count) = (rule.borders[axis], rule.counts[axis]);
        emit!(writer, "using {name} = Axis<{border:?}, {count}>;");
        for (at, field) in rule.fields.iter().enumerate() {
            let [low, high] = field.bounds[axis];
            emit!(
                writer,
                "using {name}{at} = Axis<{border:?}, {count}, {low}, {high}>;"
            );
        }
    }
    // Tiles that overlap in y need the room in L2 for what they share.
    let evicts = pass.tiling.tiles[0] > 1;
    for (at, field) in rule.fields.iter().enumerate() {
        let (ty, pack) = (c_type(field.ty), pass.tiling.pack(rule, at, lanes));
        emit!(
            writer,
            "using Row{at} = Row<{ty}, {lanes}, {pack}, {}, {evicts}>;",
            field.strides[2]
        );
        emit!(writer, "using Slot{at} = Slot<{ty}, {lanes}, {threads}>;");
    }
    let words = Pass::words(rule.cycles, 0, |_| 0, |_| 0).len();
    emit!(writer, "struct Layout {{ long long words[{words}]; }};");
}

/// In the order of [`Pass::words`].
fn unpack_words(writer: &mut Writer, pass: &Pass) {
    emit!(writer, "const int planes = layout.words[0];");
    let mut at = 1..;
    for cycle in pass.rule.cycles {
        for (ArrayId(array), at) in cycle.iter().zip(&mut at) {
            emit!(
                writer,
                "const char* __restrict__ const ghosts{array} = (const char*)layout.words[{at}];"
            );
        }
        for (ArrayId(array), at) in cycle[..cycle.len() - 2].iter().zip(&mut at) {
            emit!(
                writer,
                "char* __restrict__ const older{array} = (char*)layout.words[{at}];"
            );
        }
    }
}

/// Defines `first`, `tile_y` and `tile_x`.
fn find_tile(writer: &mut Writer, pass: &Pass) {
    let (tiling, [tiles_y, tiles_x]) = (&pass.tiling, pass.tiling.tiles);
    let inner = tiling.inner(pass.rule, 1);
    let (inside, outside) = (inner.end - inner.start, tiles_x - (inner.end - inner.start));
    if tiles_y == 1 && inside > 0 && outside > 0 {
        // The slow tiles at the borders start first, so that none is left to run alone at the end.
        emit!(
            writer,
            "const unsigned slow = gridDim.x / {tiles_x} * {outside}, fast = blockIdx.x - slow;"
        );
        emit!(
            writer,
            "const unsigned chunk = blockIdx.x < slow ? blockIdx.x / {outside} : fast / {inside};"
        );
        emit!(
            writer,
            "const int row = 0, column = blockIdx.x < slow ? (blockIdx.x % {outside} + {}) % {tiles_x} : fast % {inside} + {};",
            inner.end,
            inner.start
        );
    } else {
        emit!(
            writer,
            "const unsigned chunk = blockIdx.x / {};",
            tiles_x * tiles_y
        );
        emit!(
            writer,
            "const int row = blockIdx.x / {tiles_x} % {tiles_y}, column = blockIdx.x % {tiles_x};"
        );
    }
    emit!(writer, "const int first = chunk * planes;");
    emit!(
        writer,
        "const int tile_y = row * {} - {};",
        tiling.stored[0],
        tiling.margin[0]
    );
    emit!(
        writer,
        "const int tile_x = column * {} - {};",
        tiling.stored[1],
        tiling.margin[1] + tiling.lead
    );
}

fn find_place(writer: &mut Writer, pass: &Pass) {
    let (tiling, [margin_y, margin_x]) = (&pass.tiling, pass.tiling.margin);
    let Pipeline {
        lanes,
        rows,
        across,
        threads,
        ..
    } = pass.pipeline;
    find_tile(writer, pass);
    emit!(
        writer,
        "const int end = planes < {0} - first ? first + planes : {0};",
        pass.rule.counts[0]
    );
    let down = if threads > across {
        format!("threadIdx.x / {across} * {rows}")
    } else {
        "0".into()
    };
    emit!(
        writer,
        "const int in_y = {down}, in_x = threadIdx.x % {across} * {lanes};"
    );
    emit!(writer, "const int y = tile_y + in_y, x = tile_x + in_x;");
    emit!(
        writer,
        "const bool is_inside_x = X::has(tile_x) && X::has(tile_x + {});",
        tiling.size[1] - 1
    );
    emit!(
        writer,
        "const bool is_inside = is_inside_x && Y::has(tile_y) && Y::has(tile_y + {});",
        tiling.size[0] - 1
    );
    emit!(writer, "unsigned outside = 0;");
    emit!(
        writer,
        "for (int cell = 0; cell < {}; ++cell) {{",
        rows * lanes
    );
    emit!(
        writer,
        "if (!Y::has(y + cell / {lanes}) || !X::has(x + cell % {lanes})) outside |= 1u << cell;"
    );
    writer.close(1);
    emit!(writer, "outside = unknown(outside);");
    for row in 0..rows {
        emit!(
            writer,
            "const bool stores{row} = (unsigned)(in_x - {margin_x}) < {} && (unsigned)({}) < {};",
            tiling.stored[1],
            linear([("in_y", 1)], row - margin_y),
            tiling.stored[0]
        );
    }
    if pass.flow.slots(pass.rule, pass.pipeline).1 > 0 {
        emit!(writer, "extern __shared__ Pack<char, 16> shared[];");
        emit!(writer, "int half = 0;");
    }
}

fn along_z(writer: &mut Writer, pass: &Pass, [inner, rim, edge]: [Round; 3]) {
    let (flow, pipeline) = (&pass.flow, pass.pipeline);
    emit!(writer, "int next = first - {};", flow.lead_in);
    emit!(
        writer,
        "const int stop = end + {};",
        pipeline.depth * flow.lag
    );
    edge.load_ahead(writer);
    // Every plane that the rounds of one pass through an unrolled loop load, ask for or read.
    let stages = || (flow.ages.iter()).map(|(&(stage, _), ages)| (flow.behind(stage), ages[1]));
    let lowest = stages()
        .map(|(behind, age)| behind + age)
        .fold(pipeline.depth * flow.lag, i64::max);
    let highest = flow.unrolled - 1 + edge.reach() - stages().map(|it| it.0).fold(0, i64::min);
    let within = |margin: i64| match pass.rule.loops[0] {
        Some(_) => format!(
            " && Z::has(next - {}) && Z::has(next + {})",
            lowest + margin,
            highest + margin
        ),
        None => String::new(),
    };
    let margin = pass.tiling.rim_margin(pass.rule);
    let rim = margin.map(|it| (rim, format!("!is_inside{}", within(it))));
    let inside = format!("is_inside{}", within(0));
    emit!(writer, "#pragma unroll 1");
    emit!(writer, "for (;; ++next) {{");
    for (round, condition) in [(inner, inside)].into_iter().chain(rim) {
        emit!(writer, "#pragma unroll 1");
        emit!(
            writer,
            "for (; next < stop && {condition}; next += {}) {{",
            flow.unrolled
        );
        emit!(writer, "#pragma unroll");
        emit!(
            writer,
            "for (int round = 0; round < {}; ++round) {{",
            flow.unrolled
        );
        emit!(writer, "const int z = next + round;");
        round.print(writer);
        writer.close(2);
    }
    emit!(writer, "if (next >= stop) break;");
    emit!(
        writer,
        "const int z = next, y = unknown(tile_y + in_y), x = unknown(tile_x + in_x);"
    );
    edge.print(writer);
}
