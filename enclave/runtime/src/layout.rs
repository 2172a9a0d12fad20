//! One program's files, as the spawner has them.

use strongroom_protocol::Failure;
use strongroom_sandbox::BlueprintId;

pub(crate) struct Layout(pub(crate) BlueprintId);

impl Layout {
    /// Waits until sandboxes can be made.
    pub(crate) async fn ready(&self) -> Result<BlueprintId, Failure> {
        Ok(self.0)
    }
}
