//! Makes system calls fail, for this process and all that it starts.

use std::collections::BTreeMap;
use std::error::Error;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

/// On x86-64 each call has a second number, with this bit set.
const X32: i64 = 0x4000_0000;

/// A call with no rules is always refused. From then on, no program can gain privileges.
pub(super) fn refuse(
    calls: Vec<(i64, Vec<SeccompRule>)>,
    errno: i32,
) -> Result<(), Box<dyn Error>> {
    let twins = calls
        .iter()
        .filter(|_| cfg!(target_arch = "x86_64"))
        .map(|(call, rules)| (call | X32, rules.clone()));
    let calls: BTreeMap<_, _> = twins.chain(calls.clone()).collect();
    let refusal = SeccompAction::Errno(errno.unsigned_abs());
    let filter = SeccompFilter::new(
        calls,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
