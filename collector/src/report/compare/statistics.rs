//! Telling a change from noise.
//!
//! A figure is a function of sums over the samples, so its variance comes from the jackknife. That
//! is then widened for the correlation between neighbouring samples. The two sides are compared
//! as in Welch's test, and the interval of their ratio is Fieller's.

use distrs::StudentsT;

/// The chance that any interval of one comparison misses the true change.
pub const ERROR_RATE: f64 = 0.05;
/// Two samples give so wide an interval that it would hide any change.
pub const MIN_SAMPLES: usize = 3;
/// However correlated the samples seem, they count as this many independent ones. The estimate of
/// the correlation is too rough to let it hide a large change.
const MIN_INDEPENDENT_SAMPLES: f64 = 4.0;

/// How uncertain one side's figure is.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub variance: f64,
    degrees_of_freedom: f64,
}

impl Noise {
    /// From the figure's value without each sample in turn, in the order of time.
    pub fn of(leaving_one_out: &[f64]) -> Option<Self> {
        if leaving_one_out.len() < MIN_SAMPLES {
            return None;
        }
        let count = leaving_one_out.len() as f64;
        let mean = leaving_one_out.iter().sum::<f64>() / count;
        let squares: f64 = leaving_one_out.iter().map(|value| (value - mean).powi(2)).sum();
        let pairs = leaving_one_out.windows(2);
        let products: f64 = pairs.map(|pair| (pair[0] - mean) * (pair[1] - mean)).sum();
        let measured = if squares > 0.0 { products / squares } else { -1.0 };
        // In a short series, the measured correlation is too low by about this much.
        let correlation = (measured + (1.0 + 4.0 * measured) / count).clamp(0.0, 1.0);
        let independent = count * (1.0 - correlation) / (1.0 + correlation);
        let least = MIN_INDEPENDENT_SAMPLES.min(count);
        let independent = independent.max(least);
        let noise = Self {
            // Correlated samples also differ less from their own mean than from the true one.
            variance: squares * (count - 1.0).powi(2) / count / (independent - 1.0),
            // The higher the correlation, the more its own error matters.
            degrees_of_freedom: (independent * independent / count).max(least) - 1.0,
        };
        noise.variance.is_finite().then_some(noise)
    }

    pub fn at_least(self, variance: f64) -> Self {
        Self { variance: self.variance.max(variance), ..self }
    }
}

/// One side's figure.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    /// `None` if there are too few samples to tell.
    pub noise: Option<Noise>,
}

impl Estimate {
    pub fn times(self, factor: f64) -> Self {
        let scale = |noise: Noise| Noise { variance: noise.variance * factor * factor, ..noise };
        Self { value: self.value * factor, noise: self.noise.map(scale) }
    }
}

