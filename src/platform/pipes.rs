//! Pipes and the standard streams, with no buffer in front.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub fn into_file(pipe: impl Into<OwnedFd>) -> File {
    pipe.into().into()
}

/// Our own stdin or stdout, made to block. Some clients leave theirs non-blocking.
pub fn blocking(stream: impl AsFd) -> io::Result<File> {
    let flags = OFlag::from_bits_retain(fcntl(&stream, FcntlArg::F_GETFL)?);
    if flags.contains(OFlag::O_NONBLOCK) {
        fcntl(&stream, FcntlArg::F_SETFL(flags - OFlag::O_NONBLOCK))?;
    }
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Whether a read would return at once, with bytes or at the end.
pub fn has_input(stream: impl AsFd) -> bool {
    poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

pub fn read_unbuffered(stream: impl AsFd, to: &mut [u8]) -> io::Result<usize> {
    Ok(nix::unistd::read(stream, to)?)
}

/// Whether so many bytes are sure to be written without a wait.
pub fn can_write_without_blocking(pipe: &File, bytes: usize) -> bool {
    let mut asked = [PollFd::new(pipe.as_fd(), PollFlags::POLLOUT)];
    bytes <= nix::libc::PIPE_BUF
        && poll(&mut asked, PollTimeout::ZERO).is_ok()
        && asked[0].revents() == Some(PollFlags::POLLOUT)
}

/// Whether the other end of our stdout has been closed. A file never is.
pub fn is_stdout_closed() -> bool {
    let stdout = io::stdout();
    let mut asked = [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)];
    poll(&mut asked, PollTimeout::ZERO).is_ok()
        && asked[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP))
}

/// Gives the reader of our stdout an end of file, and keeps the descriptor from being reused.
pub fn close_stdout() {
    if let Ok(null) = File::options().write(true).open("/dev/null") {
        _ = nix::unistd::dup2_stdout(null);
    }
}

pub fn is_stdout_a_file() -> bool {
    let copy = io::stdout().as_fd().try_clone_to_owned();
    copy.and_then(|copy| File::from(copy).metadata()).is_ok_and(|metadata| metadata.is_file())
}
