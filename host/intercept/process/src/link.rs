//! Links the PTX of several translation units into one module, as nvlink does their machine code.
//!
//! A name with a linkage, or a kernel's, means the same thing in every unit: a definition replaces
//! a declaration, and the first of several weak ones stays. Any other name is the unit's own, and
//! gets a prefix if it is taken. A name that nothing defines stays external, so a kernel that needs
//! it fails by that name.

use std::collections::{BTreeMap, BTreeSet};

use grace_ptx::{
    Address, Base, Function, Initial, LocationId, Module, Name, Operand, Space, Statement, Variable,
};

/// Stands between the texts of linked units. It is a comment in PTX.
pub const SEPARATOR: &str = "\n// The next unit of a link.\n";
/// A function of NVIDIA's device runtime. Calls of that library are modelled, and not linked.
const DEVICE_RUNTIME: &str = "__cudaCDP2Malloc";

/// A unit, before or after linking.
pub(crate) struct Input {
    pub text: String,
    pub module: Module,
    /// Why this is not the PTX of the code that a GPU would run.
    pub mismatch: Option<String>,
}

/// Links the units of one image. The lines of the result are those of its joined text.
///
/// An image may hold a unit twice, as PTX and inside the linked machine code. The first counts.
pub(crate) fn link(mut units: Vec<Input>) -> Option<Input> {
    if units.len() <= 1 {
        return units.pop();
    }
    units.retain(|unit| !strong_names(&unit.module).any(|name| &**name == DEVICE_RUNTIME));
    units.sort_by_key(|unit| unit.mismatch.is_some());
    let mut defined = BTreeSet::<Name>::new();
    units.retain(|unit| {
        let is_new = strong_names(&unit.module).all(|name| !defined.contains(name));
        defined.extend(strong_names(&unit.module).filter(|_| is_new).cloned());
        is_new
    });

    let mut taken = BTreeSet::from_iter(units.iter().flat_map(|unit| public_names(&unit.module)));
    let (mut linker, mut texts, mut lines, mut mismatch) = (Linker::default(), Vec::new(), 0, None);
    for (number, mut unit) in units.into_iter().enumerate() {
        keep_apart(&mut unit.module, number, &mut taken);
        linker.add(unit.module, lines);
        lines += (unit.text.matches('\n').count() + SEPARATOR.matches('\n').count()) as u32;
        texts.push(unit.text);
        mismatch = mismatch.or(unit.mismatch);
    }
    Some(Input {
        text: texts.join(SEPARATOR),
        module: linker.finish(),
        mismatch,
    })
}

/// How a unit has a name, from the weakest claim to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Private,
    Declared,
    Weak,
    Strong,
}

impl Claim {
    fn of_linkage(linkage: Option<&str>) -> Self {
        match linkage {
            None => Self::Private,
            Some("extern") => Self::Declared,
            Some("visible") => Self::Strong,
            Some(_) => Self::Weak,
        }
    }

    fn of_variable(variable: &Variable) -> Self {
        Self::of_linkage(variable.linkage.as_deref())
    }

    fn of_function(function: &Function) -> Self {
        match Self::of_linkage(function.linkage.as_deref()) {
            // The host finds a static kernel by its name, which nvcc makes unique.
            Self::Private if function.is_entry && function.is_defined => Self::Strong,
            Self::Private => Self::Private,
            _ if !function.is_defined => Self::Declared,
            claim => claim,
        }
    }
}

fn claims(module: &Module) -> impl Iterator<Item = (&Name, Claim)> {
    let variables = (module.variables.iter()).map(|v| (&v.name, Claim::of_variable(v)));
    variables.chain((module.functions.iter()).map(|f| (&f.name, Claim::of_function(f))))
}

fn strong_names(module: &Module) -> impl Iterator<Item = &Name> {
    claims(module).filter_map(|(name, claim)| (claim == Claim::Strong).then_some(name))
}

fn public_names(module: &Module) -> impl Iterator<Item = Name> {
    let public = claims(module).filter(|&(_, claim)| claim != Claim::Private);
    public.map(|(name, _)| name.clone())
}

