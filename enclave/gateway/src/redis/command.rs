//! Reads a tool's commands, and writes them again, so that the server cannot read them in another way.

use std::io;

use super::inline;
use crate::database_proxy::{Pipe, Reader};

/// Redis's own limits.
const MAX_INLINE_BYTES: usize = 64 << 10;
const MAX_ARGUMENTS: u64 = i32::MAX as u64;
const MAX_NAME_BYTES: u64 = 64;
/// For a command whose arguments the gateway looks into.
const MAX_HELD_BYTES: u64 = 64 << 10;
const MAX_HELD_ARGUMENTS: usize = 16;
const MAX_LENGTH_DIGITS: usize = 19;

/// The start of a command. Arguments that the gateway does not look into are still on the tool's connection.
#[derive(Debug, PartialEq)]
pub(super) struct Command {
    /// As the tool spelled it.
    pub(super) name: String,
    pub(super) arguments: Vec<Vec<u8>>,
    unread: u64,
    /// The length of the first unread argument, if its header has been read.
    next_length: Option<u64>,
}

/// The tool does not follow the protocol, so its next command cannot be found.
fn malformed(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("this is not a command in Redis's protocol: {fault}"))
}

pub(super) fn is_malformed(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

impl Command {
    /// `looks_into` is given the name, and says whether to read the arguments too.
    pub(super) async fn read(tool: &mut impl Reader, looks_into: fn(&str) -> bool) -> io::Result<Self> {
        // Redis passes over an empty array and an empty line.
        loop {
            if tool.arrived().await?[0] == b'*' {
                match read_length(tool, b'*').await? {
                    0 => {}
                    count @ ..=MAX_ARGUMENTS => return Self::read_array(tool, count, looks_into).await,
                    _ => return Err(malformed("it has too many arguments")),
                }
            } else if let Some((name, arguments)) = read_inline(tool).await?.split_first() {
                return Ok(Self { name: name_of(name)?, arguments: arguments.into(), unread: 0, next_length: None });
            }
        }
    }

    async fn read_array(tool: &mut impl Reader, count: u64, looks_into: fn(&str) -> bool) -> io::Result<Self> {
        let length = read_length(tool, b'$').await?;
        if length > MAX_NAME_BYTES {
            return Err(bad_name());
        }
        let name = name_of(&read_bulk(tool, length).await?)?;
        let mut this = Self { name, arguments: Vec::new(), unread: count - 1, next_length: None };
        let (is_held, mut room) = (looks_into(&this.name), MAX_HELD_BYTES);
        while is_held && this.unread > 0 && this.arguments.len() < MAX_HELD_ARGUMENTS {
            let length = read_length(tool, b'$').await?;
            if length > room {
                this.next_length = Some(length);
                break;
            }
            this.arguments.push(read_bulk(tool, length).await?);
            room -= length;
            this.unread -= 1;
        }
        Ok(this)
    }

    /// Whether `arguments` has them all.
    pub(super) fn is_whole(&self) -> bool {
        self.unread == 0
    }

    async fn next_length(&mut self, tool: &mut impl Reader) -> io::Result<u64> {
        self.unread -= 1;
        match self.next_length.take() {
            Some(length) => Ok(length),
            None => read_length(tool, b'$').await,
        }
    }

    pub(super) async fn skip_rest(&mut self, tool: &mut impl Reader) -> io::Result<()> {
        while !self.is_whole() {
            let length = self.next_length(tool).await?;
            tool.skip(length).await?;
            end_of_line(tool).await?;
        }
        Ok(())
    }

    pub(super) async fn pass(&mut self, up: &mut Pipe<'_>) -> io::Result<()> {
        let held = [self.name.as_bytes()].into_iter().chain(self.arguments.iter().map(Vec::as_slice));
        up.write_framing(&encode_start(&Vec::from_iter(held), self.unread)).await?;
        while !self.is_whole() {
            let length = self.next_length(up).await?;
            up.write_framing(format!("${length}\r\n").as_bytes()).await?;
            up.pass(length).await?;
            end_of_line(up).await?;
            up.write_framing(b"\r\n").await?;
        }
        Ok(())
    }
}

pub(super) fn encode(words: &[&[u8]]) -> Vec<u8> {
    encode_start(words, 0)
}

/// It allocates once, so that a password is left in no freed buffer.
fn encode_start(words: &[&[u8]], further: u64) -> Vec<u8> {
    let count = format!("*{}\r\n", words.len() as u64 + further);
    let headers = Vec::from_iter(words.iter().map(|word| format!("${}\r\n", word.len())));
    let bulks = headers.iter().zip(words).flat_map(|(header, word)| [header.as_bytes(), word, b"\r\n"]);
    Vec::from_iter([count.as_bytes()].into_iter().chain(bulks)).concat()
}

/// Redis compares names as C strings, so one with a NUL or the like might be another command to it.
fn name_of(bytes: &[u8]) -> io::Result<String> {
    let is_plain = bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
    let is_name = is_plain && (1..=MAX_NAME_BYTES).contains(&(bytes.len() as u64));
    if is_name { Ok(String::from_utf8_lossy(bytes).into()) } else { Err(bad_name()) }
}

fn bad_name() -> io::Error {
    malformed(&format!("a name has 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes or underscores"))
}

async fn read_length(tool: &mut impl Reader, marker: u8) -> io::Result<u64> {
    if tool.read_array().await? != [marker] {
        return Err(malformed("an argument is not a bulk string"));
    }
    let digits = tool.read_before(b'\r', MAX_LENGTH_DIGITS).await?;
    let length = str::from_utf8(&digits).ok().and_then(|digits| digits.parse().ok());
    let length = length.ok_or_else(|| malformed("a length is not a number"))?;
    end_of_line(tool).await.map(|()| length)
}

async fn read_bulk(tool: &mut impl Reader, length: u64) -> io::Result<Vec<u8>> {
    let mut bulk = vec![0; length as usize];
    tool.read_exact(&mut bulk).await?;
    end_of_line(tool).await.map(|()| bulk)
}

pub(super) async fn end_of_line(from: &mut impl Reader) -> io::Result<()> {
    if from.read_array().await? == *b"\r\n" { Ok(()) } else { Err(malformed("a line does not end where it should")) }
}

async fn read_inline(tool: &mut impl Reader) -> io::Result<Vec<Vec<u8>>> {
    let line = tool.read_before(b'\n', MAX_INLINE_BYTES).await?;
    if tool.read_array().await? != [b'\n'] {
        return Err(malformed(&format!("an inline command is longer than {MAX_INLINE_BYTES} bytes")));
    }
    inline::split(&line).ok_or_else(|| malformed("its quotes are unbalanced"))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::io::BufReader;

    use super::*;
    use crate::stream::Stream;

    /// Each command's name and held arguments, read `chunk` bytes at a time, and whether the rest is malformed.
    fn read_all(bytes: &[u8], chunk: usize) -> (Vec<Vec<Vec<u8>>>, bool) {
        let stream: Stream = Box::new(std::io::Cursor::new(bytes.to_vec()));
        let (mut tool, mut commands) = (BufReader::with_capacity(chunk, stream), Vec::new());
        loop {
            let next = async {
                let mut command = Command::read(&mut tool, |name| name == "held").await?;
                command.skip_rest(&mut tool).await.map(|()| command)
            };
            match next.now_or_never().unwrap() {
                Ok(command) => commands.push([vec![command.name.into_bytes()], command.arguments].concat()),
                Err(error) => return (commands, is_malformed(&error)),
            }
        }
    }

    #[test]
    fn refuses_what_a_server_could_read_otherwise() {
        assert_eq!(read_all(b"\r\n*0\r\n*1\r\n$4\r\nPING\r\n", 8), (vec![vec![b"PING".into()]], false));
        for bytes in [
            "*1\r\n$4\r\nPIN\0\r\n",
            "*1\r\n$4\r\nPINGxx",
            "*1\r\n+4\r\nPING\r\n",
            "*1\r\n$-4\r\nPING\r\n",
            "*1\r\n$65\r\nPING\r\n",
            "*1\n$4\r\nPING\r\n",
            "*2147483648\r\n$4\r\nPING\r\n",
            "*1\r\n$99999999999999999999\r\nPING\r\n",
            "config|get x\r\n",
            "PING \"\r\n",
            &format!("PING {}\r\n", "x".repeat(MAX_INLINE_BYTES)),
        ] {
            assert_eq!(read_all(bytes.as_bytes(), 8), (vec![], true), "{bytes:.40}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn commands_are_found_wherever_the_chunks_end(
            commands in prop::collection::vec(("held|SET", prop::collection::vec("[*$0-9a\r\n]{0,9}", 0..20)), 0..4),
            chunk in 1..40usize,
            noise in "[*$0-9a\r\n\"-]{0,20}",
        ) {
            let (mut bytes, mut expected) = (Vec::new(), Vec::new());
            for (name, arguments) in &commands {
                let words = Vec::from_iter([name].into_iter().chain(arguments).map(String::as_bytes));
                bytes.extend(encode(&words));
                let kept = if name == "held" { 1 + MAX_HELD_ARGUMENTS } else { 1 };
                expected.push(Vec::from_iter(words.iter().take(kept).map(|word| word.to_vec())));
            }
            prop_assert_eq!(read_all(&bytes, chunk), (expected, false));
            prop_assert_eq!(read_all(noise.as_bytes(), chunk), read_all(noise.as_bytes(), 1));
        }
    }
}
