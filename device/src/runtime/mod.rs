//! The logging runtime, which the instrumenter links into a kernel.
//!
//! Each thread appends its accesses to its own column of its warp's table. Writes also mark the
//! block's map, GRace-addr's screen, and reads are held against the map when the epoch closes. An
//! epoch that the screen cannot clear goes to the host, if it can add a finding.
//!
//! Guarantee: an epoch stays on the device only if the screen proves it free of conflicts, or the
//! host has an epoch with the same signature, or has every race that the epoch may hold.
//!
//! `uniform` is the hot path of a kernel whose threads all pass the same barriers, `probes` that of
//! any other with epochs, and `history` or `trace` that of a traced kernel.
//!
//! Exported functions that are marked `inline(never)` stay calls; the instrumenter inlines the rest.
//! The PTX holds placeholders (`grace_*` symbols, and the spaces `.grace_board`, `.grace_map` and
//! `.grace_column`), so it cannot be assembled until it is linked.
//!
//! # Safety
//!
//! Addresses are integers, and `machine` accesses them. That is sound because nothing but the
//! instrumenter's code calls this module, with a workspace laid out as `tables` describes.

mod arrivals;
mod block;
mod close;
mod coalesced;
mod facts;
mod group;
mod history;
mod machine;
mod pairs;
mod probes;
mod replay;
mod ring;
mod room;
mod screen;
mod sets;
mod signature;
mod slots;
mod suspect;
mod trace;
mod uniform;
mod violations;
