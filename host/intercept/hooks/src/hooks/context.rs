//! What the hooks keep for each of the program's contexts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, ensure};
use grace_engine::parts::Evidence;
use grace_image::Target;
use grace_ptx::{FunctionId, Shape};

use super::place::{Place, id_of, within};
use super::registry::{self, Kernel};
use super::station::{Event, Station};
use super::twin::{Order, Twin, Twins, setting};
use crate::abi::{Arguments, Grouping, Handle, PORTABLE_CLUSTER, function};
use crate::error::{Error, Status};
use crate::image::Unit;
use crate::monitor::manner::{Manner, Planner};
use crate::monitor::prepared::Prepared;
use crate::pointer::fetch;
use crate::recent::Recent;
use crate::threads::{lock, with_deep_stack};
use crate::{monitor, real};

/// The most stations that are kept for launches on streams.
const MAX_STATIONS: usize = 128;

static CONTEXTS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

/// A kernel's function and its PTX in one context.
struct Original {
    function: Handle,
    source: Result<(Arc<Unit>, FunctionId), String>,
    planner: Planner,
}

/// A kernel, ready for launches of one manner.
pub struct Variant {
    pub prepared: Arc<Prepared>,
    /// `None` if the original needs no probe. The error is why it runs unchecked.
    pub twin: Result<Option<Twin>, String>,
    is_recorded: AtomicBool,
}

impl Variant {
    /// Notes a launch that the driver took. `trouble` is why it was not the twin's after all.
    pub fn launched(&self, kernel: &Kernel, place: &Place, trouble: Option<&str>) {
        let monitor = monitor::get();
        monitor.launched(&kernel.named, self.prepared.stats);
        *lock(&place.latest) = Some(self.prepared.clone());
        if !self.is_recorded.swap(true, Relaxed) {
            self.prepared.record(&Evidence::default(), 0);
        }
        if let Some(reason) = trouble.or(self.twin.as_ref().err().map(String::as_str)) {
            monitor.gap(
                &kernel.named.name,
                format!("{reason}; `--backend cpu` can check it"),
            );
        }
    }
}

pub struct Context {
    pub place: Arc<Place>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    originals: Recent<u64, Arc<Original>>,
    variants: Recent<(u64, Manner), Arc<Variant>>,
    twins: Twins,
    /// Those for launches on streams, the latest used last.
    stations: Vec<(Arc<Variant>, Arc<Station>)>,
    /// Those that graphs own.
    lent: Vec<Weak<Station>>,
}

impl Context {
    pub fn of(handle: Handle) -> Status<Arc<Self>> {
        Error::INVALID_CONTEXT.unless(handle != 0)?;
        let id = id_of(handle);
        match find(handle) {
            Some(context) if context.place.id == id => return Ok(context),
            Some(_) => forget(handle),
            None => {}
        }
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = contexts
            .iter()
            .find(|context| context.place.handle == handle)
        {
            return Ok(context.clone());
        }
        let place = Arc::new(within(handle, || Place::new(handle, id))?);
        place.announce();
        let context = Arc::new(Self {
            place,
            state: Mutex::default(),
        });
        contexts.push(context.clone());
        Ok(context)
    }

