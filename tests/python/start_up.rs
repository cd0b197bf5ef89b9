//! How grace-rs's Python files reach a process, and what they leave as it was.

use std::process::Command;

use crate::support::{BINARY, run};

#[grace_needs::needs(python3)]
#[test]
fn a_replaced_path_keeps_both_sitecustomize_files_and_nothing_heavy_is_imported() {
    let own = tempfile::tempdir().unwrap();
    std::fs::write(own.path().join("sitecustomize.py"), "OWN = 'own'").unwrap();
    let script = "import sys, sitecustomize; \
                  print(sitecustomize.OWN, *(n for n in sorted(sys.modules) if '_grace_rs' in n))";
    let path = format!("PYTHONPATH={}", own.path().display());
    let command = ["--", "env", &path, "python3", "-c", script];
    run(Command::new(BINARY), "--backend cpu", &command)
        .prints("own _grace_rs _grace_rs.imports\n");
}
