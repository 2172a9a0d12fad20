//! The start of an image: a program that makes a list of system calls, and then takes on a saved process's registers.
//!
//! It uses neither a stack nor a library, as its calls replace all memory but its own.

#![allow(unsafe_code)]

use libc::c_long;

use super::tracee::Registers;

/// Far from where the kernel puts programs, heaps and libraries.
pub(super) const ADDRESS: u64 = 0x2000_0000_0000;
const CODE_BYTES: usize = 256;
const DATA_OFFSET: usize = CODE_BYTES + ALIGNMENT;
/// As `xrstor` needs it.
const ALIGNMENT: usize = 64;

std::arch::global_asm!(
    ".pushsection .rodata.strongroom_loader, \"a\"",
    ".globl strongroom_loader",
    ".hidden strongroom_loader",
    "strongroom_loader:",
    // Past the arguments and the variables lies the auxiliary vector, whose entry 33 says where the vDSO is.
    "    mov rax, [rsp]",
    "    lea rsi, [rsp + 8 * rax + 16]",
    "2:  lodsq",
    "    test rax, rax",
    "    jnz 2b",
    "3:  mov rax, [rsi]",
    "    mov r12, [rsi + 8]",
    "    add rsi, 16",
    "    cmp rax, 33",
    "    je 4f",
    "    test rax, rax",
    "    jnz 3b",
    "4:  mov rsp, [rip + 8f]",
    // A step is a call's number, six arguments, and a mask that adds the vDSO's address to the first.
    "5:  pop rax",
    "    test rax, rax",
    "    js 6f",
    "    pop rdi; pop rsi; pop rdx; pop r10; pop r8; pop r9; pop rcx",
    "    and rcx, r12",
    "    add rdi, rcx",
    "    syscall",
    "    cmp rax, -4095",
    "    jb 5b",
    // A call that fails ends the copy, with its error as the status.
    "    neg eax",
    "    mov edi, eax",
    "    mov eax, {exit}",
    "    syscall",
    // The x87, SSE, AVX and AVX-512 registers. The others are laid out as the kernel's own return takes them.
    "6:  pop rsi",
    "    mov eax, 0xe7",
    "    xor edx, edx",
    "    xrstor64 [rsi]",
    "    pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; pop r11; pop r10",
    "    pop r9; pop r8; pop rax; pop rcx; pop rdx; pop rsi; pop rdi",
    "    add rsp, 8",
    "    iretq",
    // The address of the first step follows the code.
    ".org strongroom_loader + {bytes}",
    "8:",
    ".popsection",
    exit = const libc::SYS_exit_group,
    bytes = const CODE_BYTES,
);

// SAFETY: the assembly above defines this many bytes under this name, in a section that is only ever read.
unsafe extern "C" {
    #[link_name = "strongroom_loader"]
    safe static CODE: [u8; CODE_BYTES];
}

#[derive(Default)]
pub(super) struct Loader {
    data: Vec<u8>,
    steps: Vec<u64>,
}

pub(super) fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

impl Loader {
    /// Returns the address at which a step finds it. A NUL follows.
    pub(super) fn add(&mut self, data: impl AsRef<[u8]>) -> u64 {
        let address = ADDRESS + (DATA_OFFSET + self.data.len()) as u64;
        self.data.extend(data.as_ref());
        self.data.resize((self.data.len() + 1).next_multiple_of(ALIGNMENT), 0);
        address
    }

    pub(super) fn call(&mut self, number: c_long, arguments: &[u64]) {
        self.step(number, arguments, 0);
    }

    /// The first argument counts from wherever the kernel has put the vDSO.
    pub(super) fn call_from_vdso(&mut self, number: c_long, arguments: &[u64]) {
        self.step(number, arguments, u64::MAX);
    }

    fn step(&mut self, number: c_long, arguments: &[u64], mask: u64) {
        let arguments = arguments.iter().copied().chain([0; 6]).take(6);
        self.steps.extend([number as u64].into_iter().chain(arguments).chain([mask]));
    }

    /// The file's first bytes, and those that must follow at `offset`, where the steps and their data lie.
    pub(super) fn finish(mut self, registers: &Registers, vector_registers: &[u64], offset: u64) -> [Vec<u8>; 2] {
        let vector_registers = self.add(bytes(vector_registers));
        let steps = self.add(bytes(&[&self.steps[..], &[u64::MAX, vector_registers], registers].concat()));
        let mut program = [&CODE[..], &steps.to_ne_bytes()].concat();
        program.resize(DATA_OFFSET, 0);
        program.extend(self.data);

        let size = program.len() as u64;
        // ELF, for 64 bits and little-endian: an executable for x86-64, with one program header of 56 bytes at 64.
        let file = [0x0001_0102_464c_457f, 0, 0x0000_0001_003e_0002, ADDRESS, 64, 0, 0x0038_0040 << 32, 1];
        // That header loads the program, to be read and executed.
        let segment = [0x0000_0005_0000_0001, offset, ADDRESS, ADDRESS, size, size, 0x1000];
        [bytes(&[&file[..], &segment].concat()), program]
    }
}
