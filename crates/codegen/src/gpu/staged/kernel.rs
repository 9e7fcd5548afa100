//! The code of patches. It carries out a table of orders, and so serves passes of any depth and cut.

use kernroof_ir::{
    Affine, ArrayId, Body, Border, LoopId, Nest, Placement, ScalarId, ValueId, Variable,
};

use super::cover::Patching;
use super::passes::{MOST_DEPTH, Passes};
use super::patch::Task;
use super::step::{Cells, Stage, Step, Tape};
use crate::expression::{Dialect, Generated, Printer, c_type};
use crate::gpu::launch::open_kernel;
use crate::gpu::partials;
use crate::names;
use crate::plain::PlainCell;
use crate::shell::Shell;
use crate::sweep::Sweep;
use crate::writer::{Writer, emit, linear, list};

/// The threads that have to fit a multiprocessor, which limits the registers.
const RESIDENT_THREADS: i64 = 768;
const DIRECTIONS: [&str; 3] = ["z", "y", "x"];

impl Passes {
    /// The code. Its words are the address of the table, that of the other copy of each
    /// [kept](Self::kept) array, and the varying scalars of each of [`MOST_DEPTH`] steps. That of the
    /// partials follows, if there are any.
    pub fn generate(&self, Patching { threads, .. }: Patching) -> Generated {
        self.with_sweep(|sweep, starts| {
            let printer = Printer::new(Dialect::Cuda, sweep);
            let mut text = printer.start(format!("patches of {threads} threads"));
            let (writer, step) = (&mut text, &self.step);
            self.open(writer, printer, threads);
            for (at, stage) in step.stages.iter().enumerate() {
                let code = StageCode {
                    step,
                    stage,
                    printer,
                };
                emit!(writer, "case {}: {{", Task::Stage(at).number(step));
                code.print(writer, starts[at]..starts[at + 1], threads);
            }
            let is_taped = |array| step.tape(array).is_some() && sweep.body().writes(array);
            let is_framed = |&array: &ArrayId| step.origins[array.0].is_some() && !is_taped(array);
            for array in sweep.arrays().filter(is_framed) {
                self.copy(writer, Task::Load(array));
            }
            for &array in self.kept() {
                self.copy(writer, Task::Store(array));
            }
            partials::close(writer, printer);
            printer.finish(text, Vec::new())
        })
    }

    /// Calls `then` with the bodies of all stages as one, and where each of them starts and the last ends.
    pub fn with_sweep<T>(&self, then: impl FnOnce(&Sweep, &[usize]) -> T) -> T {
        let (step, loops, body) = (&self.step, Vec::new(), Body::default());
        let (empty, mut starts) = (Nest { loops, body }, vec![0]);
        let mut all = empty.clone();
        for stage in &step.stages {
            all.body.append(&stage.body_at_borders(&step.kernel));
            starts.push(all.body.len());
        }
        let placement = Placement::new(&step.kernel, &empty, &step.layouts, &step.scalars);
        let placement = placement.expect("it has no access").with_nest(&all);
        then(&Sweep::in_order(placement), &starts)
    }

