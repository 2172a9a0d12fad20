//! Shows a file as a read-only disk. The numbers and the layout are those of `linux/loop.h`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
const LO_FLAGS_READ_ONLY: u32 = 1;
const LO_FLAGS_AUTOCLEAR: u32 = 4;

/// `struct loop_config`, with the fields that stay zero lumped together.
#[repr(C)]
struct Config {
    file: i32,
    before_flags: [u32; 14],
    flags: u32,
    after_flags: [u64; 30],
}

const _: () = assert!(size_of::<Config>() == 304 && std::mem::offset_of!(Config, flags) == 60);

/// It lets go of its file when this has been dropped and nothing is mounted from it.
pub(crate) struct LoopDevice {
    path: String,
    _open: File,
}

impl LoopDevice {
    pub(crate) fn reading(file: &File) -> io::Result<Self> {
        // The kernel offers the same device until it is configured.
        static CHOOSING: Mutex<()> = Mutex::new(());
        let _turn = CHOOSING.lock().unwrap_or_else(PoisonError::into_inner);
        let control = File::open("/dev/loop-control")?;
        // SAFETY: this request takes no argument.
        let number = checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) })?;
        let path = format!("/dev/loop{number}");
        let device = File::open(&path)?;
        let flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR;
        let config = Config { file: file.as_raw_fd(), before_flags: [0; 14], flags, after_flags: [0; 30] };
        // SAFETY: this request reads one `loop_config`, and `Config` has its size and holds no pointer.
        checked(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &config) })?;
        Ok(Self { path, _open: device })
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
