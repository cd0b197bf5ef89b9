//! Sums of multiples of unknown integers, and intervals. Neither wraps around.

use crate::prove::domain::gcd;

/// An integer that is not known, and is the same for every thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(pub u32);

/// Symbols in order, each with a factor that is not zero.
pub type Terms = Vec<(Symbol, i128)>;

/// `constant + Σ factor · symbol`. An operation that would overflow gives `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Linear {
    pub terms: Terms,
    pub constant: i128,
}

impl Linear {
    pub fn number(constant: i128) -> Self {
        let terms = Terms::new();
        Self { terms, constant }
    }

    pub fn symbol(symbol: Symbol) -> Self {
        let terms = vec![(symbol, 1)];
        Self { terms, constant: 0 }
    }

    pub fn factor(&self, symbol: Symbol) -> i128 {
        let term = self.terms.iter().find(|term| term.0 == symbol);
        term.map_or(0, |term| term.1)
    }

    pub fn plus(mut self, number: i128) -> Option<Self> {
        self.constant = self.constant.checked_add(number)?;
        Some(self)
    }

    /// `ours · self + theirs · other`
    pub fn combine(&self, ours: i128, other: &Self, theirs: i128) -> Option<Self> {
        // The lowest number counts as an overflow too, since it cannot be negated.
        let sum = |a: i128, b: i128| {
            let sum = a.checked_mul(ours)?.checked_add(b.checked_mul(theirs)?);
            sum.filter(|&sum| sum != i128::MIN)
        };
        let mut terms = Terms::with_capacity(self.terms.len() + other.terms.len());
        let (mut left, mut right) = (self.terms.iter().peekable(), other.terms.iter().peekable());
        while let Some(symbol) = left
            .peek()
            .into_iter()
            .chain(right.peek())
            .map(|t| t.0)
            .min()
        {
            let a = left
                .next_if(|term| term.0 == symbol)
                .map_or(0, |term| term.1);
            let b = right
                .next_if(|term| term.0 == symbol)
                .map_or(0, |term| term.1);
            terms.extend(Some((symbol, sum(a, b)?)).filter(|term| term.1 != 0));
        }
        let constant = sum(self.constant, other.constant)?;
        Some(Self { terms, constant })
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.combine(1, other, -1)
    }

    pub fn times(&self, factor: i128) -> Option<Self> {
        self.combine(factor, &Self::default(), 0)
    }

    /// The quotient, if `divisor` divides every factor and the constant.
    pub fn divided_exactly(&self, divisor: i128) -> Option<Self> {
        let divide = |n: i128| (n.checked_rem(divisor)? == 0).then(|| n / divisor);
        let terms = self
            .terms
            .iter()
            .map(|&(symbol, n)| Some((symbol, divide(n)?)));
        Some(Self {
            terms: terms.collect::<Option<_>>()?,
            constant: divide(self.constant)?,
        })
    }

    /// Its terms as a multiple of a sum whose factors have no common divisor, and whose first is
    /// positive. Gives `None` if it has no terms.
    pub fn normalised(&self) -> Option<(i128, Self)> {
        let common = (self.terms.iter()).fold(0, |common, term| gcd(term.1.unsigned_abs(), common));
        let scale = i128::try_from(common).ok()? * self.terms.first()?.1.signum();
        let terms = self
            .terms
            .iter()
            .map(|&(symbol, n)| (symbol, n / scale))
            .collect();
        Some((scale, Self { terms, constant: 0 }))
    }

    /// The same with each symbol replaced.
    pub fn substitute<'a>(&self, value: impl Fn(Symbol) -> Option<&'a Self>) -> Option<Self> {
        let add = |sum: Self, &(symbol, factor): &_| sum.combine(1, value(symbol)?, factor);
        self.terms.iter().try_fold(Self::number(self.constant), add)
    }
}

/// The integers between two ends, inclusive. An end of `None` is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub low: Option<i128>,
    pub high: Option<i128>,
}

impl Interval {
    pub fn new(low: i128, high: i128) -> Self {
        let (low, high) = (Some(low), Some(high));
        Self { low, high }
    }

    /// The values of a register of this width, read as signed unless it is a predicate.
    pub fn of_width(bits: u8) -> Self {
        match bits {
            1 => Self::new(0, 1),
            _ => Self::new(-1 << (bits - 1), (1 << (bits - 1)) - 1),
        }
    }

    pub fn ends(self) -> Option<(i128, i128)> {
        self.low.zip(self.high)
    }

    /// Its only member.
    pub fn point(self) -> Option<i128> {
        self.low.filter(|_| self.low == self.high)
    }

    pub fn is_empty(self) -> bool {
        self.ends().is_some_and(|(low, high)| low > high)
    }

    pub fn contains(self, other: Self) -> bool {
        self.meet(other) == other
    }

    pub fn meet(self, other: Self) -> Self {
        Self {
            low: self.low.max(other.low),
            high: self.high.into_iter().chain(other.high).min(),
        }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.zip(other.high).map(|(a, b)| a.max(b)),
        }
    }

    pub fn sum(self, other: Self) -> Self {
        let add = |a: Option<i128>, b| a?.checked_add(b?);
        Self {
            low: add(self.low, other.low),
            high: add(self.high, other.high),
        }
    }

    pub fn plus(self, number: i128) -> Self {
        self.sum(Self::new(number, number))
    }

    /// `factor` is not zero.
    pub fn times(self, factor: i128) -> Self {
        let [a, b] = [self.low, self.high].map(|end| end?.checked_mul(factor));
        let (low, high) = if factor < 0 { (b, a) } else { (a, b) };
        Self { low, high }
    }

    /// The integers whose product with `factor`, which is not zero, is a member.
    pub fn divided(self, factor: i128) -> Self {
        let (this, factor) = (self.times(factor.signum()), factor.saturating_abs());
        let ceiling = |n: i128| n.div_euclid(factor) + i128::from(n.rem_euclid(factor) != 0);
        Self {
            low: this.low.map(ceiling),
            high: this.high.map(|n| n.div_euclid(factor)),
        }
    }
}
