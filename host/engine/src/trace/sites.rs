//! What the checker is told of a site before the run.

use grace_analyze::{Form, Site};
use grace_check::{Role, Value};
use grace_ir::{Event, MbarrierEvent, Scope, Tcgen05Event};

/// A site, as the checker sees it. It has an `event` if it is traced.
pub(crate) fn checked_site(site: &Site, event: Option<Event>) -> grace_check::Site {
    let mut checked = grace_check::Site {
        writes: site.writes,
        atomic: site.atomic,
        size: site.size,
        value: match site.form {
            Form::Copy => Value::Source,
            Form::Plain if site.writes && !site.atomic => Value::Stored,
            Form::Plain | Form::Matrix { .. } | Form::Event => Value::Unknown,
        },
        block_scope: false,
        proxy: false,
        role: Role::Data,
    };
    let Some(event) = event else { return checked };
    match event {
        // A store of 128 bits in one register has no captured value.
        Event::Access { stored, .. } | Event::Tiles { stored, .. } => {
            checked.value = if stored.is_empty() {
                Value::Unknown
            } else {
                Value::Stored
            };
        }
        Event::Rows(rows) => {
            checked.value = rows.stored.map_or(Value::Unknown, |_| Value::Fragment)
        }
        Event::Atomic(atomic) => checked.block_scope = atomic.scope == Scope::Block,
        Event::Mbarrier { action, .. } => match action {
            MbarrierEvent::Init { .. } => {
                (checked.role, checked.value) = (Role::Mbarrier, Value::Stored)
            }
            MbarrierEvent::Invalidate => checked.role = Role::Invalidation,
            MbarrierEvent::Update { .. }
            | MbarrierEvent::Wait { .. }
            | MbarrierEvent::CopyArrive { .. } => checked.role = Role::Mbarrier,
        },
        Event::Fill { .. } => checked.value = Value::Stored,
        Event::Tcgen05(Tcgen05Event::Commit { .. }) => checked.role = Role::Mbarrier,
        Event::Tcgen05(Tcgen05Event::Allocate { .. }) => checked.role = Role::Allocation,
        Event::Tcgen05(_) => checked.proxy = true,
        Event::Bulk(bulk) => checked.proxy = bulk.proxy,
        Event::Product { .. } => checked.proxy = true,
        Event::PublishMap { .. } => checked.role = Role::Invalidation,
        Event::EditMap(_)
        | Event::Fence(..)
        | Event::InitFence
        | Event::ProxyFence
        | Event::RestrictedProxyFence(_)
        | Event::WarpSync { .. }
        | Event::Collective { .. }
        | Event::Barrier { .. }
        | Event::ClusterArrive(_)
        | Event::ClusterWait
        | Event::Copy { .. }
        | Event::Commit(_)
        | Event::Wait { .. }
        | Event::Use => {}
    }
    checked
}
