//! A harmless EFI program that shows whether it has run: it writes one letter to QEMU's debug port, and returns.

const HEADERS_BYTES: usize = 0x400;
const PROGRAM_BYTES: usize = 0x2000;
const BLOCK_BYTES: usize = 512;

/// Zeros, with these values at these offsets.
pub(crate) fn laid_out(length: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; length];
    for (offset, value) in fields {
        bytes[*offset..][..value.len()].copy_from_slice(value);
    }
    bytes
}

/// A driver that QEMU also takes for a Linux kernel, so that the same bytes can be offered in any place.
pub(crate) fn program(letter: u8) -> Vec<u8> {
    let word = |value: usize| (value as u32).to_le_bytes();
    let (start, code_bytes) = (word(HEADERS_BYTES), word(PROGRAM_BYTES - HEADERS_BYTES));
    let (pe, optional, section) = (0x40, 0x58, 0xc8);
    laid_out(
        PROGRAM_BYTES,
        &[
            (0, b"MZ"),
            (0x3c, &word(pe)),
            // For x86-64, with one section.
            (pe, b"PE\0\0\x64\x86\x01"),
            // The optional header's size, and "executable".
            (pe + 20, &[0x70, 0, 2]),
            (optional, &[0x0b, 2]),
            (optional + 16, &start),
            (optional + 32, &word(BLOCK_BYTES)),
            (optional + 36, &word(BLOCK_BYTES)),
            (optional + 56, &word(PROGRAM_BYTES)),
            (optional + 60, &start),
            // A boot service driver.
            (optional + 68, &[11]),
            (section, b".text"),
            (section + 8, &[code_bytes, start, code_bytes, start].concat()),
            (section + 36, &word(0x6000_0020)),
            // Linux's boot protocol 2.02, loaded high.
            (0x202, b"HdrS\x02\x02"),
            (0x211, &[1]),
            // mov al, letter; out 0xe9, al; xor eax, eax; ret
            (HEADERS_BYTES, &[0xb0, letter, 0xe6, 0xe9, 0x31, 0xc0, 0xc3]),
        ],
    )
}

/// The program as the option ROM of an e1000, as in chapter 14 of the UEFI specification.
pub(crate) fn option_rom(letter: u8) -> Vec<u8> {
    let blocks = [1 + (PROGRAM_BYTES / BLOCK_BYTES) as u8];
    let pci = 0x1c;
    let header = laid_out(
        BLOCK_BYTES,
        &[
            (0, &[0x55, 0xaa]),
            (2, &blocks),
            // EFI's signature, the subsystem and the machine.
            (4, &[0xf1, 0x0e, 0, 0, 11, 0, 0x64, 0x86]),
            (0x16, &(BLOCK_BYTES as u16).to_le_bytes()),
            (0x18, &[pci as u8]),
            (pci, b"PCIR\x86\x80\x0e\x10"),
            (pci + 10, &[0x18]),
            (pci + 16, &blocks),
            // EFI code, and the last image.
            (pci + 20, &[3, 0x80]),
        ],
    );
    [header, program(letter)].concat()
}
