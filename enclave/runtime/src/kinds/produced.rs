use strongroom_protocol::call::OutputFormat;

/// What a call has produced so far. It outlives the run, so that a call that is cut short still shows it.
#[derive(Default)]
pub(crate) struct Produced {
    pub(crate) output: Vec<u8>,
    pub(crate) format: OutputFormat,
    pub(crate) diagnostics: Vec<u8>,
}
