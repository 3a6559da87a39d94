//! The type in which NumPy 2 combines two operands.

use whyhang_arrays::Element;
use whyhang_arrays::floats::Real;

/// Each comes with whether it is a number of Python's, which takes the precision of an array.
pub fn common(left: (Element, bool), right: (Element, bool)) -> Element {
    match (left, right) {
        ((array, false), (number, true)) | ((number, true), (array, false)) => {
            match (array, number) {
                _ if kind(number) <= kind(array) => array,
                (Element::Real(real), _) => Element::Complex(real.max(Real::Single)),
                _ => number,
            }
        }
        ((a, _), (b, _)) => of_arrays(a, b),
    }
}

fn kind(element: Element) -> u8 {
    match element {
        Element::Boolean(_) => 0,
        Element::Signed(_) | Element::Unsigned(_) => 1,
        Element::Real(_) => 2,
        Element::Complex(_) => 3,
    }
}

fn of_arrays(a: Element, b: Element) -> Element {
    use Element::{Boolean, Complex, Signed, Unsigned};
    let precision = |element: Element| match element {
        Element::Real(real) | Complex(real) => real,
        _ if element.size() <= 2 => Real::Single,
        _ => Real::Double,
    };
    match (a, b) {
        (Boolean(_), other) | (other, Boolean(_)) => other,
        (Signed(a), Signed(b)) => Signed(a.max(b)),
        (Unsigned(a), Unsigned(b)) => Unsigned(a.max(b)),
        (Signed(signed), Unsigned(unsigned @ ..8)) | (Unsigned(unsigned @ ..8), Signed(signed)) => {
            Signed(signed.max(2 * unsigned))
        }
        (Complex(_), _) | (_, Complex(_)) => Complex(precision(a).max(precision(b))),
        _ => Element::Real(precision(a).max(precision(b))),
    }
}
