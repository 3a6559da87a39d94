//! A drawing as SVG and as PNG.

use std::convert::Infallible;

use base64::prelude::{BASE64_STANDARD, Engine};
use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::FONT_9X15;
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{Polyline, PrimitiveStyle};
use embedded_graphics::text::{Baseline, Text};

use super::drawing::{Drawing, INK, LETTER, Mark};
use super::scale::Colour;

pub fn svg(drawing: &Drawing) -> String {
    let hex = |[red, green, blue]: &Colour| format!("#{red:02x}{green:02x}{blue:02x}");
    let frame = |[x, y]: &[usize; 2], [width, height]: &[usize; 2]| {
        format!(r#"x="{x}" y="{y}" width="{width}" height="{height}""#)
    };
    let element = |mark: &Mark| match mark {
        Mark::Line(points, colour) => format!(
            r#"<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>"#,
            Vec::from_iter(points.iter().map(|[x, y]| format!("{x},{y}"))).join(" "),
            hex(colour)
        ),
        Mark::Rectangle(at, size, colour) => {
            format!(r#"<rect {} fill="{}"/>"#, frame(at, size), hex(colour))
        }
        Mark::Image(at, size, rows) => format!(
            r#"<image {} preserveAspectRatio="none" image-rendering="optimizeSpeed" style="image-rendering:pixelated" href="data:image/png;base64,{}"/>"#,
            frame(at, size),
            BASE64_STANDARD.encode(encode(rows))
        ),
        Mark::Text([x, y], text) => format!(
            r#"<text x="{x}" y="{}">{}</text>"#,
            y + LETTER[1] / 3,
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        ),
    } + "\n";
    let [width, height] = drawing.size;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"monospace\" font-size=\"{}\" fill=\"{}\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
        LETTER[1],
        hex(&INK),
        String::from_iter(drawing.marks.iter().map(element))
    )
}

pub fn png(drawing: &Drawing) -> Vec<u8> {
    let mut raster = Raster(vec![vec![[255; 3]; drawing.size[0]]; drawing.size[1]]);
    let point = |&[x, y]: &[usize; 2]| Point::new(x as i32, y as i32);
    let rgb = |&[red, green, blue]: &Colour| Rgb888::new(red, green, blue);
    for mark in &drawing.marks {
        match mark {
            Mark::Line(points, colour) => {
                let points = Vec::from_iter(points.iter().map(point));
                let style = PrimitiveStyle::with_stroke(rgb(colour), 1);
                // Twice, since the library's wider lines overshoot at sharp corners.
                for shift in [Point::zero(), Point::new(0, 1)] {
                    let line = Polyline::new(&points).translate(shift).into_styled(style);
                    let Ok(()) = line.draw(&mut raster);
                }
            }
            &Mark::Rectangle(at, size, colour) => raster.fill(at, size, &[vec![colour]]),
            Mark::Image(at, size, rows) => raster.fill(*at, *size, rows),
            Mark::Text(at, text) => {
                let style = MonoTextStyle::new(&FONT_9X15, rgb(&INK));
                let text = Text::with_baseline(text, point(at), style, Baseline::Middle);
                let Ok(_) = text.draw(&mut raster);
            }
        }
    }
    encode(&raster.0)
}

fn encode(rows: &[Vec<Colour>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, rows[0].len() as u32, rows.len() as u32);
    encoder.set_color(png::ColorType::Rgb);
    (encoder.write_header())
        .and_then(|mut writer| writer.write_image_data(rows.concat().as_flattened()))
        .expect("the rows are of one length, and not empty");
    bytes
}

struct Raster(Vec<Vec<Colour>>);

impl Raster {
    fn fill(&mut self, [left, top]: [usize; 2], [width, height]: [usize; 2], rows: &[Vec<Colour>]) {
        for (y, line) in self.0.iter_mut().skip(top).take(height).enumerate() {
            let row = &rows[y * rows.len() / height];
            for (x, pixel) in line.iter_mut().skip(left).take(width).enumerate() {
                *pixel = row[x * row.len() / width];
            }
        }
    }
}

impl OriginDimensions for Raster {
    fn size(&self) -> Size {
        Size::new(self.0[0].len() as u32, self.0.len() as u32)
    }
}

impl DrawTarget for Raster {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I>(&mut self, pixels: I) -> Result<(), Infallible>
    where
        I: IntoIterator<Item = Pixel<Rgb888>>,
    {
        for Pixel(at, colour) in pixels {
            let row = self.0.get_mut(at.y as usize);
            if let Some(pixel) = row.and_then(|row| row.get_mut(at.x as usize)) {
                *pixel = [colour.r(), colour.g(), colour.b()];
            }
        }
        Ok(())
    }
}
