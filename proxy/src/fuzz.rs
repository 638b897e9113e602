//! The targets of `fuzz/run`. Each panics if its property fails, and says whether the input got that far.

type Target = fn(&[u8]) -> bool;

pub const FUZZ_TARGETS: &[(&str, Target)] =
    &[("hello", crate::listener::hello::fuzz::check), ("tap", crate::listener::tap::fuzz::check)];

/// Cuts bytes into pieces of these sizes, in turn. No piece is empty.
pub(crate) fn pieces<'b>(mut bytes: &'b [u8], sizes: &[u8]) -> Vec<&'b [u8]> {
    let cut = |&size: &u8| {
        let piece = bytes.split_off(..usize::from(size).max(1).min(bytes.len()))?;
        (!piece.is_empty()).then_some(piece)
    };
    sizes.iter().cycle().map_while(cut).collect()
}
