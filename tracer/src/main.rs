fn main() -> std::process::ExitCode {
    return_large_blocks_at_once();
    nmt_trace::cli::main()
}

/// Left to itself glibc raises this threshold, and then keeps the tens of megabytes that reading one
/// large ELF file takes. It would also give each worker thread an arena to keep them in.
fn return_large_blocks_at_once() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread runs yet, and the call takes no address.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}
