//! Which drain each client has last been given, so that it can see a new series start at 0.

use std::{collections::VecDeque, net::IpAddr};

/// Beyond this, the client that has been silent for longest is forgotten.
const MAX_SCRAPERS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scraper {
    /// A person's `curl` must not use up the 0 that is meant for a Prometheus at the same address.
    Http { address: IpAddr, user_agent: Vec<u8> },
    #[cfg(feature = "otlp")]
    Otlp,
}

#[derive(Default)]
pub struct Scrapers(VecDeque<(Scraper, u64)>);

impl Scrapers {
    /// Notes that `scraper` gets this drain. Returns the one that it has had before.
    pub fn advance(&mut self, scraper: Scraper, drain: u64) -> Option<u64> {
        let known = self.0.iter().position(|(own, _)| *own == scraper);
        let before = known.and_then(|place| self.0.remove(place));
        self.0.push_front((scraper, drain));
        self.0.truncate(MAX_SCRAPERS);
        before.map(|(_, drain)| drain)
    }
}
