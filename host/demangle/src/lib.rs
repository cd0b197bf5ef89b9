//! The source names of mangled kernels and variables. A name that is not mangled stays as it is.

use cpp_demangle::{DemangleOptions, Symbol};

/// The longest name that is shown with all its template arguments.
const MAX_SHORT_CHARS: usize = 72;
/// How deep the template arguments of a shortened name may be nested.
const MAX_SHORT_DEPTH: usize = 3;

/// A function's path with its template arguments, such as `ns::reduce<float>`.
pub fn function(name: &str) -> String {
    demangle(name, DemangleOptions::new().no_params().no_return_type())
}

/// The same for a headline. If it is long, template arguments give way to `...`, the most deeply
/// nested first: `cutlass::Kernel<cutlass::gemm::Gemm<...> >`.
pub fn short_function(name: &str) -> String {
    // Numba spells out the `<locals>` and `<lambda>` of a Python function's qualified name.
    let full = (function(name).replace("_3clocals_3e::", "")).replace("_3clambda_3e", "lambda");
    let shorter = (0..=MAX_SHORT_DEPTH).rev().map(|depth| elide(&full, depth));
    let mut forms = std::iter::once(full.clone()).chain(shorter);
    forms
        .find(|form| form.chars().count() <= MAX_SHORT_CHARS)
        .unwrap_or_else(|| {
            let bare = elide(&full, 0);
            match bare.char_indices().nth(2 * MAX_SHORT_CHARS) {
                Some((end, _)) => format!("{}...", &bare[..end]),
                None => bare,
            }
        })
}

/// `text` with only the template arguments that are nested at most `kept` deep.
fn elide(text: &str, kept: usize) -> String {
    let (mut short, mut depth) = (String::new(), 0usize);
    for c in text.chars() {
        depth = depth.saturating_sub(usize::from(c == '>'));
        if depth <= kept {
            short.push(c);
        }
        if c == '<' {
            short += if depth == kept { "..." } else { "" };
            depth += 1;
        }
    }
    short
}

/// A function with its parameters, which tell overloads apart: `ns::reduce<float>(float*, int)`.
pub fn signature(name: &str) -> String {
    demangle(name, DemangleOptions::new().no_return_type())
}

/// A variable's name without the function or namespace that holds it, such as `tile`.
pub fn variable(name: &str) -> String {
    unqualified(&signature(name)).to_owned()
}

/// The last part of a demangled path: `reduce<a::b>` for `ns::reduce<a::b>`.
pub fn unqualified(path: &str) -> &str {
    let mut depth = 0;
    for (at, c) in path.char_indices().rev() {
        match c {
            '>' | ')' => depth += 1,
            '<' | '(' => depth -= 1,
            ':' if depth == 0 => return &path[at + 1..],
            _ => {}
        }
    }
    path
}

fn demangle(name: &str, options: DemangleOptions) -> String {
    let name = without_unit_prefix(name).unwrap_or(name);
    // Rust goes first, since its legacy names also read as C++.
    if name.starts_with('_')
        && let Ok(rust) = rustc_demangle::try_demangle(name)
    {
        return format!("{rust:#}");
    }
    // Without the prefix, `f` would read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name).ok());
    let cpp = symbol.flatten();
    match cpp.and_then(|symbol| symbol.demangle_with_options(&options).ok()) {
        Some(text) => without_abi_tags(&text),
        None => name.to_owned(),
    }
}

/// With `-rdc=true`, nvcc puts `__nv_static_N_ID_` before each name that has internal linkage. `ID`
/// has `N` bytes, and is a hash of the translation unit.
pub fn without_unit_prefix(name: &str) -> Option<&str> {
    let (length, rest) = name.strip_prefix("__nv_static_")?.split_once('_')?;
    rest.get(length.parse().ok()?..)?.strip_prefix('_')
}

/// Numba hangs a hundred characters of compiler flags on each name as `[abi:...]`.
fn without_abi_tags(text: &str) -> String {
    let mut parts = text.split("[abi:");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once(']').map_or(part, |(_, after)| after));
    std::iter::once(first).chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions() {
        for (mangled, expected) in [
            ("reduce", "reduce"),
            ("f", "f"),
            ("_Z", "_Z"),
            ("_Z6reducePfi", "reduce"),
            ("_ZN2ns6reduceIfEEvPT_", "ns::reduce<float>"),
            ("__nv_static_22__7ed3fbd0_5_st_cu_main__Z1kPi", "k"),
            ("__nv_static_99_k", "__nv_static_99_k"),
            ("_ZN7kernels4scan17h0123456789abcdefE", "kernels::scan"),
            ("_ZN8__main__4normB2v1B4cw51Ef", "__main__::norm"),
        ] {
            assert_eq!(function(mangled), expected);
        }
        assert_eq!(signature("_Z6reducePfi"), "reduce(float*, int)");
    }

    #[test]
    fn long_names_lose_their_innermost_arguments() {
        let long = "Tile".repeat(20);
        assert_eq!(short_function("_ZN2ns6reduceIfEEvPT_"), "ns::reduce<float>");
        assert_eq!(short_function(&format!("_Z1kI80{long}Evv")), "k<...>");
        assert_eq!(
            short_function(&format!("_Z1kI4GemmI80{long}ELi4EEvv")),
            "k<Gemm<...>, 4>"
        );
        assert_eq!(short_function(&long), long);
        assert_eq!(
            short_function("_ZN1m4test12_3clocals_3e1kB2v1Ef"),
            "m::test::k"
        );
        assert_eq!(short_function(&long.repeat(9)).len(), 147);
    }

    #[test]
    fn variables() {
        for (mangled, expected) in [
            ("global_smem", "global_smem"),
            ("_ZZ9coclusterE3sum", "sum"),
            ("_ZZN2ns6reduceIfEEvPT_E4tile", "tile"),
            ("__nv_static_22__7ed3fbd0_5_st_cu_main_g", "g"),
            ("_ZN2ns4tileE", "tile"),
            ("_ZN14_cudapy_smem_14leftE", "left"),
            ("_ZN4tile17h4313779771084058E", "tile"),
        ] {
            assert_eq!(variable(mangled), expected);
        }
    }
}
