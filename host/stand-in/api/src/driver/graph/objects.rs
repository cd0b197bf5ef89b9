//! User objects: resources of the program's that live as long as some graph, or the program, holds them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::user_object_flag;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::STORE;
use crate::driver::queue::{self, Lane};
use crate::driver::step::HostCall;
use crate::driver::table::new_handle;
use crate::embedder::enter;

/// An object is its destructor. It is dead once only [`ALL`] has it.
type Object = Arc<HostCall>;

/// The objects that one owner holds, and how many references it has to each.
#[derive(Clone, Default)]
pub(super) struct References(BTreeMap<UserObjectHandle, (Object, u64)>);

static ALL: Mutex<BTreeMap<UserObjectHandle, Object>> = Mutex::new(BTreeMap::new());
static PROGRAM: Mutex<References> = Mutex::new(References(BTreeMap::new()));

fn find(handle: UserObjectHandle) -> Status<Object> {
    lock(&ALL).get(&handle).cloned().ok_or(Error::INVALID_VALUE)
}

impl References {
    fn retain(&mut self, handle: UserObjectHandle, object: Object, count: c_uint) -> Status {
        Error::INVALID_VALUE.unless(count.cast_signed() > 0)?;
        self.0.entry(handle).or_insert((object, 0)).1 += u64::from(count);
        Ok(())
    }

    fn release(&mut self, handle: UserObjectHandle, count: c_uint) -> Status {
        let (_, held) = self.0.get_mut(&handle).ok_or(Error::INVALID_VALUE)?;
        let left = held.checked_sub(count.into()).filter(|_| count > 0);
        *held = left.ok_or(Error::INVALID_VALUE)?;
        if *held == 0 {
            self.0.remove(&handle);
        }
        Ok(())
    }
}

/// Destroys the objects that nothing holds, after the launches that may still use them.
pub(super) fn collect() -> Status {
    let is_dead = |_: &_, object: &mut Object| Arc::strong_count(object) == 1;
    let dead = Vec::from_iter(lock(&ALL).extract_if(.., is_dead));
    (dead.into_iter()).try_for_each(|(_, destructor)| {
        queue::give(Lane::All, destructor.work(queue::Purpose::Housekeeping))
    })
}

export! { "driver", enter;
    unsafe fn cuUserObjectCreate(
        result: Out<UserObjectHandle>, data: HostAddress, function: HostFunction, count: c_uint, ..
    ) {
        // SAFETY: the program gave the function to be called with this data.
        let object = Arc::new(unsafe { HostCall::new(HostNode { function, data }) }?);
        let handle = new_handle();
        lock(&PROGRAM).retain(handle, object.clone(), count)?;
        lock(&ALL).insert(handle, object);
        result.set(handle)
    }

    fn cuUserObjectRetain(handle: UserObjectHandle, count: c_uint) {
        let object = find(handle)?;
        lock(&PROGRAM).retain(handle, object, count)
    }

    fn cuUserObjectRelease(handle: UserObjectHandle, count: c_uint) {
        lock(&PROGRAM).release(handle, count)?;
        collect()
    }

    fn cuGraphRetainUserObject(
        graph: GraphHandle, handle: UserObjectHandle, count: c_uint, flags: c_uint,
    ) {
        let (object, mut store) = (find(handle)?, lock(&STORE));
        let graph = store.graph(graph)?;
        if flags == user_object_flag::MOVE {
            lock(&PROGRAM).release(handle, count)?;
        }
        graph.objects.retain(handle, object, count)
    }

    fn cuGraphReleaseUserObject(graph: GraphHandle, handle: UserObjectHandle, count: c_uint) {
        lock(&STORE).graph(graph)?.objects.release(handle, count)?;
        collect()
    }
}
