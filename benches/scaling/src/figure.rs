//! A result, printed as the harness reads it.

pub struct Figure {
    what: String,
    value: f64,
    unit: &'static str,
}

impl Figure {
    pub fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit }
    }

    /// `a / b`, described as `what` followed by both figures.
    pub fn ratio(what: &str, a: f64, b: f64, show: fn(f64) -> String) -> Self {
        Self::new(format!("{what}: {} against {}", show(a), show(b)), a / b, "×")
    }

    pub fn at_least(self, bound: f64) {
        println!("{}\t{}\t{}\t>=\t{bound}", self.what, self.value, self.unit);
    }

    pub fn at_most(self, bound: f64) {
        println!("{}\t{}\t{}\t<=\t{bound}", self.what, self.value, self.unit);
    }
}
