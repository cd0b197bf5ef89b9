//! What the hooks and the stand-in both need inside a checked program's process: the images that it
//! loads, and threads and memory that do not disturb it.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

pub mod export;
pub mod image;
pub mod installed;
pub mod link;
pub mod loaded;
pub mod order;
pub mod pages;
pub mod threads;
