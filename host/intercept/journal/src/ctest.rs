//! What a process can see of the ctest run that it is part of.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

/// ctest does not tell a test its name. This is enough to find that in ctest's list of tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CtestChild {
    /// The path of ctest itself.
    pub ctest: String,
    /// Its working directory, which is in the build tree.
    pub build: String,
    /// What it was given with `-C`.
    pub configuration: Option<String>,
    /// The command line of the process that it started: this one, or an ancestor.
    pub arguments: Vec<String>,
    /// That process's working directory.
    pub directory: String,
    /// The [digest](Self::digest) of each `NAME=VALUE` that it started with. Values may be secret.
    pub environment: Vec<u64>,
}

impl CtestChild {
    /// Stands for one variable of the environment.
    pub fn digest(assignment: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        assignment.hash(&mut hasher);
        hasher.finish()
    }
}
