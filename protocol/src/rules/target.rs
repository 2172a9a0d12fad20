use percent_encoding::percent_decode;

use super::Denied;

pub const MAX_TARGET_BYTES: usize = 16 << 10;

/// A request's path as decoded segments, from a target that has only one reading. A final slash is an empty segment.
pub(super) struct Path(pub(super) Vec<Vec<u8>>);

impl Path {
    pub(super) fn parse(target: &str, encoded_slashes: bool) -> Result<Self, Denied> {
        if target.len() > MAX_TARGET_BYTES {
            return Err(Denied::TargetTooLong);
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut parameters = query.split(['&', ';']).flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
        if let Some((name, _)) = parameters.find(|(name, _)| is_method_parameter(name)) {
            return Err(Denied::Override(name.into()));
        }
        let segments = path.strip_prefix('/').ok_or(Denied::AmbiguousPath("no leading slash"))?;
        if path.contains("//") {
            return Err(Denied::AmbiguousPath("an empty segment"));
        }
        if target.contains('#') {
            return Err(Denied::AmbiguousPath("a fragment"));
        }
        let segments = segments.split('/').map(|segment| decode_segment(segment, encoded_slashes));
        segments.collect::<Result<_, _>>().map(Self).map_err(Denied::AmbiguousPath)
    }
}

/// The names under which web frameworks take the method from a query or a body. PHP reads `.` and ` ` as `_`, and
/// drops leading spaces and all after a NUL. Rack drops brackets around a name.
pub fn is_method_parameter(name: &str) -> bool {
    let name = name.trim_start_matches([' ', '[', ']']).split(['[', ']', '\0']).next().unwrap_or_default();
    let name = name.to_ascii_lowercase().replace(['.', ' ', '-'], "_");
    matches!(name.as_str(), "_method" | "_httpmethod" | "$httpmethod" | "x_http_method_override")
}

pub(super) fn decode_segment(raw: &str, encoded_slashes: bool) -> Result<Vec<u8>, &'static str> {
    let escapes_are_whole =
        raw.split('%').skip(1).all(|rest| rest.get(..2).is_some_and(|pair| hex::decode(pair).is_ok()));
    if !escapes_are_whole {
        return Err("a broken percent escape");
    }
    let decoded: Vec<u8> = percent_decode(raw.as_bytes()).collect();
    if str::from_utf8(&decoded).is_err() {
        return Err("bytes that are not UTF-8");
    }
    // Some servers decode twice.
    let twice: Vec<u8> = percent_decode(&decoded).collect();
    if (twice.contains(&b'/') && !encoded_slashes) || twice.contains(&b'\\') {
        return Err("an encoded slash or a backslash");
    }
    if twice.iter().any(u8::is_ascii_control) {
        return Err("a control character");
    }
    // Even an upstream that keeps encoded slashes may have a proxy before it that does not.
    if twice.split(|byte| *byte == b'/').any(|part| matches!(without_parameters(part).trim_ascii(), b"." | b"..")) {
        return Err("a dot segment");
    }
    Ok(decoded)
}

/// Java's servers drop what follows a semicolon in a segment.
pub(super) fn without_parameters(segment: &[u8]) -> &[u8] {
    segment.split(|byte| *byte == b';').next().unwrap_or_default()
}
