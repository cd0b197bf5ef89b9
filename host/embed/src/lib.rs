//! Embeds the shared library that a dependency compiles to.
//!
//! Stable Cargo builds a dependency's `cdylib`, but does not say where it is. It does tell the
//! compiler where the same crate's `rlib` is, and the two lie side by side. So the binary and the
//! libraries that it embeds are made in one build, which compiles each crate once.

use std::env::{self, consts};
use std::ffi::OsStr;
use std::path::{self, Path};

use proc_macro::TokenStream;

/// The bytes of a dependency's shared library, as a `&'static [u8]`.
///
/// The dependency needs `crate-type = ["cdylib", "rlib"]`. Under `cargo check`, which links
/// nothing, there are no bytes.
#[proc_macro]
pub fn shared_library(name: TokenStream) -> TokenStream {
    let prefix = format!("{name}=");
    let rlib = env::args_os().find_map(|argument| {
        let path = argument.to_str()?.strip_prefix(&prefix)?;
        path::absolute(Path::new(path)).ok()
    });
    let code = match rlib {
        Some(rlib) if rlib.extension() == Some(OsStr::new("rlib")) => {
            let library = rlib.with_extension(consts::DLL_EXTENSION);
            format!("include_bytes!({library:?}).as_slice()")
        }
        Some(_) => r#"b"".as_slice()"#.into(),
        None => format!(r#"compile_error!("`{name}` is not a dependency")"#),
    };
    code.parse().expect("the code is well formed")
}
