//! Skills and memories, as runs meet them.

mod curate;
mod host;
mod profile;

pub(super) use self::host::RunHost;
pub(super) use self::profile::ProfileState;
