//! The probes on real devices. Rates vary, so these check what holds for every machine.

use kernroof_cuda::Device;
use kernroof_machine::{Machine, Processor};
use kernroof_probe::{Reuse, probe_cpu, probe_gpu};
use kernroof_timing::OtherProfiler;

fn assert_consistent(machine: &Machine) {
    eprintln!("{machine:#?}");
    assert!(machine.is_plausible());
    for (inner, outer) in machine.levels().zip(machine.levels().skip(1)) {
        assert!(inner.working_set < outer.working_set);
        assert_eq!(inner.at_least(outer), *inner);
    }
}

#[test]
fn the_cpu_is_measured_once_for_each_number_of_threads() {
    for threads in [1, 2] {
        let first = probe_cpu(threads, Reuse::Any).unwrap();
        assert_consistent(&first);
        assert_eq!(first.processor, Processor::Cpu { threads });
        let second = probe_cpu(threads, Reuse::Any).unwrap();
        assert_eq!((second.memory, second.peaks), (first.memory, first.peaks));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_stays_below_its_nominal_bandwidth_needing_gpu() {
    let context = Device::get(0).unwrap().primary_context().unwrap();
    let machine = probe_gpu(context, OtherProfiler::Unknown, Reuse::Recent).unwrap();
    assert_consistent(&machine);
    if let Processor::Gpu {
        nominal_bandwidth: Some(nominal),
        ..
    } = machine.processor
    {
        let memory = machine.memory;
        for rate in [memory.read, memory.write, memory.copy, memory.update] {
            assert!(rate <= nominal * 1.03, "{rate} against {nominal}");
        }
    }
}
