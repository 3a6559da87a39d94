//! Plots of an expression's values in many ranks, for a terminal and as pictures.

mod drawing;
mod figure;
mod files;
mod scale;
mod terminal;
#[cfg(test)]
mod tests;

pub use self::figure::{Figure, Medium, PlotError, grid_limits};

impl Figure {
    /// With ANSI styles. It can be read without them too.
    pub fn text(&self) -> String {
        terminal::render(self)
    }

    pub fn svg(&self) -> String {
        files::svg(&drawing::draw(self))
    }

    pub fn png(&self) -> Vec<u8> {
        files::png(&drawing::draw(self))
    }
}
