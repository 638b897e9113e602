//! The unit test of each crate with fuzz targets. Each links to this file, so that its package has it.

use std::fs;
use std::path::Path;

#[test]
fn fuzz_targets_hold_on_their_seeds() {
    let parents = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let seeds = parents.map(|it| it.join("fuzz/seeds")).find(|it| it.is_dir()).unwrap();
    for (name, target) in crate::fuzz::FUZZ_TARGETS {
        let folder = seeds.join(name);
        let mut reached = false;
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            println!("{}", path.display());
            let seed = fs::read(path).unwrap();
            reached |= target(&seed);
            for at in (0..seed.len()).step_by(seed.len() / 8 + 1) {
                target(&seed[..at]);
                target(&[&seed[..at], &seed[at + 1..]].concat());
            }
        }
        assert!(reached, "no seed of {name} gets as far as its property");
    }
}
