//! The sources that a program compiled from strings, which its processes leave in the run's folder.

use std::collections::BTreeMap;
use std::path::Path;

use grace_journal::read_source;
use grace_report::Report;

/// The text of each such source that the report names. A compiler may have put its working directory
/// before the name, and that is taken off.
pub fn gather(folder: &Path, report: &mut Report) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for at in report.positions_mut() {
        let mut parts = at.file.rsplit('/');
        let Some((file, kept)) = parts.next().zip(parts.next()) else {
            continue;
        };
        let name = format!("{kept}/{file}");
        if !texts.contains_key(&name) {
            let Some(text) = read_source(folder, kept) else {
                continue;
            };
            texts.insert(name.clone(), text);
        }
        at.file = name;
    }
    texts
}
