//! What only the host needs.

macro_rules! sources {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("api/", $name)))),*]
    };
}

/// The name and the text of each file of the authors' API, for a new kernel crate to take a copy.
pub const API_SOURCES: &[(&str, &str)] = sources![
    "mod.rs",
    "atomic.rs",
    "float.rs",
    "shared.rs",
    "thread.rs",
    "warp.rs"
];
