//! What a kernel call costs on the CPU before it has done any work.

use kernroof_ir::{
    Access, Array, ArrayId, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest, Op, Type, Variable,
};
use kernroof_runtime::{Arguments, Executable, Place, threads};
use kernroof_timing::Options;
use kernroof_units::Seconds;

use crate::best::shortest_time;
use crate::error::Result;

/// The shortest time of a call on an empty array, and of handing the other threads nothing.
pub(super) fn overhead(threads: usize) -> Result<Seconds> {
    let executable = Executable::new(fill(), Default::default());
    let arguments = Arguments {
        layouts: vec![Layout::row_major(0, &[0], size_of::<i64>())],
        scalars: Vec::new(),
        place: Place::Host,
    };
    let call = || {
        threads::run(threads, &|_| ());
        // SAFETY: the array has no elements, so no memory is touched.
        Ok(unsafe { executable.run(&arguments) }?)
    };
    shortest_time(call, Options::cpu())
}

fn fill() -> Kernel {
    let element = Access {
        array: ArrayId(0),
        subscripts: vec![Variable::Counter(LoopId(0)).into()],
    };
    let mut body = Builder::default();
    let one = body.integer(Type::Int64, 1);
    body.add(Op::Store(element, one), Type::Int64);
    Kernel {
        name: "overhead".into(),
        arrays: vec![Array {
            name: "element".into(),
            member: None,
            is_complex: false,
            element: Type::Int64,
            shape: vec![Extent::Any],
            strides: None,
        }],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: vec![Loop {
                start: 0.into(),
                stop: Variable::Extent(ArrayId(0), 0).into(),
                step: 1,
            }],
            body: body.finish(),
        }],
    }
}
