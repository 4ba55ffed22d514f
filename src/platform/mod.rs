//! All that depends on the operating system. It is written for Unix, and a port starts here.

mod atomic_write;
mod descriptors;
pub mod desktop;
mod files;
mod pipes;
mod processes;

pub use atomic_write::{AtomicFile, sync_directory};
pub use descriptors::{reserve_descriptors, with_spare_descriptors};
pub use files::{
    FileId, FileVersion, create_private_directory, file_name, free_bytes, inode, is_linked, is_private,
    is_unresolvable, listed_inode, make_file_private, make_private, match_owner, private_file, read_at, read_exact_at,
    user_id, write_all_at,
};
pub use pipes::{
    blocking, can_write_without_blocking, close_stdout, has_input, into_file, is_stdout_a_file, is_stdout_closed,
    read_unbuffered,
};
pub use processes::{
    ProcessGroup, Signal, Signals, TERMINATION_SIGNALS, catch_file_size_signal, command_lines, describe_exit,
    exit_code, kill, use_own_process_group,
};
pub use tokio::net::{UnixListener as LocalListener, UnixStream as LocalStream};

pub const IS_MACOS: bool = cfg!(target_os = "macos");
/// Whether the `XDG_` variables say where a user's directories are.
pub const FOLLOWS_XDG: bool = cfg!(target_os = "linux");
