//! Tells a file that can be read in less time than it takes to wake another thread, from one that
//! might hang on a dead mount.

use std::path::Path;

/// Whether the path leads, by names that the kernel has in memory and by no link, to something small on
/// a block device, or to nothing in a folder there. Finding out does not block.
#[cfg(target_os = "linux")]
pub(super) fn is_quick_to_read(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
    use rustix::io::Errno;

    const SMALL_BYTES: u64 = 64 << 10;

    let (flags, resolve) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS);
    let mut places = path.ancestors().map(|it| openat2(CWD, it, flags, Mode::empty(), resolve));
    let Some(Ok(nearest)) = places.find(|it| !matches!(it, Err(Errno::NOENT))) else {
        return false;
    };
    // NFS, SMB, sshfs and `/proc` have no device. Neither have btrfs, tmpfs and overlays, which lose only speed.
    statx(nearest, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::SIZE)
        .is_ok_and(|it| it.stx_dev_major != 0 && it.stx_size <= SMALL_BYTES)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_quick_to_read(_: &Path) -> bool {
    false
}

#[cfg(target_os = "linux")]
#[test]
fn only_what_is_small_and_on_a_device_and_behind_no_link_is() {
    use std::os::unix::fs::MetadataExt as _;

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let [small, large, link] = ["small", "large", "link"].map(|name| root.join(name));
    std::fs::write(&small, "").unwrap();
    std::fs::write(&large, vec![0; 1 << 20]).unwrap();
    std::os::unix::fs::symlink(&small, &link).unwrap();
    for path in [&*large, &*link, Path::new("/proc/version")] {
        assert!(!is_quick_to_read(path), "{path:?}");
    }
    // A lookup that meets a mount or a rename elsewhere is refused, so it has several tries.
    let has_device = rustix::fs::major(small.metadata().unwrap().dev()) != 0;
    assert_eq!((0..100).any(|_| is_quick_to_read(&small)), has_device);
}
