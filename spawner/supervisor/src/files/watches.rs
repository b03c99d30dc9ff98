//! Watching files with inotify.
//!
//! Landlock doesn't judge a watch, and one on a folder tells the name of each file that is opened there.

use rustix::fs::{self, inotify};
use rustix::io::Errno;

use super::Files;
use super::resolve::{PathArgument, through_proc};
use crate::call::{Call, Outcome, Reply};

impl Files {
    /// `queue` is the server's inotify descriptor.
    pub fn watch(&self, call: &Call, queue: i32, path: PathArgument, mask: i32) -> Outcome {
        let queue = call.descriptor(queue)?;
        let mut mask = inotify::WatchFlags::from_bits_retain(mask as u32);
        let follow = !mask.contains(inotify::WatchFlags::DONT_FOLLOW);
        let target = self.resolver.target(call, path, follow)?;
        let pinned = target.pinned.ok_or(Errno::NOENT)?;
        if !self.access.may_read(&target.path, &fs::fstat(&pinned)?) {
            if !self.access.holds_granted_path(&target.path) {
                self.report_unreadable(&target.path);
                return Err(Errno::ACCESS);
            }
            // Watchers such as chokidar also watch the folder around their file, and an error there can
            // end the server. So that watch is made, but it tells of nothing in the folder.
            mask = (mask - inotify::WatchFlags::ALL_EVENTS) | inotify::WatchFlags::DELETE_SELF;
        }
        // Our name for the file is itself a link, which leads to just that file.
        let mask = mask - inotify::WatchFlags::DONT_FOLLOW;
        let watch = inotify::add_watch(&queue, through_proc(&pinned), mask)?;
        Ok(Reply::Value(watch.into()))
    }
}
