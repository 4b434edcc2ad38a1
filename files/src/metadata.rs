//! Gives a file's replacement all that the file had beside its content.

use std::fs::File;
use std::io;

use rustix::fs::{Gid, Mode, Stat, Uid, XattrFlags};
use rustix::io::Errno;

/// Linux's limit for a list of names, and for a value.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const ACL: &[u8] = b"system.posix_acl_access";
/// The kernel drops these when a file is written, as it does set-user-ID.
const NOT_KEPT: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];

pub fn copy_metadata(old: &File, stat: &Stat, new: &File) -> io::Result<()> {
    let (owner, group) = (Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
    // Only root may give a file away; anyone else's file becomes their own.
    let _ = rustix::fs::fchown(new, owner, group).or_else(|_| rustix::fs::fchown(new, None, group));
    // The folder may have given it one.
    let _ = rustix::fs::fremovexattr(new, ACL);

    let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
    let length = match rustix::fs::flistxattr(old, names.as_mut_slice()) {
        Err(Errno::NOTSUP) => 0,
        length => length?,
    };
    let names = names.get(..length).unwrap_or_default().split(|byte| *byte == 0);
    for name in names.filter(|name| !name.is_empty() && !NOT_KEPT.contains(name)) {
        let copied = rustix::fs::fgetxattr(old, name, value.as_mut_slice()).and_then(|length| {
            rustix::fs::fsetxattr(
                new,
                name,
                value.get(..length).unwrap_or_default(),
                XattrFlags::empty(),
            )
        });
        // A security label is the system's to give.
        if !name.starts_with(b"security.") {
            copied?;
        }
    }
    Ok(rustix::fs::fchmod(new, Mode::from_raw_mode(stat.st_mode & 0o777))?)
}
