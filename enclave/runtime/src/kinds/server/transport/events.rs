//! Server-sent events, read as section 9.2.6 of the HTML standard has it.

use std::time::Duration;

use bytes::{Buf, Bytes};

const MAX_ID_BYTES: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Event {
    /// Empty if it has none, which stands for `message`.
    pub(super) name: Vec<u8>,
    pub(super) data: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TooLong;

/// Where a stream stands, which outlasts the connection that carried it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Cursor {
    /// Of the last whole event.
    pub(super) id: Option<Vec<u8>>,
    /// How long the server wants us to wait before we come back.
    pub(super) retry: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Parser {
    max_event_bytes: usize,
    line: Vec<u8>,
    name: Vec<u8>,
    data: Vec<u8>,
    id: Option<Vec<u8>>,
    has_begun: bool,
    is_after_return: bool,
}

impl Parser {
    pub(super) fn new(max_event_bytes: usize) -> Self {
        Self { max_event_bytes, ..Self::default() }
    }

    /// Takes bytes from `chunk`, up to the end of the next event that has data.
    pub(super) fn next(&mut self, chunk: &mut Bytes, cursor: &mut Cursor) -> Result<Option<Event>, TooLong> {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.is_after_return) && chunk[0] == b'\n' {
                chunk.advance(1);
                continue;
            }
            let length = memchr::memchr2(b'\r', b'\n', chunk).unwrap_or(chunk.len());
            if self.line.len() + self.name.len() + self.data.len() + length > self.max_event_bytes {
                return Err(TooLong);
            }
            self.line.extend_from_slice(&chunk.split_to(length));
            if !chunk.is_empty() {
                self.is_after_return = chunk.get_u8() == b'\r';
                if let Some(event) = self.end_line(cursor) {
                    return Ok(Some(event));
                }
            }
        }
        Ok(None)
    }

    fn end_line(&mut self, cursor: &mut Cursor) -> Option<Event> {
        let whole = std::mem::take(&mut self.line);
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let line = whole.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(&whole);
        if line.is_empty() {
            if let Some(id) = self.id.take() {
                cursor.id = Some(id).filter(|id| !id.is_empty());
            }
            let (name, mut data) = (std::mem::take(&mut self.name), std::mem::take(&mut self.data));
            data.pop();
            return (!data.is_empty()).then_some(Event { name, data });
        }
        let (field, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest.strip_prefix(b": ").or(rest.strip_prefix(b":")).unwrap_or(rest);
        match field {
            b"event" => self.name = value.into(),
            b"data" => {
                self.data.reserve(value.len() + 1);
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"id" if value.len() <= MAX_ID_BYTES && !value.contains(&0) => self.id = Some(value.into()),
            b"retry" => {
                let millis = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                cursor.retry = millis.map(Duration::from_millis).or(cursor.retry);
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn read(stream: &[u8], piece: usize, limit: usize) -> Result<(Vec<Event>, Cursor), TooLong> {
        let (mut parser, mut cursor, mut events) = (Parser::new(limit), Cursor::default(), Vec::new());
        for mut chunk in stream.chunks(piece).map(Bytes::copy_from_slice) {
            while let Some(event) = parser.next(&mut chunk, &mut cursor)? {
                events.push(event);
            }
        }
        Ok((events, cursor))
    }

    #[test]
    fn every_line_ending_gives_the_same_events_and_half_an_event_moves_nothing() {
        let stream =
            "\u{feff}retry: 7\nid: 1\ndata:\n\n: note\nevent: endpoint\ndata:a\ndata:  b\nid: 2\n\nid: 3\ndata: c\n";
        for ending in ["\n", "\r", "\r\n"] {
            let (events, cursor) = read(stream.replace('\n', ending).as_bytes(), 1, 64).unwrap();
            assert_eq!(events, [Event { name: "endpoint".into(), data: "a\n b".into() }]);
            assert_eq!(cursor, Cursor { id: Some("2".into()), retry: Some(Duration::from_millis(7)) });
        }
    }

    #[test]
    fn the_limit_is_on_an_event_however_many_lines_it_has() {
        assert!(read("data: abc\n\n".repeat(99).as_bytes(), 7, 64).is_ok());
        assert_eq!(read("data: abc\n".repeat(99).as_bytes(), 7, 64).err(), Some(TooLong));
        assert_eq!(read(&[b':'; 65], 7, 64).err(), Some(TooLong));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_does_not_matter_where_a_stream_is_cut(
            stream in "(data|id|event|retry|[: \r\n\n]|7|é|\u{feff}|\0){0,60}",
            piece in 1..9usize,
        ) {
            prop_assert_eq!(read(stream.as_bytes(), piece, 48), read(stream.as_bytes(), usize::MAX, 48));
        }
    }
}
