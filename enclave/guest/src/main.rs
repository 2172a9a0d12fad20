//! `strongroom-enclave`: the init of a guest on platform `snp`.

use std::process::ExitCode;

use strongroom_guest::{Allocator, WIPING_ALLOCATOR};

#[global_allocator]
static ALLOCATOR: Allocator = WIPING_ALLOCATOR;

fn main() -> ExitCode {
    strongroom_guest::main(strongroom_protocol::snp::RUNTIME_MARK, strongroom_guest::snp::run)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    #[test]
    fn memory_is_wiped_when_it_is_freed() {
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        let secret = std::hint::black_box(vec![0x5a_u8; 512]);
        // The allocator keeps its own lists in the first bytes of a free block.
        let middle = secret.as_ptr().addr() as u64 + 128;
        let (mut before, mut after) = ([0; 256], [0; 256]);
        memory.read_exact_at(&mut before, middle).unwrap();
        drop(secret);
        memory.read_exact_at(&mut after, middle).unwrap();
        assert_eq!((before, after), ([0x5a; 256], [0; 256]));
    }
}