/// Renames what is the unit's own, where that is `taken`, and adds its names there.
fn keep_apart(module: &mut Module, number: usize, taken: &mut BTreeSet<Name>) {
    let private = claims(module).filter_map(|(name, c)| (c == Claim::Private).then_some(name));
    let inner = module.functions.iter().flat_map(Function::variables);
    let lasting = inner.filter(|v| matches!(v.space, Space::Shared | Space::Global | Space::Const));
    let own = BTreeSet::from_iter(private.chain(lasting.map(|v| &v.name)).cloned());
    // This is nvcc's form for a static name, which reports show without its prefix.
    let unit = format!("unit{number}");
    let apart = |name: &Name| format!("__nv_static_{}_{unit}_{name}", unit.len()).into();
    let clashing = own.intersection(taken);
    let new: BTreeMap<Name, Name> = clashing.map(|name| (name.clone(), apart(name))).collect();
    taken.extend(own);
    rename(module, &new);
}

fn rename(module: &mut Module, new: &BTreeMap<Name, Name>) {
    let name = |name: &mut Name| {
        if let Some(new) = new.get(name) {
            *name = new.clone();
        }
    };
    let variable = |variable: &mut Variable| {
        name(&mut variable.name);
        for initial in &mut variable.init {
            if let Initial::Address { symbol, .. } = initial {
                name(symbol);
            }
        }
    };
    let mut operand = |operand: &mut Operand| {
        if let Operand::Symbol(symbol, _)
        | Operand::Address(Address {
            base: Base::Symbol(symbol),
            ..
        }) = operand
        {
            name(symbol);
        }
    };
    module.variables.iter_mut().for_each(variable);
    for (alias, target) in &mut module.aliases {
        name(alias);
        name(target);
    }
    for function in &mut module.functions {
        name(&mut function.name);
        for statement in &mut function.body {
            match statement {
                Statement::Instruction(instruction) => {
                    let operands = instruction.operands.iter_mut();
                    operands.for_each(|whole| whole.rewrite_leaves(&mut operand));
                }
                Statement::Variable(inner) => variable(inner),
                Statement::CallTargets(_, targets) => targets.iter_mut().for_each(name),
                Statement::Label(_)
                | Statement::Prototype(_)
                | Statement::Pragma(_)
                | Statement::Open
                | Statement::Close => {}
            }
        }
    }
}

/// The module so far, and where each name is in its lists.
#[derive(Default)]
struct Linker {
    module: Module,
    variables: BTreeMap<Name, usize>,
    functions: BTreeMap<Name, usize>,
}

impl Linker {
    /// Adds a unit whose text follows that many lines.
    fn add(&mut self, mut unit: Module, lines: u32) {
        let first_location = self.add_locations(&mut unit);
        self.add_target(&unit);
        for mut variable in unit.variables {
            variable.line += lines;
            self.add_variable(variable);
        }
        for mut function in unit.functions {
            function.line += lines;
            for statement in &mut function.body {
                if let Statement::Instruction(instruction) = statement {
                    instruction.line += lines;
                    (instruction.location.iter_mut()).for_each(|id| id.0 += first_location.0);
                } else if let Statement::Variable(variable) = statement {
                    variable.line += lines;
                }
            }
            self.add_function(function);
        }
        self.module.aliases.extend(unit.aliases);
    }

    /// Takes the unit's files and locations, and gives the id that its first location now has.
    fn add_locations(&mut self, unit: &mut Module) -> LocationId {
        let (files, mut numbers) = (&mut self.module.files, BTreeMap::new());
        for (old, path) in std::mem::take(&mut unit.files) {
            let known = files.iter().find(|(_, known)| **known == path);
            let number = known.map_or(files.len() as u32 + 1, |(&number, _)| number);
            files.insert(number, path);
            numbers.insert(old, number);
        }
        let first = self.module.locations.len() as u32;
        for mut location in unit.locations.drain(..) {
            // No file has the number 0.
            location.file = numbers.get(&location.file).copied().unwrap_or(0);
            (location.inlined_at.iter_mut()).for_each(|id| id.0 += first);
            self.module.locations.push(location);
        }
        LocationId(first)
    }