    /// Opens the kernel, the loop over its orders and the choice of their task.
    fn open(&self, writer: &mut Writer, printer: Printer, threads: i64) {
        let (step, kept) = (&self.step, self.kept());
        writer.line(include_str!("../prelude.cu").trim_end());
        writer.line(include_str!("prelude.cu").trim_end());
        Shell::prelude(writer, Dialect::Cuda);
        partials::prelude(writer, printer);
        let (before, varying) = (1 + kept.len(), step.varying.len());
        let (words, reduces) = (
            before + MOST_DEPTH as usize * varying,
            printer.body.reduces(),
        );
        let bounds = list([threads, (RESIDENT_THREADS / threads).max(1)]);
        open_kernel(writer, printer, &bounds, words + usize::from(reduces));
        if reduces {
            emit!(writer, "const long long partials = layout.words[{words}];");
            partials::open(writer, printer);
        }
        let y = if step.order.len() == 3 {
            "column / plane.pitch"
        } else {
            "0"
        };
        for (word, ArrayId(at)) in (1..).zip(kept) {
            emit!(
                writer,
                "char* __restrict__ const newer{at} = (char*)layout.words[{word}];"
            );
        }
        emit!(
            writer,
            "extern __shared__ Pack<char, 16> shared[];
             const Patch patch = ((const Patch*)layout.words[0])[blockIdx.x];
             #pragma unroll 1
             for (int at = threadIdx.x; at < patch.length; at += {threads}) shared[at] = ((const Pack<char, 16>*)layout.words[0])[patch.begin + at];
             __syncthreads();
             const Plane plane = *(const Plane*)shared;
             const int group = threadIdx.x / plane.columns, column = threadIdx.x - group * plane.columns;
             const int y = {y}, x = column - y * plane.pitch;
             // A thread that is left over has no column in any order.
             const int lane = group < plane.groups ? x : -1;
             #pragma unroll 1
             for (int at = 1; at < patch.length;) {{
                 const Order order = *(const Order*)(shared + at);
                 const Frame* const frames = (const Frame*)(shared + at + sizeof(Order) / 16);
                 const int first_z = patch.z + order.z, first_y = patch.y + order.y, first_x = patch.x + order.x;
                 const unsigned down = y - order.top, across = lane - order.left;
                 at += order.length;
                 if (order.waits) wait_for_all();
                 if (order.task >= 0 && (down >= order.rows || across >= order.cells)) continue;"
        );
        for (word, &scalar @ ScalarId(at)) in (before..).zip(&step.varying) {
            let (ty, name) = (
                c_type(step.kernel.scalars[at].ty),
                names::scalar(&step.kernel, scalar),
            );
            let word = format!("layout.words[{word} + {varying} * order.step]");
            emit!(writer, "const {ty} {name} = from_word<{ty}>({word});");
        }
        emit!(writer, "switch (order.task) {{");
    }

    /// The case that copies all components of some cells, into a frame or out of it.
    fn copy(&self, writer: &mut Writer, task: Task) {
        let (Task::Load(array) | Task::Store(array)) = task else {
            return;
        };
        let (step, axes) = (&self.step, self.step.order.len());
        emit!(writer, "case {}: {{", task.number(step));
        emit!(writer, "const Frame frame{} = frames[0];", array.0);
        open_cells(writer, step, [1; 3]);
        let origin = step.origins[array.0].unwrap_or_default();
        let index = |axis: usize| linear([(format!("i{axis}"), 1)], -origin[axis]);
        let mut subscripts = Vec::from_iter((0..axes).map(index));
        for (at, length) in step.component_shape(array).iter().enumerate() {
            emit!(
                writer,
                "for (long long c{at} = 0; c{at} < {length}; ++c{at}) {{"
            );
            subscripts.push(format!("c{at}"));
        }
        let (ty, near) = (
            c_type(step.kernel.arrays[array.0].element),
            in_frame(step, array, &subscripts),
        );
        if task == Task::Load(array) {
            let far = in_memory(step, &names::array(&step.kernel, array), array, &subscripts);
            emit!(writer, "fetch<{ty}>({near}, {far});");
        } else {
            let far = in_memory(step, &format!("newer{}", array.0), array, &subscripts);
            emit!(writer, "*({ty}*)({far}) = *(const {ty}*)({near});");
        }
        close_case(writer);
    }
}

/// Opens the loop over a thread's cells of an order, which lie so many `steps` apart, and defines the counters.
fn open_cells(writer: &mut Writer, step: &Step, steps: [i64; 3]) {
    let [z, y, x] = step.along().map(|axis| steps[axis]);
    for (distance, step) in [("down", y), ("across", x)] {
        if step > 1 {
            emit!(writer, "if ({distance} % {step}) break;");
        }
    }
    let [first, next] = ["group", "plane.groups"].map(|groups| linear([(groups, z)], 0));
    emit!(
        writer,
        "#pragma unroll 1\nfor (int z = {first}; z < order.count; z += {next}) {{"
    );
    for (axis, direction) in directions(step) {
        emit!(
            writer,
            "const long long i{axis} = first_{direction} + {direction};"
        );
    }
}

/// The kernel, the loop over orders and the switch stay open.
fn close_case(writer: &mut Writer) {
    writer.close_to(4);
    emit!(writer, "break;\n}}");
}

/// Each axis of the grid, with its name.
fn directions(step: &Step) -> impl Iterator<Item = (usize, &'static str)> {
    let named = step.along().into_iter().zip(DIRECTIONS);
    named.filter(|&(axis, _)| axis < step.order.len())
}

/// The address of an element in shared memory.
fn in_frame(step: &Step, array: ArrayId, subscripts: &[String]) -> String {
    let (frame, origin) = (
        format!("frame{}", array.0),
        step.origins[array.0].unwrap_or_default(),
    );
    let mut terms = vec![format!("{frame}.start")];
    for (axis, direction) in directions(step) {
        let stride = match direction {
            "z" => "plane.columns * ",
            "y" => "plane.pitch * ",
            _ => "",
        };
        let (position, size) = (
            linear([(&subscripts[axis], 1)], origin[axis]),
            step.size(array),
        );
        terms.push(format!(
            "((int)({position}) - first_{direction}) * ({stride}{size})"
        ));
    }
    let mut inner = step.components(array);
    for (subscript, length) in subscripts[step.order.len()..]
        .iter()
        .zip(step.component_shape(array))
    {
        inner /= length;
        terms.push(format!("(int)({subscript}) * {inner} * {frame}.component"));
    }
    format!("(char*)shared + ({})", terms.join(" + "))
}

/// That of an element in the copy of an array that starts at `start`.
fn in_memory(step: &Step, start: &str, array: ArrayId, subscripts: &[String]) -> String {
    let terms = subscripts.iter().map(|own| format!("(long long)({own})"));
    let offset = linear(terms.zip(step.layouts[array.0].strides.iter().copied()), 0);
    match step.tape(array) {
        Some(Tape { stride, .. }) => format!("{start} + ({offset} + order.step * {stride}LL)"),
        None => format!("{start} + ({offset})"),
    }
}

/// The case of one stage.
struct StageCode<'a> {
    step: &'a Step,
    stage: &'a Stage,
    printer: Printer<'a>,
}

impl StageCode<'_> {
    /// Its instructions are these `values` of the printer's body.
    fn print(&self, writer: &mut Writer, values: std::ops::Range<usize>, threads: i64) {
        let (arrays, printer) = (self.stage.arrays(), self.printer);
        for (at, ArrayId(array)) in arrays.iter().enumerate() {
            emit!(writer, "const Frame frame{array} = frames[{at}];");
        }
        printer.invariants_among(writer, true, values.clone());
        if let Cells::Swept { .. } = self.stage.cells {
            open_cells(writer, self.step, self.stage.steps());
        } else {
            emit!(
                writer,
                "#pragma unroll 1
                 for (int item = threadIdx.x; item < order.count; item += {threads}) {{
                     const long long i0 = ((const int*)(frames + {}))[item];",
                arrays.len()
            );
        }
        let mut hooks = PlainCell {
            printer,
            address: &|at| self.address(at, &arrays),
            is_volatile: false,
            take_terms: |_, _| {},
        };
        printer.walk_only(writer, &mut hooks, |value| values.contains(&value.0));
        partials::take_among(writer, printer, &[Default::default()], values);
        close_case(writer);
    }

    /// Where an instruction loads or stores. The `framed` arrays are in shared memory.
    fn address(&self, at: ValueId, framed: &[ArrayId]) -> String {
        let op = &self.printer.body[at].op;
        let array = op.array().expect("it loads or stores");
        let is_framed = framed.contains(&array);
        let direct = op.access().into_iter().flat_map(|own| &own.subscripts);
        let indirect = op.site().into_iter().flat_map(|own| &own.subscripts);
        let mut subscripts = Vec::from_iter(direct.map(|own| self.subscript(own, is_framed)));
        subscripts.extend(indirect.map(|&index| self.printer.name(index, "")));
        if is_framed {
            return in_frame(self.step, array, &subscripts);
        }
        let start = names::array(&self.step.kernel, array);
        in_memory(self.step, &start, array, &subscripts)
    }

    /// With the stage's borders. A frame runs on around a ring by itself.
    fn subscript(&self, subscript: &Affine, is_framed: bool) -> String {
        let name = |along| names::variable(&self.step.kernel, Variable::Counter(along));
        let (counters, offset) = (subscript.counters(), self.step.offset(subscript));
        let index = linear(counters.map(|(along, slope)| (name(along), slope)), offset);
        let Some((LoopId(axis), _)) = subscript.counters().next().filter(|_| offset != 0) else {
            return index;
        };
        let (border, [first, end]) = (self.stage.border(axis), self.stage.bounds().0[axis]);
        let is_far = border == Border::Periodic || offset.abs() >= end - first;
        match Shell::mapping(border, is_far) {
            Some(function) if border.is_closed() || !is_framed => {
                format!("{function}({index}, {first}, {})", end - first)
            }
            _ => index,
        }
    }
}
