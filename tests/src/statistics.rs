//! Medians and spread.

/// A series of measurements.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Summary {
    pub median: f64,
    /// The first and the third quartile.
    pub low: f64,
    pub high: f64,
    pub most: f64,
    pub runs: usize,
}

impl Summary {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let most = *values.last()?;
        let quantile = |share: f64| {
            let place = share * (values.len() - 1) as f64;
            values[place as usize] * (1.0 - place.fract())
                + values[place.ceil() as usize] * place.fract()
        };
        Some(Self {
            median: quantile(0.5),
            low: quantile(0.25),
            high: quantile(0.75),
            most,
            runs: values.len(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_lie_between_the_values_in_order() {
        assert_eq!(
            Summary::of([4.0, 1.0, 100.0, 2.0]),
            Some(Summary { median: 3.0, low: 1.75, high: 28.0, most: 100.0, runs: 4 })
        );
        assert_eq!(Summary::of([]), None);
    }
}
