//! From values to pixels: an axis takes the values that it must show, and becomes a scale with ticks.

use super::text;

/// How the values of an axis are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    /// A base unit that takes a decimal prefix.
    Si(&'static str),
    /// One that takes none. It may be empty.
    Plain(&'static str),
    /// Fractions, written as percentages.
    Percent,
    /// The same, with a sign.
    Change,
    /// Whole numbers.
    Count,
    /// Powers of two, as such.
    PowerOfTwo,
    /// Powers of two, as KiB and MiB.
    Size,
}

#[derive(Clone, Debug)]
pub(crate) struct Axis {
    name: String,
    unit: Unit,
    is_log: bool,
    /// Shown whatever the data.
    included: Vec<f64>,
    /// Whether it reaches on to the next tick.
    is_rounded: bool,
}

impl Axis {
    pub fn linear(name: impl Into<String>, unit: Unit) -> Self {
        Self {
            name: name.into(),
            unit,
            is_log: false,
            included: Vec::new(),
            is_rounded: true,
        }
    }

    pub fn log(name: impl Into<String>, unit: Unit) -> Self {
        Self {
            is_log: true,
            is_rounded: false,
            ..Self::linear(name, unit)
        }
    }

    /// Logarithmic if the values span more than a linear axis can show, and else from zero.
    pub fn suiting(name: impl Into<String>, unit: Unit, values: &[f64]) -> Self {
        match extent(values.iter().copied()) {
            Some((low, high)) if low > 0.0 && high >= 20.0 * low => Self::log(name, unit),
            _ => Self::linear(name, unit).including([0.0]),
        }
    }

    /// For the values of a sweep: logarithmic if their steps grow.
    pub fn along(name: impl Into<String>, unit: Unit, values: &[f64]) -> Self {
        let mut values = values.to_vec();
        values.sort_by(f64::total_cmp);
        values.dedup();
        match values[..] {
            [a, b, ..]
                if a > 0.0
                    && values
                        .windows(2)
                        .any(|pair| pair[1] - pair[0] > 3.0 * (b - a)) =>
            {
                Self::log(name, unit)
            }
            [_, _, _, ..] => Self::linear(name, unit),
            _ => Self::suiting(name, unit, &values),
        }
    }

    pub fn including(mut self, values: impl IntoIterator<Item = f64>) -> Self {
        self.included.extend(values);
        self
    }

    /// Ends where its values do.
    pub fn tight(self) -> Self {
        Self {
            is_rounded: false,
            ..self
        }
    }

    /// Sizes that no measurement has get no place, so that ranges and their ticks stay finite.
    pub fn shows(&self, value: f64) -> bool {
        let is_sane = value == 0.0 || (1e-40..1e40).contains(&value.abs());
        is_sane && (value > 0.0 || !self.is_log)
    }

    /// The scale from pixel `from` to pixel `to`. An upright one runs from a larger to a smaller.
    pub(super) fn scale(&self, values: impl IntoIterator<Item = f64>, pixels: (f64, f64)) -> Scale {
        let all = values.into_iter().chain(self.included.iter().copied());
        let range = extent(all.filter(|&value| self.shows(value))).unwrap_or((1.0, 1.0));
        let length = (pixels.1 - pixels.0).abs();
        let most = (length / if pixels.1 < pixels.0 { 36.0 } else { 48.0 }).max(2.0) as usize;
        let mut attempts = (1..=most)
            .rev()
            .map(|count| self.ticked(range, count, pixels));
        let roomy = attempts.find(|scale| pixels.1 < pixels.0 || scale.has_room());
        roomy.unwrap_or_else(|| self.ticked(range, 1, pixels))
    }

    fn ticked(&self, (mut low, mut high): (f64, f64), count: usize, pixels: (f64, f64)) -> Scale {
        let (values, step);
        if self.is_log {
            // Room for the markers, and for two ticks: a factor of 5 always has them.
            let is_narrow = high < 5.0 * low;
            let margin = (high / low).powf(0.03).max((5.0 * low / high).sqrt());
            if is_narrow || !self.included.contains(&low) {
                low /= margin;
            }
            if is_narrow || !self.included.contains(&high) {
                high *= margin;
            }
            let is_binary = matches!(self.unit, Unit::PowerOfTwo | Unit::Size);
            (values, step) = (log_ticks(low, high, count, is_binary), 0.0);
        } else {
            if high - low <= 1e-9 * high.abs() {
                let reach = if high == 0.0 { 1.0 } else { high.abs() / 100.0 };
                (low, high) = (if low == 0.0 { 0.0 } else { low - reach }, high + reach);
            }
            let least = if self.unit == Unit::Count { 1.0 } else { 0.0 };
            step = round_step((high - low) / count as f64).max(least);
            if self.is_rounded {
                (low, high) = (floor(low / step) * step, -floor(-high / step) * step);
            }
            let numbers = -floor(-low / step) as i64..=floor(high / step) as i64;
            values = numbers.map(|multiple| multiple as f64 * step).collect();
        }
        let (title, labels) = self.words(&values, step);
        Scale {
            is_log: self.is_log,
            range: (low, high),
            pixels,
            title,
            ticks: values.into_iter().zip(labels).collect(),
        }
    }

    /// The title with the unit, and the ticks' labels. `step` is 0 on a logarithmic axis.
    fn words(&self, ticks: &[f64], step: f64) -> (String, Vec<String>) {
        let titled = |unit: &str| match unit {
            "" => self.name.clone(),
            _ => format!("{} ({unit})", self.name),
        };
        let each = |label: &dyn Fn(f64) -> String| ticks.iter().map(|&tick| label(tick)).collect();
        let scaled = |size: f64| each(&|tick| number(tick / size, step / size));
        match self.unit {
            Unit::Si(unit @ "s") if self.is_log => {
                let label = |tick| {
                    let (size, prefix) = prefix(tick, unit);
                    format!("{} {prefix}{unit}", number(tick / size, 0.0))
                };
                (titled(""), each(&label))
            }
            Unit::Si(unit) => {
                let (low, high) = extent(ticks.iter().map(|tick| tick.abs())).unwrap_or((1.0, 1.0));
                let typical = if self.is_log {
                    (low * high).sqrt()
                } else {
                    high / 2.0
                };
                let (size, prefix) = prefix(typical, unit);
                (titled(&format!("{prefix}{unit}")), scaled(size))
            }
            Unit::Plain(unit) => (titled(unit), scaled(1.0)),
            Unit::Percent => (titled("%"), scaled(0.01)),
            Unit::Change => {
                let sign = |tick| if tick > 0.0 { "+" } else { "" };
                let label = |tick| format!("{}{}", sign(tick), number(tick * 100.0, step * 100.0));
                (titled("%"), each(&label))
            }
            Unit::PowerOfTwo if self.is_log => (titled(""), each(&|tick| power("2", tick.log2()))),
            Unit::Size if self.is_log => (titled(""), each(&crate::words::size)),
            Unit::Size => (titled("B"), scaled(1.0)),
            Unit::Count | Unit::PowerOfTwo => (titled(""), scaled(1.0)),
        }
    }
}

/// An axis that has been laid out.
#[derive(Clone, Debug)]
pub(super) struct Scale {
    is_log: bool,
    pub range: (f64, f64),
    pub pixels: (f64, f64),
    pub title: String,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// The pixel of a value, unless it has none.
    pub fn at(&self, value: f64) -> Option<f64> {
        let place = |value: f64| if self.is_log { value.ln() } else { value };
        let (low, high) = (place(self.range.0), place(self.range.1));
        let share = (place(value) - low) / (high - low);
        let (from, to) = self.pixels;
        (share.abs() < 1e40).then_some(from + share * (to - from))
    }

    pub fn placed_ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        (self.ticks.iter()).filter_map(|(value, label)| Some((self.at(*value)?, label.as_str())))
    }

    pub fn widest_label(&self) -> f64 {
        let widths = self.ticks.iter().map(|(_, label)| text::width(label));
        widths.fold(0.0, f64::max)
    }

    fn has_room(&self) -> bool {
        let ticks = Vec::from_iter(self.placed_ticks());
        ticks.windows(2).all(|pair| {
            pair[1].0 - pair[0].0 >= (text::width(pair[0].1) + text::width(pair[1].1)) / 2.0 + 14.0
        })
    }
}

