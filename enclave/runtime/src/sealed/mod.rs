//! Lasting volumes as the host stores them: sealed blocks, under a version that the broker holds.
