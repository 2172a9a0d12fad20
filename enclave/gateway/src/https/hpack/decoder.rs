//! Expands HTTP/2's compressed header fields (RFC 7541), and writes them without compression.

use std::collections::VecDeque;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};

use super::tables::{CODE_LENGTHS, STATIC_TABLE};

/// HTTP/2's default, which the gateway's settings leave as it is.
const MAX_TABLE_BYTES: usize = 4096;
const ENTRY_OVERHEAD: usize = 32;
const LONGEST_CODE: usize = 30;

/// A name and a value.
pub(super) type Field = (Bytes, Bytes);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Damaged;

/// One connection's state.
pub(super) struct Decoder {
    /// Newest first.
    table: VecDeque<Field>,
    used: usize,
    capacity: usize,
}

impl Decoder {
    pub(super) fn new() -> Self {
        Self { table: VecDeque::new(), used: 0, capacity: MAX_TABLE_BYTES }
    }

    /// Takes the next field from the block. `None` is its end.
    pub(super) fn next(&mut self, block: &mut &[u8]) -> Result<Option<Field>, Damaged> {
        loop {
            match block.first() {
                None => return Ok(None),
                Some(0x80..) => return self.entry(integer(block, 7)?).map(Some),
                Some(0x40..) => {
                    let field = self.literal(block, 6)?;
                    self.used += size(&field);
                    self.table.push_front(field.clone());
                    self.evict();
                    return Ok(Some(field));
                }
                Some(0x20..) => {
                    self.capacity = Some(integer(block, 5)?).filter(|size| *size <= MAX_TABLE_BYTES).ok_or(Damaged)?;
                    self.evict();
                }
                Some(_) => return self.literal(block, 4).map(Some),
            }
        }
    }

    fn entry(&self, index: usize) -> Result<Field, Damaged> {
        let index = index.checked_sub(1).ok_or(Damaged)?;
        match STATIC_TABLE.get(index) {
            Some((name, value)) => Ok((Bytes::from(*name), Bytes::from(*value))),
            None => self.table.get(index - STATIC_TABLE.len()).cloned().ok_or(Damaged),
        }
    }

    fn literal(&self, block: &mut &[u8], prefix_bits: u32) -> Result<Field, Damaged> {
        let name = match integer(block, prefix_bits)? {
            0 => string(block)?,
            index => self.entry(index)?.0,
        };
        Ok((name, string(block)?))
    }

    fn evict(&mut self) {
        while self.used > self.capacity {
            self.used -= self.table.pop_back().as_ref().map_or(self.used, size);
        }
    }
}

fn size((name, value): &Field) -> usize {
    name.len() + value.len() + ENTRY_OVERHEAD
}

fn integer(block: &mut &[u8], prefix_bits: u32) -> Result<usize, Damaged> {
    let full = (1 << prefix_bits) - 1;
    let mut value = usize::from(block.try_get_u8().or(Err(Damaged))?) & full;
    if value < full {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = block.try_get_u8().or(Err(Damaged))?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Damaged)
}

fn string(block: &mut &[u8]) -> Result<Bytes, Damaged> {
    let is_coded = block.first().is_some_and(|byte| *byte >= 0x80);
    let length = integer(block, 7)?;
    let bytes = block.split_off(..length).ok_or(Damaged)?;
    Ok(if is_coded { huffman(bytes)? } else { bytes.to_vec() }.into())
}

/// For each length, the symbols that have a code of that length, in the order of their codes.
static SYMBOLS: LazyLock<[Vec<usize>; LONGEST_CODE + 1]> = LazyLock::new(|| {
    std::array::from_fn(|length| {
        (0..CODE_LENGTHS.len()).filter(|symbol| usize::from(CODE_LENGTHS[*symbol]) == length).collect()
    })
});

fn huffman(coded: &[u8]) -> Result<Vec<u8>, Damaged> {
    let (symbols, mut decoded) = (&*SYMBOLS, Vec::with_capacity(coded.len() * 8 / 5));
    // The bits so far, and the first code of their length.
    let (mut code, mut first, mut length) = (0, 0, 0);
    for bit in coded.iter().flat_map(|byte| (0..8).rev().map(move |place| usize::from(byte >> place & 1))) {
        (code, first) = (code << 1 | bit, (first + symbols[length].len()) << 1);
        length += 1;
        // Every run of 30 bits begins with a code.
        if let Some(symbol) = symbols[length].get(code - first) {
            decoded.push(u8::try_from(*symbol).or(Err(Damaged))?);
            (code, first, length) = (0, 0, 0);
        }
    }
    let is_padding = length < 8 && code == (1 << length) - 1;
    if is_padding { Ok(decoded) } else { Err(Damaged) }
}

/// As a literal that enters no table.
pub(super) fn write_plain(block: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    block.push(0);
    for string in [name, value] {
        block.push(string.len().min(0x7f) as u8);
        if let Some(mut rest) = string.len().checked_sub(0x7f) {
            while rest >= 0x80 {
                block.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            block.push(rest as u8);
        }
        block.extend_from_slice(string);
    }
}
