//! A pass of a reduction along axes, with a *team* of threads for each chunk.
//!
//! A team is one thread where neighbouring chunks lie side by side in memory, and up to a warp where a
//! chunk's own terms do. It takes a *group* of terms at a time, so that several loads are in flight, and
//! keeps the branches of the tree that wait for their neighbours in registers.

use kernroof_ir::{BoundsError, LoopId, Placement};

use super::launch::Grid;
use super::plain::{THREADS, open_with_words};
use crate::axis_passes::{AxisPass, AxisPasses, Terms};
use crate::expression::{Dialect, Generated, Printer, c_type};
use crate::indexing;
use crate::plain::PlainCell;
use crate::reduce::{combine, define_functions, identity};
use crate::sweep::divide_up;
use crate::writer::{Writer, emit, list};

/// The terms that a thread has of each group. A body of more than this weight is not repeated for them.
const TERMS: i64 = 8;
const LIGHT_BODY: usize = 1000;
const WARP: i64 = 32;
/// The groups in a chunk: few enough for the registers, and enough to leave few partials.
const GROUPS: [i64; 2] = [8, 64];
/// Chunks shrink until there are so many threads, which fill a large GPU twice.
const ENOUGH_THREADS: i64 = 1 << 19;

/// Generates a placed nest that reduces along axes, and has cells.
pub fn axis_passes(placement: &Placement) -> Result<AxisPasses<(Generated, Grid)>, BoundsError> {
    AxisPasses::new(placement, chunk, generate)
}

fn team(terms: &Terms) -> i64 {
    let inner = terms.sweep.order.iter().rev();
    let inner = inner.take_while(|&&own| own != terms.along);
    let side_by_side: i64 = inner.map(|&own| terms.count(own)).product();
    if side_by_side >= TERMS {
        return 1;
    }
    (terms.whole_chunk() / TERMS).clamp(1, WARP)
}

fn chunk(terms: &Terms) -> i64 {
    let (group, cells) = (team(terms) * TERMS, terms.sweep.placement.cells() as i64);
    let wanted = (cells / TERMS / ENOUGH_THREADS).clamp(GROUPS[0], GROUPS[1]);
    // A second launch costs more than twice the groups do.
    let groups = (terms.whole_chunk() / group).max(1);
    group
        * if groups <= 2 * wanted {
            groups
        } else {
            1 << wanted.ilog2()
        }
}

fn generate(pass: &AxisPass) -> (Generated, Grid) {
    let (sweep, team) = (pass.terms.sweep, team(&pass.terms));
    let printer = Printer::new(Dialect::Cuda, sweep);
    let mut text = printer.start(format!("chunks of {} terms, pair by pair", pass.chunk));
    let writer = &mut text;
    define_functions(writer, printer);
    let (counts, mut words) = (pass.counts(), pass.words());
    let chunks: i64 = counts.iter().product();
    words.push(("chunks".into(), chunks));
    let loops = sweep.order.iter().zip(counts);
    words.extend(loops.map(|(own, count)| (format!("parts{}", own.0), count)));
    let layout_words = open_with_words(writer, printer, words, &[]);
    locate_chunk(writer, pass, team, chunks);

    let levels = (pass.chunk / team / TERMS).ilog2() + 1;
    let reductions = || printer.body.reductions().enumerate();
    for (at, reduce) in reductions() {
        emit!(writer, "{} levels{at}[{levels}];", c_type(reduce.ty));
    }
    emit!(
        writer,
        "#pragma unroll 1\nfor (int group = 0; group < groups; ++group) {{"
    );
    compute_group(writer, pass, printer, team);
    for (at, reduce) in reductions() {
        pair_group(writer, &format!("terms{at}"), &combine(reduce), team);
        emit!(
            writer,
            "#pragma unroll
             for (int level = 0; level < {levels}; ++level) {{
                 const int below = (1 << level) - 1;
                 if ((group & below) != below) continue;
                 if (group >> level & 1) terms{at}[0] = {}(levels{at}[level], terms{at}[0]);
                 else levels{at}[level] = terms{at}[0];
             }}",
            combine(reduce)
        );
    }
    writer.close(1);
    emit!(writer, "if (lane == 0 && chunk < chunks) {{");
    store_totals(writer, pass, printer, levels);
    let blocks = ((chunks * team) as u64).div_ceil(THREADS.into());
    let grid = Grid::linear(blocks as i64, THREADS.into());
    (printer.finish(text, layout_words), grid)
}