    /// The result has the newest target, with a suffix such as `a` or the word `debug` if any has it.
    fn add_target(&mut self, unit: &Module) {
        let module = &mut self.module;
        module.version = module.version.max(unit.version);
        let rank = |m: &Module| (m.architecture(), m.target.first().cloned());
        let mut other = unit.target.clone();
        if rank(unit) > rank(module) {
            std::mem::swap(&mut module.target, &mut other);
        }
        other.retain(|word| word == "debug" && !module.target.contains(word));
        module.target.extend(other);
    }

    fn add_variable(&mut self, variable: Variable) {
        let list = &mut self.module.variables;
        let position = *(self.variables.entry(variable.name.clone())).or_insert(list.len());
        let Some(known) = list.get_mut(position) else {
            return list.push(variable);
        };
        let alignment = known.alignment().max(variable.alignment());
        if Claim::of_variable(&variable) > Claim::of_variable(known) {
            *known = variable;
        }
        known.align = Some(alignment);
    }

    fn add_function(&mut self, function: Function) {
        let list = &mut self.module.functions;
        let position = *(self.functions.entry(function.name.clone())).or_insert(list.len());
        match list.get_mut(position) {
            None => list.push(function),
            Some(known) if Claim::of_function(&function) > Claim::of_function(known) => {
                *known = function;
            }
            Some(_) => {}
        }
    }

    fn finish(mut self) -> Module {
        // A unit may call a function by an alias that another unit declares.
        let aliases = BTreeMap::from_iter(std::mem::take(&mut self.module.aliases));
        (self.module.functions).retain(|f| f.is_defined || !aliases.contains_key(&f.name));
        rename(&mut self.module, &aliases);
        // A compiler wants a variable declared before an initialiser takes its address.
        let is_address = |initial: &Initial| matches!(initial, Initial::Address { .. });
        (self.module.variables).sort_by_key(|variable| variable.init.iter().any(is_address));
        self.module
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(body: &str) -> Input {
        let text = format!(".version 8.0\n.target sm_80\n.address_size 64\n{body}\n");
        Input {
            module: grace_ptx::parse(&text).unwrap(),
            text,
            mismatch: None,
        }
    }

    #[test]
    fn public_names_meet_and_private_ones_stay_apart() {
        let caller = ".extern .func f(); .extern .global .u32 all; .global .u32 own = 1;
            .weak .func w() { ret; }
            .visible .entry k() { .shared .u32 s; st.shared.u32 [s], 1; call f; ret; }";
        let callee = ".visible .global .u32 all = 7; .global .u32 own = 2; .weak .func w() { ret; }
            .visible .func f() { .shared .u32 s; st.shared.u32 [s], 2;
            st.global.u32 [own], 3; ret; }";
        let linked = link(vec![unit(caller), unit(callee), unit(caller)]).unwrap();
        let module = &linked.module;
        assert_eq!(linked.text.matches(SEPARATOR).count(), 1);
        assert!(module.functions.len() == 3 && module.functions.iter().all(|f| f.is_defined));
        let variables = module.variables.iter().map(|v| (&*v.name, v.init.len()));
        let renamed = "__nv_static_5_unit1_own";
        assert_eq!(
            Vec::from_iter(variables),
            [("all", 1), ("own", 1), (renamed, 1)]
        );

        let kernel = module.find_function("k").unwrap();
        assert_eq!(
            grace_ptx::SharedLayout::new(module, kernel, 0)
                .symbols
                .len(),
            2
        );
        let callee = module.function(module.find_function("f").unwrap());
        let (_, store) = callee.instructions().nth(1).unwrap();
        assert!(store.to_string().contains(renamed));
        let line = linked.text.lines().nth(store.line as usize - 1).unwrap();
        assert!(line.contains("st.global.u32 [own]"), "{line}");
        grace_ptx::parse(&module.to_string()).unwrap();
    }
}