    /// The variant for a launch, and its arguments. The error is why there is none.
    pub fn variant<'a>(
        &self,
        kernel: &Kernel,
        shape: Shape,
        mut grouping: Grouping,
        arguments: Arguments<'a>,
    ) -> Result<(Arc<Variant>, Vec<&'a [u8]>), String> {
        let mut state = lock(&self.state);
        let unasked = |error| format!("the driver does not describe it: {error}");
        let original = match state.originals.get(&kernel.id) {
            Some(original) => original,
            None => {
                let original =
                    Arc::new(self.place.with(|| self.original(kernel)).map_err(unasked)?);
                state.originals.insert(kernel.id, original.clone());
                original
            }
        };
        let (unit, entry) = original.source.as_ref()?;
        let arguments = arguments.split(unit.module.function(*entry));
        let arguments = arguments.map_err(|_| "its arguments do not match its PTX")?;
        grouping.cluster = self
            .required_cluster(original.function)
            .or(grouping.cluster);
        // The program may opt in, or out again, between two launches.
        let opt_in = function::NON_PORTABLE_CLUSTER;
        if grouping.cluster_size() > PORTABLE_CLUSTER
            && setting(&self.place, kernel, original.function, opt_in) == Some(0)
        {
            return Err(BEYOND_LIMITS.into());
        }
        let manner = Manner::unproved(shape, grouping);
        let manner = (original.planner).plan(&unit.module, *entry, manner, &arguments);
        let key = (kernel.id, manner.map_err(|error| error.to_string())?);
        if let Some(variant) = state.variants.get(&key) {
            return Ok((variant, arguments));
        }

        let prepared = with_deep_stack(|| Prepared::new(unit, &unit.module, *entry, &key.1));
        let prepared = Arc::new(prepared.map_err(|error| error.to_string())?);
        let order = Order {
            place: &self.place,
            kernel,
            function: original.function,
            loaded: kernel.loaded.as_ref().ok_or(UNSEEN)?,
            prepared: &prepared,
        };
        let twin = self
            .place
            .with(|| Ok(order.is_launchable().then(|| order.make(&mut state.twins))));
        let twin = twin.map_err(unasked)?.ok_or(BEYOND_LIMITS)?;
        let variant = Arc::new(Variant {
            prepared,
            twin: twin.map_err(|error| format!("{error:#}")),
            is_recorded: AtomicBool::new(false),
        });
        state.variants.insert(key, variant.clone());
        Ok((variant, arguments))
    }

    fn original(&self, kernel: &Kernel) -> Status<Original> {
        let function = kernel.function()?;
        let version =
            fetch(|value| real::cuFuncGetAttribute(value, function::PTX_VERSION, function))?;
        let target = Target {
            device: self.place.machine.architecture,
            compiled_for: Some(version.cast_unsigned()).filter(|&version| version != 0),
        };
        let loaded = kernel.loaded.as_ref().ok_or_else(|| UNSEEN.to_owned());
        let source = loaded.and_then(|loaded| loaded.image.code(target).find(&kernel.named.name));
        let source = source.and_then(|found| found.0.mismatch.clone().map_or(Ok(found), Err));
        Ok(Original {
            function,
            source,
            planner: Planner::default(),
        })
    }

    /// A cluster that was set on the function, which may change between launches.
    fn required_cluster(&self, original: Handle) -> Option<[u32; 3]> {
        let get =
            |which| fetch(|value| real::cuFuncGetAttribute(value, which, original)).unwrap_or(0);
        let is_set = self.place.machine.architecture >= 90 && get(function::CLUSTER[0]) > 0;
        is_set.then(|| function::CLUSTER.map(|which| get(which).max(1).cast_unsigned()))
    }

    /// Accounts for every launch so far.
    fn settle(&self) {
        let state = lock(&self.state);
        state
            .stations
            .iter()
            .for_each(|(_, station)| station.settle());
        state
            .lent
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|station| station.settle());
        if let Err(error) = self.place.with(|| real::cuStreamQuery(self.place.stream))
            && error.is_fault()
        {
            self.place.fault(error);
        }
    }
}

const BEYOND_LIMITS: &str = "it was launched beyond its own limits";
const UNSEEN: &str = "it was loaded in a way that grace-rs does not see, as NVIDIA's libraries may do; \
                      leave it out with --kernel-name-exclude";

impl State {
    /// The station for a launch of `variant` on a stream.
    pub fn station(
        &mut self,
        place: &Arc<Place>,
        variant: &Arc<Variant>,
        twin: &Twin,
    ) -> Result<Arc<Station>> {
        let position = self
            .stations
            .iter()
            .rposition(|(owner, _)| Arc::ptr_eq(owner, variant));
        let known = position.map(|position| self.stations.remove(position).1);
        let station = match known.filter(|station| !station.is_spent()) {
            Some(station) => station,
            None => self.build(&variant.prepared, twin, &place.with(|| Event::new(place))?)?,
        };
        self.stations.push((variant.clone(), station.clone()));
        Ok(station)
    }

    /// A station that a graph is to own.
    pub fn lend(
        &mut self,
        prepared: &Arc<Prepared>,
        twin: &Twin,
        event: &Arc<Event>,
    ) -> Result<Arc<Station>> {
        let station = self.build(prepared, twin, event)?;
        self.lent.retain(|station| station.strong_count() > 0);
        self.lent.push(Arc::downgrade(&station));
        Ok(station)
    }

    fn build(
        &mut self,
        prepared: &Arc<Prepared>,
        twin: &Twin,
        event: &Arc<Event>,
    ) -> Result<Arc<Station>> {
        let place = &event.place;
        let has_room = || {
            place.bytes.load(Relaxed) + Station::bytes(twin)
                <= place.budget.max(Station::bytes(twin))
        };
        while !self.stations.is_empty() && (self.stations.len() >= MAX_STATIONS || !has_room()) {
            self.stations.remove(0);
        }
        ensure!(
            has_room(),
            "the tables of the program's graphs fill the memory that grace-rs may take"
        );
        Ok(Arc::new(place.with(|| {
            Ok(Station::new(prepared, twin, event.clone()))
        })??))
    }

    /// Gives the memory of every station that can be made again back to the program.
    pub fn shrink(&mut self) -> bool {
        !std::mem::take(&mut self.stations).is_empty()
    }
}

pub fn all() -> Vec<Arc<Context>> {
    lock(&CONTEXTS).clone()
}

pub fn find(handle: Handle) -> Option<Arc<Context>> {
    lock(&CONTEXTS)
        .iter()
        .find(|context| context.place.handle == handle)
        .cloned()
}

/// Accounts for the launches of a context that is about to end.
pub fn settle(handle: Handle) {
    find(handle).inspect(|context| context.settle());
}

/// Drops what belonged to a context that has ended.
pub fn forget(handle: Handle) {
    registry::get().forget_context(handle);
    if let Some(context) = find(handle) {
        context.place.mark_gone();
        context.settle();
        lock(&CONTEXTS).retain(|other| !Arc::ptr_eq(other, &context));
    }
}

/// Accounts for every launch so far.
pub fn finish() {
    all().iter().for_each(|context| context.settle());
}