/// The smallest and the largest.
pub(crate) fn extent(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let widen = |(low, high): (f64, f64), (value, _): (f64, f64)| (low.min(value), high.max(value));
    values.map(|value| (value, value)).reduce(widen)
}

/// Forgives the rounding of a division.
fn floor(value: f64) -> f64 {
    (value + 1e-9).floor()
}

/// The next of 1, 2, 5, 10, 20, ...
fn round_step(least: f64) -> f64 {
    let decade = 10_f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
    steps.find(|&step| step >= least).unwrap_or(10.0 * decade)
}

fn log_ticks(low: f64, high: f64, count: usize, is_binary: bool) -> Vec<f64> {
    let base: f64 = if is_binary { 2.0 } else { 10.0 };
    let powers = low.log(base).floor() as i32..=high.log(base).ceil() as i32;
    let ticks = |factors: &[f64], stride: i32| {
        let powers = powers.clone().filter(|power| power % stride == 0);
        let all =
            powers.flat_map(|power| factors.iter().map(move |factor| factor * base.powi(power)));
        Vec::from_iter(all.filter(|tick| (low * 0.999_999..=high * 1.000_001).contains(tick)))
    };
    let fine = (!is_binary).then(|| ticks(&[1.0, 2.0, 5.0], 1));
    let mut choices = fine
        .into_iter()
        .chain((1..).map(|stride| ticks(&[1.0], stride)));
    let mut chosen = choices.next().unwrap_or_default();
    while chosen.len() > count + 1 {
        match choices.next() {
            Some(fewer) if fewer.len() >= 2 => chosen = fewer,
            _ => break,
        }
    }
    chosen
}

