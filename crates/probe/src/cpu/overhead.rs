//! What a kernel call costs on the CPU before it has done any work.

use kernroof_ir::{
    Access, Array, ArrayId, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest, Op, Type, Variable,
};
use kernroof_runtime::{Arguments, Executable, Place, threads};
use kernroof_timing::Options;
use kernroof_units::Seconds;

use crate::error::Result;
use crate::shortest_time;

/// The shortest time of a call that writes one element, and hands the other threads nothing.
pub(crate) fn overhead(threads: usize) -> Result<Seconds> {
    let executable = Executable::new(one_store(), Default::default());
    let mut element = 0i64;
    let address = (&raw mut element).expose_provenance() as u64;
    let arguments = Arguments {
        layouts: vec![Layout::row_major(address, &[1], size_of::<i64>())],
        scalars: Vec::new(),
        place: Place::Host,
    };
    let call = || {
        threads::run(threads, &|_| ());
        // SAFETY: the layout is that of `element`, which nothing else uses.
        Ok(unsafe { executable.run(&arguments) }?)
    };
    shortest_time(call, Options::cpu())
}

fn one_store() -> Kernel {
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
            element: Type::Int64,
            shape: vec![Extent::Any],
            strides: None,
        }],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: vec![Loop {
                start: 0.into(),
                stop: 1.into(),
                step: 1,
            }],
            body: body.finish(),
        }],
    }
}
