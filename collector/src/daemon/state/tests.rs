use super::directory::decode;
use crate::daemon::totals::Totals;

/// Each was saved by a daemon that had counted 1,234 calls in `/sample/a`.
const VERSION_1: &[u8] = include_bytes!("../../../samples/state-1");
const VERSION_2: &[u8] = include_bytes!("../../../samples/state-2");

#[test]
fn a_file_of_each_version_opens_whole() {
    for file in [VERSION_1, VERSION_2] {
        let mut saved = decode(file).unwrap();
        assert_eq!(Totals::restore(saved.totals).of("/sample/a", 0).value, 1234);
        saved.ledger.scale_words(&saved.header.columns);
        let mut lifetimes = saved.ledger.lifetimes.values();
        assert_eq!(lifetimes.find(|one| &*one.path == "/sample/a").unwrap().scaled[0].value, 1234);
    }
}

#[test]
fn a_file_that_is_changed_anywhere_is_refused() {
    for file in [VERSION_1, VERSION_2] {
        for at in 0..file.len() {
            let mut changed = file.to_vec();
            changed[at] ^= 1;
            assert!(decode(&changed).is_err(), "{at}");
        }
    }
}

#[test]
fn a_file_that_is_cut_is_refused_or_is_an_earlier_state() {
    for at in 0..VERSION_1.len() {
        assert!(decode(&VERSION_1[..at]).is_err(), "{at}");
    }
    // The epoch then shows whether the pins still have the rest.
    let epoch = |length| Some(decode(&VERSION_2[..length]).ok()?.position?.epoch);
    let mut epochs: Vec<_> = (0..=VERSION_2.len()).map(epoch).collect();
    epochs.dedup();
    assert!(epochs.is_sorted() && epochs.len() > 2, "{epochs:?}");
    assert_eq!(epochs[0], None);
}