fn prefix(value: f64, unit: &str) -> (f64, &'static str) {
    const PREFIXES: [&str; 10] = ["p", "n", "µ", "m", "", "k", "M", "G", "T", "P"];
    let largest = if unit == "s" { 0.0 } else { 5.0 };
    let thousands = if value > 0.0 {
        floor(value.log10() / 3.0).clamp(-4.0, largest)
    } else {
        0.0
    };
    (
        1000_f64.powf(thousands),
        PREFIXES[(thousands + 4.0) as usize],
    )
}

/// With as many digits as tell it from a value that is `step` away. A step of 0 gives one digit.
fn number(value: f64, step: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let exponent = floor(value.abs().log10());
    let last = if step > 0.0 {
        floor(step.log10())
    } else {
        exponent
    };
    let text = if (-4.0..6.0).contains(&exponent) || exponent - last > 2.0 {
        format!("{value:.*}", (-last).clamp(0.0, 40.0) as usize)
    } else {
        let factor = format!("{:.2}", value / 10_f64.powf(exponent));
        match factor.trim_end_matches('0').trim_end_matches('.') {
            "1" => power("10", exponent),
            factor => format!("{factor}×{}", power("10", exponent)),
        }
    };
    text.replace('-', "−")
}

fn power(base: &str, exponent: f64) -> String {
    const DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let raise = |letter: char| {
        letter
            .to_digit(10)
            .map_or('⁻', |digit| DIGITS[digit as usize])
    };
    let digits = (exponent.round() as i64).to_string();
    base.chars().chain(digits.chars().map(raise)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a reader takes a label to mean.
    fn meaning(label: &str) -> f64 {
        let lower = |letter| match "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().position(|digit| digit == letter)
        {
            Some(digit) => char::from(b'0' + digit as u8),
            None if "⁻−".contains(letter) => '-',
            None => letter,
        };
        let is_raised = label.ends_with(|letter: char| !letter.is_ascii());
        let text = match label.split_once("×10") {
            Some((factor, exponent)) => format!("{factor}e{exponent}"),
            None if is_raised => label.replacen("10", "1e", 1),
            None => label.into(),
        };
        String::from_iter(text.chars().map(lower)).parse().unwrap()
    }

    #[test]
    fn any_range_is_shown_whole_with_ticks_that_say_their_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            let is_log = round % 2 == 0;
            let sign = if !is_log && random.bool() { -1.0 } else { 1.0 };
            let one = sign * 10_f64.powf(random.f64() * 24.0 - 12.0);
            let other = one + one.abs() * 10_f64.powf(random.f64() * 16.0 - 8.0);
            let axis = if is_log { Axis::log } else { Axis::linear }("x", Unit::Plain(""));
            let length = 250.0 + 450.0 * random.f64();
            let scale = axis.scale([one, other], (0.0, length));
            for value in [one, other] {
                assert!((-0.01..length + 0.01).contains(&scale.at(value).unwrap()));
            }
            assert!(scale.ticks.len() >= 2, "{scale:?}");
            for (at, label) in scale.placed_ticks() {
                let error = scale.at(meaning(label)).unwrap() - at;
                assert!(error.abs() < 0.01, "{label} in {scale:?}");
            }
        }
    }

    #[test]
    fn a_prefix_goes_to_the_title_or_to_each_tick() {
        let words = |axis: Axis, values: [f64; 2]| {
            let scale = axis.scale(values, (0.0, 260.0));
            let labels = Vec::from_iter(scale.ticks.iter().map(|(_, label)| label.as_str()));
            format!("{}: {}", scale.title, labels.join(", "))
        };
        let time = Unit::Si("s");
        assert_eq!(
            words(Axis::linear("t", time), [0.0, 376e-6]),
            "t (µs): 0, 100, 200, 300, 400"
        );
        assert_eq!(
            words(Axis::log("t", time), [9e-5, 2e-2]),
            "t: 100 µs, 1 ms, 10 ms"
        );
        assert_eq!(
            words(Axis::log("n", Unit::Size), [512.0, 2048.0]),
            "n: 512 B, 1 KiB, 2 KiB"
        );
        assert_eq!(
            words(Axis::linear("c", Unit::Change), [-0.1, 0.1]),
            "c (%): −10, −5, 0, +5, +10"
        );
    }
}
