//! Opening a file of an unprivileged container's image.
//!
//! Such an image is mounted with FUSE, which serves only processes of the container's user namespace.
//! Its owner may join that, but only with a process of one thread. So a child does, and hands back
//! the descriptor.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, chroot, fork};

use super::{FileStatus, OpenFile};

/// The device, the inode, the length, and the seconds and nanoseconds of the last change.
type StatusWords = [[u8; 8]; 5];

/// `root` is a process's `/proc/PID/root`.
pub fn open(root: &Path, path: &Path) -> Option<(File, FileStatus)> {
    let namespace = File::open(root.with_file_name("ns/user")).ok()?;
    let own = Path::new("/proc/self/ns/user").metadata().ok()?;
    (namespace.metadata().ok()?.ino() != own.ino()).then_some(())?;
    let (ours, theirs) = UnixStream::pair().ok()?;
    // SAFETY: the child only makes system calls and allocates, which glibc allows after a fork.
    match unsafe { fork() }.ok()? {
        ForkResult::Child => {
            open_and_send(&namespace, root, path, &theirs);
            // SAFETY: it takes a number, and runs none of the parent's exit handlers.
            unsafe { libc::_exit(0) }
        }
        ForkResult::Parent { child } => {
            drop(theirs);
            let _ = waitpid(child, None);
            receive(&ours)
        }
    }
}

fn open_and_send(namespace: &File, root: &Path, path: &Path, parent: &UnixStream) -> Option<()> {
    // It has a copy of our memory, which the namespace's owner must not read.
    prctl::set_dumpable(false).ok()?;
    let root = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(root)
        .ok()?;
    // SAFETY: it takes a descriptor and a number.
    (unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWUSER) } == 0).then_some(())?;
    // Blocked on a dead file system, it would keep our links open.
    prctl::set_pdeathsig(Signal::SIGKILL).ok()?;
    nix::unistd::fchdir(&root).and_then(|()| chroot(".")).ok()?;
    let OpenFile { file, status, .. } = OpenFile::at(path)?;
    let age = status
        .modified?
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()?;
    let (seconds, rest) = (age.as_secs(), age.subsec_nanos().into());
    let words: StatusWords =
        [status.device, status.inode, status.length, seconds, rest].map(u64::to_le_bytes);
    let (data, files) = ([IoSlice::new(words.as_flattened())], [file.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&files)];
    let sent = sendmsg::<()>(parent.as_raw_fd(), &data, &rights, MsgFlags::empty(), None);
    sent.ok().map(drop)
}

fn receive(child: &UnixStream) -> Option<(File, FileStatus)> {
    let (mut words, mut space) = (StatusWords::default(), nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(words.as_flattened_mut())];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<()>(child.as_raw_fd(), &mut data, Some(&mut space), flags).ok()?;
    let ControlMessageOwned::ScmRights(files) = message.cmsgs().ok()?.next()? else {
        return None;
    };
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(*files.first()?) };
    let [device, inode, length, seconds, rest] = words.map(u64::from_le_bytes);
    let age = Duration::from_secs(seconds).checked_add(Duration::from_nanos(rest));
    let status = FileStatus {
        device,
        inode,
        length,
        modified: age.and_then(|age| SystemTime::UNIX_EPOCH.checked_add(age)),
        owner: None,
    };
    Some((file, status))
}
