//! The driver on a real GPU.

use std::io::{PipeWriter, Read, Write};

use kernroof_cuda::*;
use kernroof_host::Fork;

const ADD: &str = r#"
extern "C" __global__ void add(unsigned char* bytes, unsigned char amount) {
    bytes[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}"#;

fn add_kernel(device: Device) -> Function {
    let capability = device.compute_capability().unwrap();
    let compiled = Nvrtc::get().unwrap().compile(ADD, capability, &[]).unwrap();
    let module = Module::load(&compiled.image).unwrap();
    assert!(matches!(
        module.function("absent"),
        Err(Error::NoSuchFunction { .. })
    ));
    module.function("add").unwrap()
}

fn add(kernel: &Function, buffer: &DeviceBuffer, amount: u8, stream: Stream) {
    let arguments = [buffer.address(), amount.into()];
    let grid = [buffer.bytes() as u32 / 64, 1, 1];
    // SAFETY: the arguments are the kernel's, and there is one thread for each byte.
    unsafe { kernel.launch(grid, [64, 1, 1], stream, arguments) }.unwrap();
}

fn contents(buffer: &DeviceBuffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.bytes()];
    // SAFETY: the vector is as long as the buffer.
    unsafe { download(&mut bytes, buffer.address()) }.unwrap();
    bytes
}

#[test]
fn a_device_that_does_not_exist_is_an_error_with_or_without_a_driver() {
    assert!(Device::get(u32::MAX).is_err());
}

#[test]
fn a_truncated_cubin_never_reaches_the_driver() {
    let mut header = b"\x7fELF".to_vec();
    assert_eq!(Module::load(&header).unwrap_err(), Error::DamagedImage);
    header.resize(64, 0xff);
    assert_eq!(Module::load(&header).unwrap_err(), Error::DamagedImage);
    assert_eq!(Module::load(&[]).unwrap_err(), Error::DamagedImage);
}

#[test]
#[ignore = "needs a GPU"]
fn a_device_describes_itself_needing_gpu() {
    let device = Device::get(0).unwrap();
    let properties = device.properties().unwrap();
    assert!(!device.name().unwrap().is_empty());
    assert_eq!(device.uuid().unwrap().len(), 36);
    assert!((1..1000).contains(&properties.multiprocessors));
    assert!((1e8..1e10).contains(&properties.clock.0));
    assert!((1e10..1e14).contains(&properties.peak_bandwidth().0));
    assert!(properties.l2_bytes < properties.memory_bytes);
    assert!(driver_is_initialised());
}

#[test]
#[ignore = "needs a GPU"]
fn entering_a_context_leaves_the_thread_as_it_was_needing_gpu() {
    let device = Device::get(0).unwrap();
    let context = device.primary_context().unwrap();
    let before = Context::current().unwrap();
    {
        let _outer = context.enter().unwrap();
        drop(context.enter().unwrap());
        assert_eq!(Context::current().unwrap(), Some(context));
        assert_eq!(Device::current().unwrap(), device);
    }
    assert_eq!(Context::current().unwrap(), before);
}

#[test]
#[ignore = "needs a GPU"]
fn data_goes_up_through_a_kernel_on_another_stream_and_down_needing_gpu() {
    let device = Device::get(0).unwrap();
    let kernel = add_kernel(device);
    let _current = device.primary_context().unwrap().enter().unwrap();
    let [first, second] = [256; 2].map(|bytes| DeviceBuffer::allocate(bytes).unwrap());
    let owned = OwnedStream::new().unwrap();
    let input: Vec<u8> = (0..=255).collect();
    // SAFETY: both buffers hold 256 bytes, and the stream outlives its uses.
    unsafe {
        let side = Stream::from_raw(owned.raw());
        upload(first.address(), &input).unwrap();
        add(&kernel, &first, 3, side);
        Stream::DEFAULT.wait_for(side).unwrap();
        copy_on_device(second.address(), first.address(), 256, Stream::DEFAULT).unwrap();
    }
    let expected: Vec<u8> = input.iter().map(|byte| byte.wrapping_add(3)).collect();
    assert_eq!(contents(&second), expected);
}

#[test]
#[ignore = "needs a GPU"]
fn modules_may_be_dropped_while_their_launches_are_in_flight_needing_gpu() {
    let device = Device::get(0).unwrap();
    let capability = device.compute_capability().unwrap();
    let compiled = Nvrtc::get().unwrap().compile(ADD, capability, &[]).unwrap();
    let _current = device.primary_context().unwrap().enter().unwrap();
    let buffer = DeviceBuffer::allocate(1 << 20).unwrap();
    buffer.fill(0, Stream::DEFAULT).unwrap();
    for _ in 0..300 {
        let kernel = Module::load(&compiled.image).unwrap().function("add");
        add(&kernel.unwrap(), &buffer, 1, Stream::DEFAULT);
    }
    assert_eq!(contents(&buffer), vec![(300 % 256) as u8; 1 << 20]);
}

#[test]
#[ignore = "needs a GPU"]
fn an_address_leads_to_its_owner_needing_gpu() {
    let device = Device::get(0).unwrap();
    let context = device.primary_context().unwrap();
    let buffer = {
        let _current = context.enter().unwrap();
        DeviceBuffer::allocate(1024).unwrap()
    };
    let owner = pointer_owner(buffer.address() + 100).unwrap();
    assert_eq!((owner.device, owner.context), (device, Some(context)));
    let address = &raw const owner as u64;
    assert_eq!(
        pointer_owner(address),
        Err(Error::UnknownPointer { address })
    );
}

#[test]
#[ignore = "needs a GPU"]
fn too_large_an_allocation_says_so_needing_gpu() {
    let device = Device::get(0).unwrap();
    let _current = device.primary_context().unwrap().enter().unwrap();
    let bytes = 2 * device.properties().unwrap().memory_bytes;
    let error = DeviceBuffer::allocate(bytes).unwrap_err();
    assert_eq!(error, Error::OutOfMemory { bytes });
}

#[test]
#[ignore = "needs a GPU"]
fn a_forked_child_is_refused_needing_gpu() {
    let device = Device::get(0).unwrap();
    let ask = |output: &mut PipeWriter| {
        output.write_all(&[u8::from(device.primary_context() == Err(Error::Forked))])
    };
    let mut is_refused = [0];
    Fork::run(ask, &mut || false, |fork| fork.read_exact(&mut is_refused)).unwrap();
    assert_eq!(is_refused, [1]);
}

#[test]
fn nvrtc_and_cupti_load_without_a_gpu_or_say_how_to_get_them() {
    let nvrtc = Nvrtc::get().map(|nvrtc| nvrtc.library().clone());
    for outcome in [nvrtc, cupti_library()] {
        match outcome {
            Ok(library) => {
                assert!(library.path.is_file(), "{library:?}");
                assert!((12..=13).contains(&library.version.major), "{library:?}");
            }
            Err(error) => assert!(error.to_string().contains("pip install"), "{error}"),
        }
    }
}