/// Defines the counters of the other loops, and the `start`, `length` and `groups` of the thread's chunk.
/// Threads beyond the last chunk compute that one again, since whole warps exchange values.
fn locate_chunk(writer: &mut Writer, pass: &AxisPass, team: i64, chunks: i64) {
    let (along @ LoopId(reduced), size) = (pass.terms.along, pass.chunk);
    // Dividing 64 bits takes several times as long.
    let number = if chunks < 1 << 32 {
        "unsigned"
    } else {
        "long long"
    };
    emit!(
        writer,
        "const long long chunk = ((unsigned long long)blockIdx.x * blockDim.x + threadIdx.x) / {team};
         const int lane = threadIdx.x % {team};
         {number} rest = chunk < chunks ? chunk : chunks - 1;"
    );
    for (depth, &own @ LoopId(at)) in pass.terms.sweep.order.iter().enumerate().rev() {
        if depth == 0 {
            emit!(writer, "const long long n{at} = rest;");
        } else {
            emit!(
                writer,
                "const long long n{at} = rest % ({number})parts{at};
                 rest /= ({number})parts{at};"
            );
        }
        if own != along {
            writer.line(&indexing::counter(own, &format!("n{at}")));
        }
    }
    let group = team * TERMS;
    let groups = match size / group {
        1 => "1".to_owned(),
        _ => format!("(length + {group} - 1) / {group}"),
    };
    emit!(
        writer,
        "const long long start = n{reduced} * {size};
         const int length = count{reduced} - start < {size} ? count{reduced} - start : {size};
         const int groups = {groups};"
    );
}

/// The thread's `terms`. Those beyond the chunk repeat its last cell, so that no load waits for a test.
fn compute_group(writer: &mut Writer, pass: &AxisPass, printer: Printer, team: i64) {
    let (body, sweep) = (printer.body, printer.sweep);
    for (at, reduce) in body.reductions().enumerate() {
        let neutral = list(vec![identity(printer, reduce); TERMS as usize]);
        emit!(
            writer,
            "{} terms{at}[{TERMS}] = {{{neutral}}};",
            c_type(reduce.ty)
        );
    }
    let used = divide_up(pass.terms.count(pass.terms.along), team).min(TERMS);
    let unrolled = if body.weight() <= LIGHT_BODY { used } else { 1 };
    emit!(
        writer,
        "#pragma unroll {unrolled}
         for (int term = 0; term < {used}; ++term) {{
             const int at = (group * {TERMS} + term) * {team} + lane;"
    );
    let inside = "(start + (at < length ? at : length - 1))";
    writer.line(&indexing::counter(pass.terms.along, inside));
    let address = |value| {
        let access = body[value].op.access();
        access.map_or_else(String::new, |access| indexing::address(sweep, access))
    };
    let mut hooks = PlainCell {
        printer,
        address: &address,
        is_volatile: false,
        take_terms: |writer, printer| {
            for (at, reduce) in printer.body.reductions().enumerate() {
                let (term, neutral) = (printer.name(reduce.term, ""), identity(printer, reduce));
                emit!(
                    writer,
                    "terms{at}[term] = at < length ? {term} : {neutral};"
                );
            }
        },
    };
    printer.walk(writer, &mut hooks);
    writer.close(1);
}

/// Leaves the total of the team's `terms` in the first of each thread.
///
/// Neighbouring terms lie in neighbouring lanes. Two lanes that pair theirs share the work: one keeps the
/// even terms and one the odd. So the lanes come to stand for terms, and are paired a second time for those.
fn pair_group(writer: &mut Writer, terms: &str, combine: &str, team: i64) {
    let powers = |from: i64, to: i64| (from.ilog2()..to.ilog2()).map(|power| 1 << power);
    let exchanged = |value: &str, bit: i64| format!("__shfl_xor_sync(0xffffffff, {value}, {bit})");
    let shared = team.min(TERMS);
    for bit in powers(1, shared) {
        for at in 0..TERMS / bit / 2 {
            let [even, odd] = [0, 1].map(|which| format!("{terms}[{}]", 2 * at + which));
            let other = exchanged(&format!("lane & {bit} ? {even} : {odd}"), bit);
            emit!(
                writer,
                "{terms}[{at}] = {combine}(lane & {bit} ? {odd} : {even}, {other});"
            );
        }
    }
    let left = TERMS / shared;
    for bit in powers(shared, team).chain(powers(1, shared)) {
        for own in (0..left).map(|at| format!("{terms}[{at}]")) {
            emit!(
                writer,
                "{own} = {combine}({own}, {});",
                exchanged(&own, bit)
            );
        }
    }
    for distance in powers(1, left) {
        for at in (0..left).step_by(2 * distance as usize) {
            let other = at + distance;
            emit!(
                writer,
                "{terms}[{at}] = {combine}({terms}[{at}], {terms}[{other}]);"
            );
        }
    }
}

fn store_totals(writer: &mut Writer, pass: &AxisPass, printer: Printer, levels: u32) {
    for (at, reduce) in printer.body.reductions().enumerate() {
        let (ty, name, neutral) = (
            c_type(reduce.ty),
            combine(reduce),
            identity(printer, reduce),
        );
        emit!(
            writer,
            "{ty} total{at} = {neutral};
             #pragma unroll
             for (int level = 0; level < {levels}; ++level) {{
                 if (groups >> level & 1) total{at} = {name}(levels{at}[level], total{at});
             }}
             char* const place{at} = {};",
            pass.target(printer, at, reduce)
        );
        let total = format!("total{at}");
        if printer.sweep.is_aligned() {
            let element = format!("*({ty}*)place{at}");
            emit!(
                writer,
                "{element} = {};",
                pass.new_value(reduce, &element, &total)
            );
        } else {
            let new = pass.new_value(reduce, &format!("read_bytes<{ty}>(place{at})"), &total);
            emit!(writer, "write_bytes<{ty}>(place{at}, {new});");
        }
    }
}
