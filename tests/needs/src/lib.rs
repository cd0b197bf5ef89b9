//! Marks a test as ignored where a tool that it needs is missing.

use std::env;

use proc_macro::TokenStream;

/// `#[needs(nvcc, ptxas)]`, before `#[test]`, ignores the test unless each of those is on the path.
/// A name in capitals is an environment variable that must be set.
///
/// With `CI` set nothing is ignored, so a missing tool fails the test.
#[proc_macro_attribute]
pub fn needs(tools: TokenStream, test: TokenStream) -> TokenStream {
    let tools = tools.to_string().replace(char::is_whitespace, "");
    let attribute = match missing(&tools) {
        Some(tool) if env::var_os("CI").is_none() => format!(r#"#[ignore = "needs {tool}"]"#),
        _ => String::new(),
    };
    let attribute: TokenStream = attribute.parse().expect("a tool's name has no quote");
    attribute.into_iter().chain(test).collect()
}

/// The first of the comma-separated `tools` that is not to be found.
fn missing(tools: &str) -> Option<&str> {
    let path = env::var_os("PATH").unwrap_or_default();
    tools.split(',').find(|tool| {
        if !tool.contains(char::is_lowercase) {
            return env::var_os(tool).is_none();
        }
        let file = format!("{tool}{}", env::consts::EXE_SUFFIX);
        !env::split_paths(&path).any(|folder| folder.join(&file).is_file())
    })
}

#[test]
fn the_missing_tool_is_named() {
    assert_eq!(missing("cargo,PATH"), None);
    assert_eq!(missing("cargo,no-such-tool"), Some("no-such-tool"));
    assert_eq!(missing("NO_SUCH_VARIABLE,cargo"), Some("NO_SUCH_VARIABLE"));
}
