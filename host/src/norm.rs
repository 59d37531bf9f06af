//! The Euclidean norm of numbers whose squares f64 may not hold.

/// A Euclidean norm, kept as a multiple of the largest magnitude so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Norm {
    largest: f64,
    /// The sum of the squares, in units of the largest one.
    squares: f64,
}

impl Norm {
    /// Takes in a number. After an infinite one, only [`largest`](Self::largest) means anything.
    pub fn add(&mut self, value: f64) {
        *self = self.joined(Self {
            largest: value.abs(),
            squares: 1.0,
        });
    }

    /// The norm of the numbers of both.
    pub fn joined(self, other: Self) -> Self {
        if other.largest > self.largest {
            return other.joined(self);
        } else if other.largest == 0.0 {
            return self;
        }
        Self {
            squares: self.squares + other.squares * (other.largest / self.largest).powi(2),
            ..self
        }
    }

    /// The largest magnitude.
    pub fn largest(self) -> f64 {
        self.largest
    }

    /// This norm over `whole`, or by itself if that is zero.
    pub fn relative_to(self, whole: Self) -> f64 {
        if whole.largest == 0.0 {
            return self.largest * self.squares.sqrt();
        }
        self.largest / whole.largest * (self.squares / whole.squares).sqrt()
    }
}