/// A confidence interval of a change, in percent of A. Its ends may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// `error_rate` is the chance that it misses the true change.
    pub fn of_change(a: Estimate, b: Estimate, error_rate: f64) -> Option<Self> {
        if a.value < 0.0 {
            let Self { low, high } = Self::of_change(a.times(-1.0), b.times(-1.0), error_rate)?;
            return Some(Self { low: -high, high: -low });
        }
        let noises = [a.noise?, b.noise?];
        let variance = noises[0].variance + noises[1].variance;
        let parts = noises.map(|own| (own.variance / variance).powi(2) / own.degrees_of_freedom);
        let tail = error_rate / 2.0;
        let degrees_of_freedom = (1.0 / (parts[0] + parts[1])).max(1.0);
        let t = StudentsT::ppf(1.0 - tail, degrees_of_freedom);

        // The ratios r for which (b - r a)² <= t² (variance of b + r² variance of a).
        let square = a.value.powi(2) - t * t * noises[0].variance;
        let constant = b.value.powi(2) - t * t * noises[1].variance;
        let product = a.value * b.value;
        let root = (product * product - square * constant).max(0.0).sqrt();
        let [mut low, high] = if square > 0.0 {
            [product - root, product + root].map(|end| end / square)
        } else if constant > 0.0 && b.value > 0.0 {
            // A may be 0, and B is not.
            [constant / (product + root), f64::INFINITY]
        } else {
            [f64::NEG_INFINITY, f64::INFINITY]
        };
        if b.value >= 0.0 {
            low = low.max(0.0);
        }
        Some(Self { low: 100.0 * (low - 1.0), high: 100.0 * (high - 1.0) })
    }

    /// Whether it shows that something has changed.
    pub fn is_clear(self) -> bool {
        // Rounding must not make a change of two equal figures that have no noise.
        const SMALLEST_PERCENT: f64 = 1e-4;
        self.low > SMALLEST_PERCENT || self.high < -SMALLEST_PERCENT
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mean_of(values: &[f64]) -> Estimate {
        let (sum, count) = (values.iter().sum::<f64>(), values.len() as f64);
        let without = Vec::from_iter(values.iter().map(|value| (sum - value) / (count - 1.0)));
        Estimate { value: sum / count, noise: Noise::of(&without) }
    }

    /// Around `mean`, with a standard deviation of 2%, and this correlation between neighbours.
    fn series(random: &mut fastrand::Rng, count: usize, mean: f64, correlation: f64) -> Vec<f64> {
        let mut normal = || distrs::Normal::ppf(random.f64().max(1e-12), 0.0, 1.0);
        let mut last = normal();
        let next = |_| {
            last = correlation * last + (1.0 - correlation * correlation).sqrt() * normal();
            mean * (1.0 + 0.02 * last)
        };
        (0..count).map(next).collect()
    }

    /// In how many of 1,000 comparisons some figure has a clear change.
    fn reported(figures: usize, count: usize, correlation: f64, factor: f64) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        let mut is_clear = |figure| {
            let means = [100.0, if figure == 0 { 100.0 * factor } else { 100.0 }];
            let [a, b] = means.map(|mean| mean_of(&series(&mut random, count, mean, correlation)));
            Interval::of_change(a, b, ERROR_RATE / figures as f64).unwrap().is_clear()
        };
        (0..1000).filter(|_| (0..figures).any(&mut is_clear)).count()
    }

    #[test]
    fn noise_is_seldom_reported_however_many_figures_there_are() {
        assert!((10..=50).contains(&reported(1, 10, 0.0, 1.0)));
        assert!(reported(40, 10, 0.0, 1.0) <= 50);
    }

    #[test]
    fn noise_is_seldom_reported_if_neighbouring_intervals_are_correlated() {
        assert!(reported(10, 60, 0.5, 1.0) <= 50);
        assert!(reported(10, 60, 0.9, 1.0) <= 50);
    }

    #[test]
    fn a_tenth_more_is_found_in_ten_runs() {
        assert!(reported(10, 10, 0.0, 1.1) >= 900);
    }

    #[test]
    fn twice_as_much_is_always_found_even_if_the_runs_drift() {
        for (count, correlation) in [(3, 0.0), (5, 0.0), (10, 0.0), (10, 0.95)] {
            assert_eq!(reported(10, count, correlation, 2.0), 1000, "{count} {correlation}");
        }
        let drifting = mean_of(&[443., 439., 442., 450., 410., 402., 398., 391., 393., 405.]);
        let interval = Interval::of_change(
            mean_of(&[17., 25., 20., 19., 21., 20.]),
            drifting,
            ERROR_RATE / 8.0,
        );
        assert!(interval.unwrap().low > 1000.0, "{interval:?}");
    }

    #[test]
    fn the_interval_is_students_if_a_is_exact() {
        // The mean is 110, and its standard error 5.7735. For 2 degrees of freedom, t is 4.3027.
        let found =
            Interval::of_change(mean_of(&[100.0; 3]), mean_of(&[100.0, 120.0, 110.0]), ERROR_RATE);
        let Interval { low, high } = found.unwrap();
        assert!((low + 14.84).abs() < 0.01 && (high - 34.84).abs() < 0.01, "{found:?}");
        assert_eq!(
            Interval::of_change(mean_of(&[1.0, 2.0]), mean_of(&[1.0, 2.0, 3.0]), ERROR_RATE),
            None
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_interval_holds_the_measured_change_and_swapping_the_sides_keeps_the_verdict(
            a in prop::collection::vec(0.0..1e12, 3..20),
            b in prop::collection::vec(0.0..1e12, 3..20),
            shift in 0.0..1e13,
            figures in 1..10_000usize,
        ) {
            let b = Vec::from_iter(b.iter().map(|value| value + shift));
            let [a, b] = [&a, &b].map(|values| mean_of(values));
            let interval = Interval::of_change(a, b, ERROR_RATE / figures as f64).unwrap();
            let change = 100.0 * (b.value / a.value - 1.0);
            prop_assert!(interval.low <= change && change <= interval.high, "{interval:?} {change}");
            prop_assert_eq!(interval.is_clear(), Interval::of_change(b, a, ERROR_RATE / figures as f64).unwrap().is_clear());
        }
    }
}
