//! Fences, barriers and mbarriers.

use grace_ptx::Space;

use super::modifiers::{Modifiers, Read};
use crate::{Arrival, Barrier, Fence, Mbarrier, MbarrierAction, Ordering, Scope, Unknown};

pub(super) fn fence(name: &str, modifiers: &mut Modifiers<'_>) -> Fence {
    let is_proxy = modifiers.take("proxy");
    let restriction = modifiers.take_with(|part| {
        let space = part.strip_prefix("sync_restrict::")?;
        Space::from_name(space)
    });
    let is_async = modifiers.take("async") || modifiers.take("async::generic");
    if restriction.is_some() {
        let ordering = modifiers.ordering().unwrap_or(Ordering::AcqRel);
        match is_async {
            true => Fence::RestrictedProxy(ordering),
            false => Fence::SharedMemory(ordering),
        }
    } else if is_async {
        Fence::AsyncProxy(modifiers.space())
    } else if modifiers.take("mbarrier_init") {
        Fence::MbarrierInit
    } else if modifiers.has("tensormap::generic") && modifiers.has("release") {
        Fence::MapRelease
    } else if is_proxy {
        Fence::OtherProxy
    } else {
        let implied = match name == "membar" || modifiers.take("sc") {
            true => Ordering::SeqCst,
            false => Ordering::AcqRel,
        };
        modifiers.take("gl");
        Fence::Memory(
            modifiers.ordering().unwrap_or(implied),
            modifiers.scope().unwrap_or(Scope::Device),
        )
    }
}

pub(super) fn barrier(name: &str, modifiers: &mut Modifiers<'_>) -> Read<Barrier> {
    if modifiers.take("warp") {
        return Ok(Barrier::Warp);
    }
    let aligned = modifiers.take("aligned") || name == "bar";
    if modifiers.take("cluster") {
        let arrive = Barrier::ClusterArrive(modifiers.ordering().unwrap_or(Ordering::Release));
        let choices = [("arrive", arrive), ("wait", Barrier::ClusterWait)];
        return modifiers.one_of(&choices, "needs one of .arrive, .wait");
    }
    modifiers.take("cta");

    let arrival = modifiers.require(Arrival::from_name, "needs one of .sync, .arrive, .red")?;
    Ok(Barrier::Block { arrival, aligned })
}

pub(super) fn mbarrier(modifiers: &mut Modifiers<'_>) -> Read<Mbarrier> {
    if modifiers.rest().is_empty() {
        return Err(Unknown::Malformed("names no operation"));
    }
    let arrival = modifiers.choose(&[("arrive", false), ("arrive_drop", true)]);
    let (action, implied) = if let Some(drops) = arrival {
        let arrive = MbarrierAction::Arrive {
            drops,
            expects_bytes: modifiers.take("expect_tx"),
        };
        (arrive, Ordering::Release)
    } else if modifiers.take("test_wait") || modifiers.take("try_wait") {
        let by_parity = modifiers.take("parity");
        (MbarrierAction::Wait { by_parity }, Ordering::Acquire)
    } else {
        let action = modifiers.choose(&[
            ("init", MbarrierAction::Init),
            ("inval", MbarrierAction::Invalidate),
            ("expect_tx", MbarrierAction::ExpectBytes),
            ("complete_tx", MbarrierAction::CompleteBytes),
            ("pending_count", MbarrierAction::PendingCount),
        ]);
        (action.ok_or(Unknown::FORM)?, Ordering::Relaxed)
    };
    Ok(Mbarrier {
        action,
        space: modifiers.space(),
        ordering: modifiers.ordering().unwrap_or(implied),
        scope: modifiers.scope().unwrap_or(Scope::Block),
    })
}
