//! The host's stack at a call that launches nothing, such as an allocation or a copy.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use grace_report::HostFrame;

use super::{native, python};

/// Where the program made a call.
#[derive(Clone, Default)]
pub struct CallSite {
    pub(super) native: Arc<native::Stack>,
    pub(super) python: Arc<[python::Frame]>,
}

impl CallSite {
    /// That of the call that this thread is in. No lock may be held, since it may wait for Python's.
    pub fn current() -> Self {
        let python = python::stack();
        let native = native::stack((!python.is_empty()).then(python::interpreter).flatten());
        Self {
            native,
            python: python.into(),
        }
    }

    /// The same for an allocation. A caching allocator calls with its own lock held, which a thread
    /// that has Python's may be waiting for. So Python's frames are left out there.
    pub fn of_allocation() -> Self {
        let native = native::stack(python::interpreter());
        let python = (!native.is_in_caching_allocator).then(python::stack);
        Self {
            native,
            python: python.unwrap_or_default().into(),
        }
    }

    /// Whether the call came from an allocator that hands out parts of its blocks, again and again.
    pub fn is_in_caching_allocator(&self) -> bool {
        self.native.is_in_caching_allocator
    }

    /// Innermost first. Frames of machine code have only their addresses.
    pub fn frames(&self) -> Vec<HostFrame> {
        let python = self.python.iter().map(python::Frame::describe);
        self.native.frames.iter().cloned().chain(python).collect()
    }
}

impl Hash for CallSite {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.native.frames.iter()).for_each(|frame| frame.address.hash(hasher));
        self.python.hash(hasher);
    }
}
