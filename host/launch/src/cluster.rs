//! Gives a kernel the cluster shape that its host code would pass at launch.
//!
//! The shape goes into the PTX as `.reqnctapercluster`, where every backend already looks for it.

use anyhow::{Result, bail, ensure};
use grace_ptx::FunctionId;

use crate::limits;
use crate::source::Source;

const DIRECTIVE: &str = "reqnctapercluster";

/// How many opening braces may stand, in comments, between a kernel's declaration and its body.
const MOST_BRACES: usize = 16;

/// Makes `entry` run in clusters of `cluster` blocks. Line numbers do not change.
pub fn impose(source: &mut Source, entry: FunctionId, cluster: [u32; 3]) -> Result<()> {
    limits::check_cluster(cluster)?;
    let kernel = source.module.function(entry);
    if let Some(own) = limits::directive(kernel, DIRECTIVE) {
        ensure!(
            own == cluster,
            "cluster {cluster:?} is not the {own:?} that the kernel requires (.{DIRECTIVE})"
        );
        return Ok(());
    }
    ensure!(
        source.module.architecture() >= Some(90),
        "clusters need PTX for sm_90 or newer"
    );
    ensure!(
        kernel.directive("maxclusterrank").is_none(),
        "the kernel's .maxclusterrank cannot stand beside a fixed cluster; take it out of the PTX"
    );

    let lines = source.text.split_inclusive('\n');
    let skipped = (kernel.line as usize).saturating_sub(1);
    let start: usize = lines.take(skipped).map(str::len).sum();
    let [x, y, z] = cluster;
    // The parser, which knows a comment from code, says which brace opens the body.
    for (brace, _) in source.text[start..].match_indices('{').take(MOST_BRACES) {
        let mut text = source.text.clone();
        text.insert_str(start + brace, &format!(" .{DIRECTIVE} {x}, {y}, {z} "));
        if let Ok(mut module) = grace_ptx::parse(&text)
            && module.function(entry).directive(DIRECTIVE).is_some()
        {
            grace_trim::spell_out_printed_strings(&mut module);
            (source.text, source.module) = (text, module);
            return Ok(());
        }
    }
    bail!("cannot add the cluster to the PTX; write `.{DIRECTIVE} {x}, {y}, {z}` before its body")
}
