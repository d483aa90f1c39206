//! Reading a profile's folded stacks.

#[derive(Debug)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let (names, samples) = line.rsplit_once(' ').unwrap();
            (names.split(';').map(String::from).collect(), samples.parse().unwrap())
        };
        Self(text.lines().map(line).collect())
    }

    /// The samples of the stacks that start with the names in `start`, and end with those in `end`.
    pub fn samples(&self, start: &[&str], end: &[&str]) -> u64 {
        let is_such = |names: &[String]| {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            names.starts_with(start) && names.ends_with(end)
        };
        self.0.iter().filter(|(names, _)| is_such(names)).map(|(_, samples)| samples).sum()
    }

    /// The samples of the stacks that have a name which starts so.
    pub fn through(&self, start: &str) -> u64 {
        let such =
            self.0.iter().filter(|(names, _)| names.iter().any(|name| name.starts_with(start)));
        such.map(|(_, samples)| samples).sum()
    }
}
