//! The allocator. With the C library's, a step takes about a sixth more CPU.

use mimalloc::MiMalloc;
use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_purge_delay};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// Blocks this large go back to the system at once, or a stream of them would pile up for seconds.
const LARGE_KIB: std::ffi::c_long = 4 << 10;
/// Other free pages go back this soon. The usual second keeps a fifth more of a busy server's heap.
const IDLE_MS: std::ffi::c_long = 10;

pub(crate) fn tune() {
    mimalloc::option_set(mi_option_purge_delay, IDLE_MS);
    mimalloc::option_set(mi_option_arena_purge_immediate_size, LARGE_KIB);
    // It keeps its heap small by turning huge pages off for the process, which commands would inherit.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}
