//! Reading the clock rate that a GPU runs at just now.
//!
//! One thread counts its multiprocessor's cycles between two ticks of the GPU's timer. It starts
//! and ends on a tick, so the timer's coarseness adds no error.

use kernroof_units::Hertz;

use crate::module::OwnKernel;
use crate::{DeviceBuffer, Result, Stream};

/// Stores the cycles and the nanoseconds of 20 µs or a little more.
const PTX: &str = "
.version 7.0
.target sm_50
.address_size 64

.visible .entry kernroof_tachometer(.param .u64 reading)
{
    .reg .u64 %address, %before, %start, %time, %first, %cycles;
    .reg .pred %waiting;

    ld.param.u64 %address, [reading];
    mov.u64 %before, %globaltimer;
tick:
    mov.u64 %start, %globaltimer;
    mov.u64 %first, %clock64;
    setp.eq.u64 %waiting, %start, %before;
    @%waiting bra tick;
spin:
    mov.u64 %time, %globaltimer;
    mov.u64 %cycles, %clock64;
    sub.u64 %time, %time, %start;
    setp.lt.u64 %waiting, %time, 20000;
    @%waiting bra spin;
    sub.u64 %cycles, %cycles, %first;
    st.u64 [%address], %cycles;
    st.u64 [%address + 8], %time;
    ret;
}
";

static KERNEL: OwnKernel = OwnKernel::new("kernroof_tachometer", PTX);

/// Reads the clock rate of one context's GPU.
#[derive(Debug)]
pub struct Tachometer(DeviceBuffer);

impl Tachometer {
    /// Creates one in the current context.
    pub fn new() -> Result<Self> {
        DeviceBuffer::allocate(16).map(Self)
    }

    /// Runs a kernel on the default stream, and waits for it. The context must be current.
    pub fn read(&self) -> Result<Hertz> {
        let (kernel, mut reading) = (KERNEL.get()?, [[0; 8]; 2]);
        // SAFETY: this is the kernel's one parameter, and it writes the buffer's 16 bytes.
        unsafe { kernel.launch([1; 3], [1; 3], Stream::DEFAULT, [self.0.address()]) }?;
        self.0.read(0, reading.as_flattened_mut())?;
        let [cycles, nanoseconds] = reading.map(|bytes| u64::from_le_bytes(bytes) as f64);
        Ok(Hertz(1e9 * cycles / nanoseconds))
    }
}
